// Chooses the board, and draws the grid and the list from the page's data. Text is only ever set as text.

const FIELDS = ["page", "task", "model", "outcome", "sample", "speedup", "us", "overBest", "turns", "tokens", "cost", "seconds"];
const DEFAULTS = {
  ...{ setting: "", level: "", variant: "", problem: "", cell: "", grid: "0" },
  ...{ text: "", model: "", outcome: "", sort: "Problem", down: "", list: "0" },
};
const PARTS = ["level", "variant"];
const NO_VALUE = "(none)";
const PAGE_ROWS = { grid: 20, list: 25 };
const LANDMARKS = "#grid, #list";
const STORE = `kettle ${location.pathname.replace(/index\.html$/, "")}`;
const MAX_VISITS = 100;

const collate = new Intl.Collator("en", { numeric: true }).compare;
const fixed = (value, digits) => value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const ratio = (value) => `${value >= 0.1 ? fixed(value, value >= 100 ? 0 : 2) : value.toPrecision(2)}×`;
const micros = (us) => (us >= 1e6 ? `${fixed(us / 1e6, 2)} s` : us >= 1e3 ? `${fixed(us / 1e3, 2)} ms` : `${fixed(us, 1)} µs`);
const tokens = (count) => (count >= 999.5e6 ? `${fixed(count / 1e9, 2)}B` : count >= 1e6 ? `${fixed(count / 1e6, 2)}M` : fixed(count, 0));
function duration(seconds) {
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (seconds < 59.95) return `${fixed(seconds, 1)} s`;
  return minutes < 60 ? `${minutes} min ${Math.round(seconds) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
const geomean = (values) => (values.length ? Math.exp(values.reduce((sum, v) => sum + Math.log(v), 0) / values.length) : null);
const known = (episodes, field) => episodes.map((each) => each[field]).filter((value) => value !== null);

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

// The data

function ranked(items, compare) {
  [...items].sort(compare).forEach((item, order) => (item.order = order));
  return items;
}

function unpack(packed) {
  const byName = (a, b) => collate(a.name, b.name);
  const tasks = packed.tasks.map(([name, level, variant]) => {
    const aside = [level !== null && `level ${level}`, variant].filter(Boolean).join(", ");
    return { name, level, variant, aside };
  });
  ranked(tasks, (a, b) => a.level - b.level || byName(a, b) || collate(a.aside, b.aside));
  const models = ranked(packed.models.map(([name, replay, bar, rank]) => ({ name, replay, bar, rank })), byName);
  const outcomes = ranked(packed.outcomes.map(([name, tone]) => ({ name, tone })), byName);
  const episodes = packed.episodes.map((values) => {
    const episode = {};
    FIELDS.forEach((field, index) => (episode[field] = values[index]));
    return Object.assign(episode, { task: tasks[episode.task], model: models[episode.model], outcome: outcomes[episode.outcome] });
  });
  return { models, outcomes, episodes };
}

function readData() {
  return new Map(Object.entries(JSON.parse($("#data").textContent)).map(([key, packed]) => [key, unpack(packed)]));
}

// The reader's choices live in the address, so that they can be shared.

function stateOf(query) {
  const given = new URLSearchParams(query);
  // Older links have one choice of problems, such as `scope=level:2`.
  const [, part, value] = given.get("scope")?.match(/^(level|variant):(.*)$/s) ?? [];
  if (part) given.set(part, value || NO_VALUE);
  return Object.fromEntries(Object.entries(DEFAULTS).map(([name, value]) => [name, given.get(name) ?? value]));
}

const queryOf = () => new URLSearchParams(Object.entries(state).filter(([name, value]) => value !== DEFAULTS[name])).toString();

function change(changes) {
  const focused = document.activeElement.id;
  Object.assign(state, changes);
  draw();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  try {
    history.replaceState(null, "", `#${queryOf()}`);
  } catch {} // A sandboxed frame forbids it.
}

// A trace leads back to `#back=PAGE`. The view in which its link was chosen is kept for every tab to find.

function visits() {
  try {
    return JSON.parse(localStorage[STORE]);
  } catch {
    return []; // There are none yet, or storage is forbidden.
  }
}

function rememberVisit(page, focused) {
  const visit = { page, query: queryOf(), place: { ...notePlace(LANDMARKS), focused } };
  try {
    localStorage[STORE] = JSON.stringify([visit, ...visits().filter((each) => each.page !== page)].slice(0, MAX_VISITS));
  } catch {}
}

function followAddress() {
  const page = location.hash.match(/^#back=(.*)/)?.[1];
  if (!page) return change(stateOf(location.hash.slice(1)));
  const visit = visits().find((each) => each.page === page);
  const [setting = ""] = [...data].find(([, { episodes }]) => episodes.some((each) => each.page === page)) ?? [];
  change(visit ? stateOf(visit.query) : { ...DEFAULTS, setting });
  if (visit) returnTo(visit.place);
}

// Tables

const breakable = (name) => name.split(/(?<=[_/])(?=[^_]{3})/).flatMap((part) => [part, element("wbr", {})]);
function traceLink(page, kind, text) {
  const leave = ({ currentTarget }) => rememberVisit(page, currentTarget.id);
  return element("a", { href: `episodes/${page}.html`, id: `${kind}-${page}`, click: leave, auxclick: leave, contextmenu: leave }, text);
}
const taskName = (task, page) => [
  page ? traceLink(page, "trace", breakable(task.name)) : element("span", {}, breakable(task.name)),
  " ",
  element("span", { class: "quiet" }, task.aside),
];
const modelName = (model) => [breakable(model.name), model.replay && [" ", element("span", { class: "tag open" }, "Replay")]].flat();
const outcomeTag = ({ outcome }) => element("span", { class: `tag ${outcome.tone}` }, outcome.name);
const numeric = (title, field, format) => ({
  title,
  style: "number",
  key: (each) => each[field],
  cell: (each) => (each[field] === null || !each.page ? "–" : format(each[field])),
});
const COLUMNS = [
  { title: "Problem", key: (each) => each.task.order, cell: (each) => taskName(each.task, each.page) },
  { title: "Model", key: (each) => each.model.order, cell: (each) => modelName(each.model) },
  { title: "Outcome", key: (each) => each.outcome.order, cell: outcomeTag },
  numeric("Speedup", "speedup", ratio),
  { title: "Sample", style: "number", key: (each) => each.sample, cell: (each) => String(each.sample ?? "–") },
  numeric("Turns", "turns", String),
  numeric("Tokens", "tokens", tokens),
  numeric("Cost", "cost", (usd) => `$${fixed(usd, usd >= 0.1 ? 2 : 4)}`),
  numeric("Time", "seconds", duration),
];

function fill(id, heads, rows) {
  $(`#${id} thead`).replaceChildren(element("tr", {}, heads));
  $(`#${id} tbody`).replaceChildren(...rows.map((cells) => element("tr", {}, cells)));
}

function pageOf(id, items) {
  const size = PAGE_ROWS[id];
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(Math.max(parseInt(state[id]) || 0, 0), last);
  const shown = items.slice(page * size, (page + 1) * size);
  const range = `${fixed(page * size + 1, 0)}–${fixed(page * size + shown.length, 0)} of ${fixed(items.length, 0)}`;
  $(`#${id}-pager span`).textContent = items.length ? range : "Nothing matches";
  for (const button of all(`#${id}-pager button`)) {
    const next = page + Number(button.dataset.step);
    button.hidden = last === 0;
    button.disabled = next < 0 || next > last;
    button.onclick = () => change({ [id]: String(next) });
  }
  return shown;
}

const TASK_FIELDS = {
  problem: (task) => task.name,
  level: (task) => (task.level === null ? "" : `level ${task.level}`),
  variant: (task) => task.variant ?? "",
};
const EPISODE_FIELDS = {
  ...Object.fromEntries(Object.entries(TASK_FIELDS).map(([name, read]) => [name, (each) => read(each.task)])),
  model: (each) => each.model.name,
  sample: (each) => (each.sample === null ? "" : `sample ${each.sample}`),
  outcome: (each) => each.outcome.name,
};

// The grid

function drawGrid(episodes) {
  const cells = new Map();
  for (const each of episodes) {
    if (!cells.has(each.task)) cells.set(each.task, []);
    cells.get(each.task).push(each);
  }
  const models = [...new Set(episodes.map((each) => each.model))].sort((a, b) => b.bar - a.bar || a.rank - b.rank);
  const tasks = search([...cells.keys()], state.problem, TASK_FIELDS).sort((a, b) => a.order - b.order);
  fill(
    "grid",
    [element("th", { class: "pinned" }, "Problem"), ...models.map((model) => element("th", {}, model.bar ? "Best known" : modelName(model)))],
    pageOf("grid", tasks).map((task) => [
      element("th", { scope: "row", class: "pinned" }, taskName(task)),
      ...models.map((model) => element("td", {}, gridCell(cells.get(task).filter((each) => each.model === model)))),
    ]),
  );
}

const cellName = ({ task, model }) => `${task.name}, ${task.aside}: ${model.name}`;

function tally(samples) {
  const judged = samples.filter((each) => each.outcome.tone !== "open").length;
  const correct = samples.filter((each) => each.outcome.tone === "good");
  const { bar } = samples[0].model;
  const counted = bar ? correct.filter((each) => each.overBest === 1) : correct;
  const overBest = bar ? null : geomean(known(counted, "overBest"));
  return { judged, correct: correct.length, speedup: geomean(known(counted, "speedup")), overBest };
}

function gridCell(samples) {
  if (!samples.length) return null;
  const { judged, correct, speedup } = tally(samples);
  const { task, model } = samples[0];
  const cell = cellName(samples[0]);
  const heat = ["h-2", "h-1", "h1", "h2", "h3"][[0.5, 1, 2, 5].filter((edge) => speedup > edge).length];
  const [style, text] = speedup ? [heat, ratio(speedup)] : correct ? ["", "✓"] : judged ? ["none", "✕"] : ["waiting", "–"];
  const label = `${model.name} on ${task.name}: ${verdictText(samples)}`;
  return element(
    "button",
    { type: "button", class: `heat ${style}`, id: `cell ${cell}`, title: label, "aria-label": label, click: () => change({ cell }) },
    text,
    judged > 1 && element("small", {}, `${correct}/${judged}`),
  );
}

function verdictText(samples) {
  const { judged, correct, speedup, overBest } = tally(samples);
  const parts = [
    judged && `${correct} of ${judged} correct`,
    speedup && `${ratio(speedup)} the reference's speed`,
    overBest && `${ratio(overBest)} the best known kernel's time`,
    judged < samples.length && `${samples.length - judged} not judged`,
  ];
  return `${parts.filter(Boolean).join(", ")}.`;
}

function drawDetail(episodes) {
  const samples = state.cell ? episodes.filter((each) => cellName(each) === state.cell).sort((a, b) => a.sample - b.sample) : [];
  if (!samples.length) return $("#detail").close();
  const title = (each) => (each.sample === null ? "Trace" : `Sample ${each.sample}`);
  const link = (each) => (each.page ? traceLink(each.page, "sample", title(each)) : title(each));
  const columns = [{ title: "Episode", cell: link }, ...COLUMNS.slice(2, 4), numeric("One call", "us", micros)];
  if (known(samples, "overBest").length) columns.push(numeric("Time over best known", "overBest", ratio));
  $("#detail h3").replaceChildren(...taskName(samples[0].task));
  $("#detail p").replaceChildren(element("b", {}, modelName(samples[0].model)), `: ${verdictText(samples)}`);
  fill("detail", columns.map((column) => element("th", { class: column.style }, column.title)), samples.map((each) => cellsOf(each, columns)));
  if (!$("#detail").open) $("#detail").showModal();
}

// The list

const cellsOf = (each, columns) => columns.map((column) => element("td", { class: column.style }, column.cell(each)));

function drawList(episodes) {
  const { key } = COLUMNS.find((column) => column.title === state.sort) ?? COLUMNS[0];
  const sign = state.down ? -1 : 1;
  const chosen = search(episodes, state.text, EPISODE_FIELDS).filter(
    ({ model, outcome }) => (!state.model || model.name === state.model) && (!state.outcome || outcome.name === state.outcome),
  );
  chosen.sort((a, b) => (key(a) === null) - (key(b) === null) || sign * (key(a) - key(b)) || a.model.order - b.model.order || a.sample - b.sample);
  fill("list", COLUMNS.map(sortingHead), pageOf("list", chosen).map((each) => cellsOf(each, COLUMNS)));
}

function sortingHead({ title, style }) {
  const current = state.sort === title;
  const down = current ? !state.down : style === "number";
  const click = () => change({ sort: title, down: down ? "1" : "", list: "0" });
  const order = current && (state.down ? "descending" : "ascending");
  return element("th", { class: style, "aria-sort": order }, element("button", { type: "button", id: `sort-${title}`, click }, title));
}

function offer(name, any, items) {
  const select = $(`select[name=${name}]`);
  const names = [...new Set([...items.map((item) => item.name), state[name]])].filter(Boolean).sort(collate);
  // Replacing the options would close the menu under the reader's hand.
  if (JSON.stringify(["", ...names]) !== JSON.stringify([...select.options].map((option) => option.value))) {
    select.replaceChildren(new Option(any, ""), ...names.map((each) => new Option(each, each)));
  }
  select.value = state[name];
}

// The page

// A link that was made before the setting's first episode has one of its earlier keys.
function chosenSetting() {
  const views = all(".setting");
  if (!state.setting) return views[0];
  return views.find(({ dataset }) => dataset.key === state.setting) ?? views.find(({ dataset }) => dataset.earlier.split(" ").includes(state.setting));
}

function drawChoices(name, pick) {
  for (const button of all(`button[data-${name}]`)) {
    button.setAttribute("aria-pressed", button.dataset[name] === state[name]);
    button.onclick = () => change({ ...pick?.(button.dataset[name]), [name]: button.dataset[name], grid: "0", list: "0" });
  }
}

// Another setting keeps the level and the variant only where it offers them.
function partsFor(key) {
  const view = all(".setting").find(({ dataset }) => dataset.key === key);
  const lacking = PARTS.filter((part) => !all(`button[data-${part}]`, view).some(({ dataset }) => dataset[part] === state[part]));
  return Object.fromEntries(lacking.map((part) => [part, ""]));
}

function draw() {
  if (!data.size) return;
  const setting = chosenSetting();
  state.setting = setting?.dataset.key ?? state.setting;
  const board = setting && all(".board", setting).find(({ dataset }) => PARTS.every((part) => dataset[part] === state[part]));
  for (const view of all(".setting, .board")) view.hidden = view !== setting && view !== board;
  for (const section of all(LANDMARKS)) section.hidden = !board;
  $("#missing").hidden = Boolean(board);
  document.documentElement.classList.add("drawn");
  drawChoices("setting", partsFor);
  PARTS.forEach((part) => drawChoices(part));
  if (!board) return drawDetail([]);
  const { models, outcomes, episodes } = data.get(state.setting);
  const chosen = episodes.filter(({ task }) => PARTS.every((part) => !state[part] || String(task[part] ?? NO_VALUE) === state[part]));
  offer("model", "All models", models);
  offer("outcome", "All outcomes", outcomes);
  for (const input of all("input")) if (input.value !== state[input.name]) input.value = state[input.name];
  drawGrid(chosen);
  drawList(chosen);
  drawDetail(chosen);
}

// Under `kettle report --serve`, the page takes the newest scores and keeps the reader's place.
function adopt(fresh) {
  const place = notePlace(LANDMARKS);
  $("#data").replaceWith(fresh.querySelector("#data"));
  data = readData();
  swap($("#summary"), fresh.querySelector("#summary"), () => change({}));
  returnTo(place);
}

const state = { ...DEFAULTS };
let data = readData();
for (const control of all(".filters > *")) {
  control.addEventListener("input", () => change({ [control.name]: control.value, [control.closest("section").id]: "0" }));
}
$("#detail").addEventListener("click", ({ target, clientX, clientY }) => {
  const box = target.getBoundingClientRect();
  const outside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (target.id === "detail" && outside) target.close();
});
$("#detail").addEventListener("close", ({ target }) => {
  if (target.open) return;
  const opener = `cell ${state.cell}`;
  change({ cell: "" });
  document.getElementById(opener)?.focus({ preventScroll: true });
});
addEventListener("hashchange", followAddress);
followAddress();
follow(adopt);

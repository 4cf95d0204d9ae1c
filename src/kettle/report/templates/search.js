// The filters' language: whole words, such as `softmax correct`, and fields, such as `level 1` or `model:a`.

const TERM = /(?:(level|sample)\s*[:=\s]\s*(\d+)(?!\S)|(problem|level|variant|model|sample|outcome)\s*[:=]\s*(\S*)|(\S+))/gi;

const spaced = (text) => ` ${String(text).toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ").trim()} `;

// Each term takes the strictest of its readings that any item meets, so a half-typed word still finds something.
function readings(text, isField) {
  const words = spaced(text);
  if (!words.trim()) return [(value) => value.includes(text)];
  return [
    isField && ((value) => spaced(value) === words),
    (value) => spaced(value).includes(words),
    /\D $/.test(words) && ((value) => spaced(value).includes(words.trimEnd())),
  ].filter(Boolean);
}

// `fields` has a function for each name, which gives an item's text.
function search(items, query, fields) {
  let found = items;
  for (const [, numbered, number, named, value, word] of query.matchAll(TERM)) {
    const field = fields[(numbered ?? named)?.toLowerCase()];
    const read = field ? [field] : Object.values(fields);
    const texts = [...new Set(items.flatMap((item) => read.map((each) => each(item))))];
    const meeting = readings(number ?? value ?? word, Boolean(field)).map((meets) => texts.filter(meets));
    const met = new Set(meeting.find((each) => each.length));
    found = found.filter((item) => read.some((each) => met.has(each(item))));
  }
  return found;
}

// What the index and a served trace share: keeping the reader's place, and following a live run.
"use strict";

const POLL_MS = 2000;

const $ = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A place is held by the last landmark above the middle of the window, since what is above it may grow.
function notePlace(landmarks) {
  const anchor = all(landmarks).findLast((each) => each.getBoundingClientRect().top < innerHeight / 2);
  return { anchor: anchor?.id, top: anchor?.getBoundingClientRect().top, y: scrollY, focused: document.activeElement.id };
}

function returnTo({ anchor, top, y, focused }) {
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  const found = anchor && y > 0 && document.getElementById(anchor);
  scrollTo(scrollX, found ? scrollY + found.getBoundingClientRect().top - top : y);
}

// Replaces a part of the page. What was unfolded or scrolled within it stays so.
function swap(old, fresh, then = () => {}) {
  const parts = (root) => {
    const seen = new Map();
    return new Map(
      all("details, .scroll, pre", root).map((part) => {
        const home = `${part.closest("[id]")?.id} ${part.tagName}`;
        seen.set(home, (seen.get(home) ?? 0) + 1);
        return [`${home} ${seen.get(home)}`, part];
      }),
    );
  };
  const before = [...parts(old)].map(([key, { open, scrollLeft, scrollTop }]) => [key, open, { left: scrollLeft, top: scrollTop }]);
  old.replaceWith(fresh);
  then();
  const after = parts(fresh);
  for (const [key, open] of before) if (open !== undefined) after.get(key)?.toggleAttribute("open", open);
  for (const [key, , scroll] of before) if (scroll.left || scroll.top) after.get(key)?.scrollTo(scroll);
}

// Only `kettle report --serve` gives a page its tag, so a published page makes no request.
async function follow(adopt, tag = document.documentElement.dataset.live) {
  if (!tag) return;
  let word = "live";
  try {
    const reply = document.hidden ? null : await fetch(location.pathname, { cache: "no-store", headers: { "If-None-Match": tag } });
    if (reply?.ok) {
      adopt(new DOMParser().parseFromString(await reply.text(), "text/html"));
      tag = reply.headers.get("ETag");
    }
  } catch {
    word = "the server has stopped";
  }
  if ($("#live").textContent !== word) $("#live").textContent = word;
  setTimeout(follow, POLL_MS, adopt, tag);
}

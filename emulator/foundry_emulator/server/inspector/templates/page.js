// Links and filters are plain. Controls are sent one after another, and then the page is patched in
// place, so that no click, focus or typed text is lost.
const one = (selector) => document.querySelector(selector);
const token = new URLSearchParams(location.search).get("token");
const NO_ANSWER = "The emulator does not answer.";
const POLL_MS = 2000;
const CLOCK_SLACK_SECONDS = 3; // A large page may take this long to arrive.

function complain(message) {
  one("#problem").textContent = message;
  one("#problem").hidden = !message;
}

const isUnanswered = () => one("#problem").textContent === NO_ANSWER;

function controlAddress(path, query = {}) {
  return `${document.body.dataset.controls}${path}?${new URLSearchParams({ ...query, ...(token && { token }) })}`;
}

// A control that would destroy data answers 409 with a question, if asked to.
async function send(call, body, ask = true) {
  const [method, path] = call.split(" ");
  const reply = await fetch(controlAddress(path, { ask }), { method, body });
  if (reply.ok) return true;
  const { message } = (await reply.json()).error;
  if (reply.status !== 409) throw new Error(message);
  return confirm(message) && send(call, body, false);
}

let queue = Promise.resolve();
let queued = 0;

function act(action) {
  queued += 1;
  queue = queue
    .then(action)
    .finally(() => --queued || refresh())
    .catch((error) => complain(error instanceof TypeError ? NO_ANSWER : error.message));
}

async function refresh() {
  const reply = await fetch(location.href);
  if (isUnanswered()) complain("");
  const html = (await reply.text()).replace(/<style.*?<\/style>/s, ""); // Its nonce is not this page's.
  const page = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  const fallback = one(focused.closest("header") ? "#clock" : "main");
  for (const part of ["header", "main"]) patch(one(part), page.querySelector(part));
  // A row that has moved is a new element with the old id.
  if (!focused.isConnected) (document.getElementById(focused.id) ?? fallback).focus({ preventScroll: true });
  document.title = page.title;
  clockReadAt = performance.now();
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || !old.attributes) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  had.forEach((child, index) => (wanted[index] ? patch(child, wanted[index]) : child.remove()));
  old.append(...wanted.slice(had.length));
}

function control(call, body) {
  complain("");
  act(() => send(call, body));
}

addEventListener("click", async ({ target }) => {
  const { call, body, copy } = target.dataset;
  if (call) control(call, body);
  if (target.id === "real-time") control("POST clock", JSON.stringify({ frozen: false, set: Date.now() / 1000 }));
  if (target.id === "problem") complain("");
  if (copy !== undefined) {
    await navigator.clipboard.writeText(target.closest("figure").querySelector("pre").textContent);
    target.textContent = "Copied";
  }
});

// Close leads to the row that a page was opened from, whichever list and filter that was in.
const withoutPage = (address) => address.replace(/&page=\d+|#.*/g, "");
addEventListener("click", ({ target }) => {
  const [row, close] = [target.closest("[data-row]"), target.closest("[data-close]")];
  const here = withoutPage(location.href);
  if (row && withoutPage(row.href) !== here) {
    sessionStorage.setItem(row.href, new URL(`#${encodeURIComponent(row.id)}`, location));
  }
  if (close) close.href = sessionStorage.getItem(here) ?? close.href;
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const typing = event.target.matches("input, select, textarea");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") {
    if (!one("#problem").hidden) complain("");
    else if (one("#server [open]")) one("#server [open]").open = false;
    else if (!event.target.matches("input")) one("[data-close]")?.click();
  } else if (event.key === "/" && !typing && one("[type=search]")) {
    event.preventDefault();
    one("[type=search]").select();
  } else if (step && event.target.matches("[data-row]")) {
    event.preventDefault();
    const rows = [...document.querySelectorAll("[data-row]")];
    rows[rows.indexOf(event.target) + step]?.focus();
  }
});

// After Back, a filter must show what the address says, not what was typed over it.
addEventListener("pageshow", () => one(".filters")?.reset());

let clockReadAt = performance.now();

function shownTime() {
  const { now, latest } = one("#clock time").dataset;
  return Math.min(+now + (performance.now() - clockReadAt) / 1000, latest);
}

setInterval(() => {
  const time = one("#clock time");
  if (!time) return;
  const text = `${new Date(shownTime() * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  if (time.textContent !== text) time.textContent = text;
}, 250);

// A page is out of date when one of its countdowns is, or when someone else has changed the clock.
async function isStale() {
  const reply = await fetch(controlAddress("clock"));
  const { now, frozen } = await reply.json();
  return (
    frozen !== "frozen" in one("#clock time").dataset ||
    Math.abs(now - shownTime()) > (frozen ? 0 : CLOCK_SLACK_SECONDS) ||
    [...document.querySelectorAll("[data-stale]")].some(({ dataset }) => dataset.stale <= now)
  );
}

setInterval(async () => {
  if (!one("#clock") || queued || document.hidden || !getSelection().isCollapsed) return;
  if (one("[data-poll]") || isUnanswered() || (await isStale().catch(() => false))) act(() => {});
}, POLL_MS);

one("#set-clock")?.addEventListener("submit", (event) => {
  event.preventDefault();
  control("POST clock", JSON.stringify({ set: one("#set-clock input").valueAsNumber / 1000 }));
});

const ruleForm = one("#arm");
if (ruleForm) {
  const [example, rule] = ruleForm.elements;
  // A draft belongs to the text that it began from, since a restart gives a rule's number to another.
  const draftKey = () => `rule ${rule.defaultValue}`;
  const keepDraft = () => sessionStorage.setItem(draftKey(), rule.value);
  const dropDraft = () => sessionStorage.removeItem(draftKey());
  rule.value = sessionStorage.getItem(draftKey()) ?? rule.value;
  const cancel = ruleForm.querySelector("[data-close]");
  if (cancel) rule.focus();
  cancel?.addEventListener("click", dropDraft);
  rule.addEventListener("input", keepDraft);
  example.addEventListener("change", () => {
    rule.value = example.value;
    keepDraft();
  });
  ruleForm.addEventListener("submit", (event) => {
    event.preventDefault();
    complain("");
    const [body, { replaces }] = [rule.value, ruleForm.dataset];
    const call = replaces ? `PUT faults/${replaces}` : "POST faults";
    act(async () => {
      if (!(await send(call, body))) return;
      dropDraft();
      history.replaceState(null, "", ruleForm.action);
    });
  });
}

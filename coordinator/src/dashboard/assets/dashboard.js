// Keeps the page up to date, and shows a form's outcome in place. Pages work without it.
"use strict";

const INTERVAL_MS = 2000;
/** After this long without an answer, the page says that it waits. */
const SLOW_MS = 3000;
const PATIENCE_MS = 15000;
/** A little longer than the coordinator itself takes to give up. */
const FORM_PATIENCE_MS = 65000;
const TOAST_MS = 6000;
/** How long updates hold still after the operator last selected something. */
const HOLD_MS = 20000;
/** How long a control that has just come under the pointer ignores it. */
const GUARD_MS = 700;
const RUNS_NAMED = 8;
const HEADERS = { accept: "text/html" };

const root = document.documentElement;
let stopped = false;
let heldUntil = 0;
let updatedAt = new Date();
/** Counts requests for the page, so that a slow answer cannot undo a newer one. */
let asked = 0;
/** Where the pointer last was. */
let pointer = { x: -1, y: -1 };
/** @type {Set<string>} The ids of the ticked runs, which need not be on the page any more. */
let selection = new Set(history.state?.selection);

/** @param {string} id */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {Response} response */
async function pageOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/**
 * What a node is recognised by. A form is its address and its fields, so none becomes another.
 * @param {Node} node
 */
function idOf(node) {
  if (!(node instanceof Element)) return null;
  if (node.hasAttribute("id") || node.nodeName !== "FORM") return node.getAttribute("id");
  const fields = [...node.querySelectorAll("[type=hidden]:not([name=csrf])")];
  return JSON.stringify([node.getAttribute("action"), fields.map((field) => field.outerHTML)]);
}

/**
 * Makes `shown` look like `wanted` and keeps every node that it can, and with them the focus, the
 * scroll position, what was typed and what was opened.
 * @param {Node} shown
 * @param {Node} wanted
 */
function morph(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || name === "aria-disabled" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }

  const unused = new Set(shown.childNodes);
  const keyed = new Map([...unused].map((node) => [idOf(node), node]));
  /** @param {ChildNode} node */
  const counterpart = (node) => {
    if (idOf(node)) return keyed.get(idOf(node));
    for (const old of unused) if (!idOf(old) && old.nodeName === node.nodeName) return old;
    return undefined;
  };
  const children = [...wanted.childNodes].map((node) => {
    const old = counterpart(node);
    if (!old || !unused.delete(old)) return node;
    morph(old, node);
    return old;
  });
  unused.forEach((node) => node.remove());
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function controlUnderPointer() {
  return document.elementFromPoint(pointer.x, pointer.y)?.closest("a, button, [type=checkbox]");
}

/** @param {Element | null | undefined} control */
function guard(control) {
  control?.setAttribute("aria-disabled", "true");
  setTimeout(() => control?.removeAttribute("aria-disabled"), GUARD_MS);
}

/**
 * Changes the page, so that a click meant for what was under the pointer cannot hit what is now.
 * @param {() => void} change
 */
function rearrange(change) {
  const before = controlUnderPointer();
  change();
  const after = controlUnderPointer();
  if (after !== before) guard(after);
}

/** @param {MouseEvent} event */
function dropStrayClick(event) {
  // `detail` counts the clicks of a double click, and is 0 for the keyboard.
  if (event.detail === 0 || !(event.target instanceof Element)) return;
  if (event.target.closest(event.detail > 1 ? "a, button, [aria-disabled]" : "[aria-disabled]")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

/** @returns {HTMLInputElement[]} */
function ticks() {
  return [...document.querySelectorAll("input")].filter((box) => box.name === "run" && box.type === "checkbox");
}

function selectedRuns() {
  const named = [...selection].slice(0, RUNS_NAMED).map((run) => `#${run}`);
  return `${selection.size} selected: ${named.join(", ")}${selection.size > RUNS_NAMED ? ", …" : ""}`;
}

function showSelection() {
  const [boxes, all] = [ticks(), document.querySelector("input#all")];
  for (const box of boxes) box.checked = selection.has(box.value);
  if (all instanceof HTMLInputElement) all.checked = boxes.length > 0 && boxes.every((box) => box.checked);
  const away = [...selection].filter((run) => !document.getElementById(`run-${run}`)).length;
  byId("selection").hidden = selection.size === 0;
  byId("selection").children[0].textContent = selectedRuns() + (away ? ` (${away} not on this page)` : "");
}

/** @param {Iterable<string>} runs */
function select(runs) {
  selection = new Set(runs);
  // So that it comes back with Back.
  history.replaceState({ selection: [...selection] }, "");
  rearrange(showSelection);
  hold();
}

/** @param {Event} event */
function tick({ target }) {
  if (!(target instanceof HTMLInputElement)) return;
  const runs = ticks().filter((box) => box === target || target.id === "all").map((box) => box.value);
  if (runs.length === 0) return;
  select(target.checked ? [...selection, ...runs] : [...selection].filter((run) => !runs.includes(run)));
}

function hold() {
  heldUntil = performance.now() + HOLD_MS;
  showStatus();
}

/** Whether an update would take something from under the operator's hands. */
function isHeld() {
  const selecting = getSelection()?.isCollapsed === false;
  const isInList = document.querySelector("#runs :focus-visible") !== null;
  return performance.now() < heldUntil && (selecting || isInList || selection.size > 0);
}

function liveStatus() {
  if (stopped) return ["Stopped", "warn", "Press to resume live updates"];
  if (byId("trouble").hasChildNodes()) return ["Offline", "bad", "Press to stop trying"];
  if (isHeld()) return ["Held", "warn", "Updates wait a moment while you select. Press to resume them now"];
  return ["Live", "good", "Press to stop live updates"];
}

function showStatus() {
  const [live, [label, className, title]] = [byId("live"), liveStatus()];
  if (live.textContent !== label) live.textContent = label;
  Object.assign(live, { className, title, ariaPressed: String(!stopped) });
}

function pressLive() {
  stopped = !stopped && byId("live").textContent !== "Held";
  heldUntil = 0;
  showStatus();
  if (!stopped) void update(false);
}

/** @param {string} cause */
function showTrouble(cause) {
  const text = cause && `${cause} This page is as it was at ${updatedAt.toLocaleTimeString()}.`;
  if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
  showStatus();
}

/** What can be typed or switched, by its form's address and its name. */
function fields() {
  const all = [...byId("main").querySelectorAll("textarea"), ...byId("main").querySelectorAll("input")];
  const own = all.filter((field) => field.name && field.name !== "run" && field.type !== "hidden");
  return new Map(own.map((field) => [`${field.form?.getAttribute("action")} ${field.name}`, field]));
}

/**
 * Leaves a note for the next page of this tab. Where storage is forbidden, that does without.
 * @param {object} note
 */
function handOver(note) {
  try {
    sessionStorage.setItem("note", JSON.stringify(note));
  } catch (error) {
    console.warn(error);
  }
}

/** @param {string} [message] What to say once the operator is back. */
function signInAgain(message) {
  const typed = [...fields()].map(([name, field]) => [name, field.value, "checked" in field && field.checked]);
  handOver({ address: location.pathname + location.search, typed, selection: [...selection], message });
  location.reload();
}

function takeOver() {
  const note = JSON.parse(sessionStorage.getItem("note") ?? "{}");
  sessionStorage.removeItem("note");
  if (note.pointer) {
    pointer = note.pointer;
    guard(controlUnderPointer());
  }
  if (note.address !== location.pathname + location.search) return;
  for (const [name, value, checked] of note.typed) Object.assign(fields().get(name) ?? {}, { value, checked });
  select(note.selection);
  if (note.message) toast(note.message);
}

/** @param {boolean} evenIfHeld */
async function update(evenIfHeld) {
  const number = ++asked;
  const slow = setTimeout(() => number === asked && showTrouble("The coordinator does not answer yet."), SLOW_MS);
  try {
    const response = await fetch(location.href, { headers: HEADERS, signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = await pageOf(response);
    if (number !== asked) return;
    if (response.status === 401) return signInAgain();
    if (!response.ok || !page.getElementById("main")) {
      const cause = page.querySelector("[data-outcome]")?.textContent;
      return showTrouble(cause ?? `The coordinator answered ${response.status}.`);
    }
    showTrouble("");
    if (evenIfHeld || !(stopped || isHeld())) show(page);
  } catch {
    if (number === asked) showTrouble("The coordinator does not answer.");
  } finally {
    clearTimeout(slow);
  }
}

/** @param {Document} page */
function show(page) {
  const focused = document.activeElement;
  rearrange(() => {
    for (const id of ["sections", "account", "main"]) morph(byId(id), page.getElementById(id) ?? byId(id));
    showSelection();
  });
  document.title = page.title;
  updatedAt = new Date();
  // Moving a node blurs it.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

async function keepLive() {
  // A search may keep several of the database's cores busy.
  const rest = new URLSearchParams(location.search).get("search") ? 25 : 5;
  for (let took = 0; ; ) {
    // A page that is slow to make is asked for less often.
    const pause = Math.min(Math.max(INTERVAL_MS, rest * took), PATIENCE_MS);
    await new Promise((wake) => setTimeout(wake, pause));
    const began = performance.now();
    if (!document.hidden && !stopped) await update(false);
    took = byId("trouble").hasChildNodes() ? 0 : performance.now() - began;
    showStatus();
  }
}

/**
 * @param {Element | string} outcome A notice, or a text.
 * @param {string} [tone] Of a text.
 */
function toast(outcome, tone = "bad") {
  const notice = outcome instanceof Element ? outcome : document.createElement("div");
  if (typeof outcome === "string") Object.assign(notice, { className: `notice ${tone}`, textContent: outcome });
  const close = Object.assign(document.createElement("button"), { textContent: "Close" });
  const remove = () => rearrange(() => notice.remove());
  close.addEventListener("click", remove);
  (notice.querySelector(".actions") ?? notice).append(close);
  rearrange(() => byId("toast").replaceChildren(notice));
  if (notice.matches(".good")) setTimeout(remove, TOAST_MS);
}

/** @param {SubmitEvent} event */
async function submit(event) {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement && button)) return;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  // A second click must not start a second run.
  if (root.ariaBusy) return;

  const body = new URLSearchParams();
  new FormData(form).forEach((value, name) => body.append(name, String(value)));
  let question = button.dataset.ask;
  if (form.matches("#selected")) {
    body.delete("run");
    selection.forEach((run) => body.append("run", run));
    question &&= selection.size > 0 ? `${question}\n${selectedRuns()}` : undefined;
  }
  if (question && !confirm(question)) return;

  root.ariaBusy = "true";
  const slow = setTimeout(() => toast(`${button.textContent}: the coordinator does not answer yet.`, "warn"), SLOW_MS);
  try {
    const action = button.getAttribute("formaction") ?? form.action;
    const signal = AbortSignal.timeout(FORM_PATIENCE_MS);
    const response = await fetch(action, { method: "POST", headers: HEADERS, body, signal });
    if (response.status === 401) return signInAgain("Your session had ended, so nothing was done.");
    if (response.redirected) {
      handOver({ pointer });
      return location.assign(response.url);
    }
    const notice = (await pageOf(response)).querySelector("[data-outcome]");
    toast(notice ?? `The coordinator answered ${response.status}.`);
    if (response.ok && body.has("run")) select([]);
  } catch {
    toast("The coordinator did not answer. The change may still have been made.");
  } finally {
    clearTimeout(slow);
  }
  root.ariaBusy = null;
  if ("live" in byId("main").dataset) await update(true);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  if (theme === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", theme);
}

function start() {
  document.addEventListener("click", dropStrayClick, { capture: true });
  if (!document.getElementById("main")) return;
  byId("theme").hidden = false;
  byId("theme").addEventListener("click", switchTheme);
  document.addEventListener("submit", submit);
  document.addEventListener("keydown", ({ key }) => key === "Escape" && byId("toast").replaceChildren());
  for (const type of /** @type {const} */ (["pointermove", "pointerdown"])) {
    document.addEventListener(type, ({ clientX: x, clientY: y }) => (pointer = { x, y }));
  }
  // Going back can restore this page as it was left, in the middle of a submission.
  addEventListener("pageshow", () => (root.ariaBusy = null));
  if (!("live" in byId("main").dataset)) return;

  byId("live").hidden = false;
  byId("live").addEventListener("click", pressLive);
  byId("selection").children[1].addEventListener("click", () => select([]));
  document.addEventListener("change", tick);
  document.addEventListener("selectionchange", hold);
  byId("main").addEventListener("keyup", hold);
  document.addEventListener("visibilitychange", () => document.hidden || stopped || update(false));
  addEventListener("pageshow", ({ persisted }) => persisted && update(true));
  showSelection();
  showStatus();
  void keepLive();
  // Last, since it throws where storage is forbidden.
  takeOver();
}

document.addEventListener("DOMContentLoaded", start);
// Last, since it throws where storage is forbidden.
const chosen = localStorage.getItem("theme");
if (chosen) root.dataset.theme = chosen;

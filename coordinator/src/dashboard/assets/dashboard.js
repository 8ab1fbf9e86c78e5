// Keeps the page up to date, and shows a form's outcome in place. Pages work without it.
"use strict";

const INTERVAL_MS = 2000;
const PATIENCE_MS = 15000;
const TOAST_MS = 6000;

const root = document.documentElement;
let stopped = false;
let updatedAt = new Date();
/** Counts requests for the page, so that a slow answer cannot undo a newer one. */
let asked = 0;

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

/** @param {Node} node */
function idOf(node) {
  return node instanceof Element ? node.getAttribute("id") : null;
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
    if (name === "open" || value === shown.getAttribute(name)) continue;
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

/** @returns {HTMLInputElement[]} */
function ticks() {
  return [...document.querySelectorAll("input")].filter((box) => box.name === "run");
}

/** Whether an update would take something from under the operator's hands. */
function isHeld() {
  const selecting = getSelection()?.isCollapsed === false;
  const isInList = document.querySelector("#runs :focus-visible") !== null;
  return stopped || selecting || isInList || ticks().some((box) => box.checked);
}

function showStatus() {
  const [live, lost] = [byId("live"), byId("trouble").hasChildNodes()];
  live.textContent = isHeld() ? "Held" : lost ? "Offline" : "Live";
  live.className = isHeld() ? "warn" : lost ? "bad" : "good";
  live.setAttribute("aria-pressed", String(!stopped));
}

/** @param {string} cause */
function showTrouble(cause) {
  const text = cause && `${cause} This page is as it was at ${updatedAt.toLocaleTimeString()}.`;
  if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
}

/** @param {boolean} evenIfHeld */
async function update(evenIfHeld) {
  const number = ++asked;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = await pageOf(response);
    const [main, focused] = [page.getElementById("main"), document.activeElement];
    if (number !== asked) return;
    if (response.status === 401) return location.reload();
    if (!response.ok || !main) {
      const cause = page.querySelector("[data-outcome]")?.textContent;
      return showTrouble(cause ?? `The coordinator answered ${response.status}.`);
    }
    showTrouble("");
    if (isHeld() && !evenIfHeld) return;
    morph(byId("main"), main);
    document.title = page.title;
    updatedAt = new Date();
    // Moving a node blurs it.
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      focused.focus({ preventScroll: true });
    }
  } catch {
    if (number === asked) showTrouble("The coordinator does not answer.");
  }
}

async function keepLive() {
  for (let took = 0; ; ) {
    // A page that is slow to make is asked for less often.
    const pause = Math.min(Math.max(INTERVAL_MS, 5 * took), PATIENCE_MS);
    await new Promise((wake) => setTimeout(wake, pause));
    const began = performance.now();
    if (!document.hidden && !isHeld()) await update(false);
    took = performance.now() - began;
    showStatus();
  }
}

/** @param {Element | string} outcome A notice, or the text of a failure. */
function toast(outcome) {
  const notice = outcome instanceof Element ? outcome : document.createElement("div");
  if (typeof outcome === "string") Object.assign(notice, { className: "notice bad", textContent: outcome });
  const close = Object.assign(document.createElement("button"), { textContent: "Close" });
  close.addEventListener("click", () => notice.remove());
  notice.append(close);
  byId("toast").replaceChildren(notice);
  if (notice.matches(".good")) setTimeout(() => notice.remove(), TOAST_MS);
}

/** @param {SubmitEvent} event */
async function submit(event) {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement && button)) return;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  // A second click must not start a second run.
  if (root.ariaBusy || (button.dataset.ask && !confirm(button.dataset.ask))) return;

  const body = new URLSearchParams();
  new FormData(form).forEach((value, name) => body.append(name, String(value)));
  root.ariaBusy = "true";
  try {
    const action = button.getAttribute("formaction") ?? form.action;
    const response = await fetch(action, { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    if (response.status === 401) return location.reload();
    const notice = (await pageOf(response)).querySelector("[data-outcome]");
    toast(notice ?? `The coordinator answered ${response.status}.`);
    if (response.ok) tickAll(false);
  } catch {
    toast("The coordinator did not answer. The change may still have been made.");
  }
  root.ariaBusy = null;
  await update(true);
  showStatus();
}

/** @param {boolean} checked */
function tickAll(checked) {
  const all = document.querySelector("input#all");
  for (const box of [...ticks(), all]) if (box instanceof HTMLInputElement) box.checked = checked;
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  if (theme === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", theme);
}

function start() {
  if (!document.getElementById("main")) return;
  byId("theme").hidden = false;
  byId("theme").addEventListener("click", switchTheme);
  document.addEventListener("submit", submit);
  document.addEventListener("keydown", ({ key }) => key === "Escape" && byId("toast").replaceChildren());
  // Going back can restore this page as it was left, in the middle of a submission.
  addEventListener("pageshow", () => (root.ariaBusy = null));
  if (!("live" in byId("main").dataset)) return;

  byId("live").hidden = false;
  byId("live").addEventListener("click", () => {
    stopped = !stopped;
    showStatus();
  });
  document.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLInputElement && target.id === "all") tickAll(target.checked);
    showStatus();
  });
  document.addEventListener("visibilitychange", () => document.hidden || update(false));
  showStatus();
  void keepLive();
}

document.addEventListener("DOMContentLoaded", start);
// Last, since it throws where storage is forbidden.
const chosen = localStorage.getItem("theme");
if (chosen) root.dataset.theme = chosen;

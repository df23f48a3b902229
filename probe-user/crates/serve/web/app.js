// Shows the view that the address names, keeps it up to date, and takes the keys.

import { get, Refusal, setToken, shareToken, token } from "./api.js";
import { cert } from "./cert.js";
import { coverage } from "./coverage.js";
import { failure, fill, h, notice } from "./dom.js";
import { list } from "./list.js";
import { pathway } from "./pathway.js";

const POLL_MS = 2000;
const THEME = "pathprobe-theme";

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = part("main");
let leaving = new AbortController();
/** @type {Shown | undefined} */
let shown;
/** The store's entries, when the view was last refreshed. */
let seen = -1;

/**
 * @param {Route} route
 * @returns {Promise<Shown>}
 */
async function viewOf(route) {
  const [view, id] = route.path;
  if (view === "pathways") return id ? pathway(route) : list(route);
  if (view === "cert") return cert(route);
  if (view === "coverage") return coverage(route);
  return { title: "Not found", node: notice("There is no such page", h("a", { href: "#/" }, "See the pathways")) };
}

async function show() {
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/pathways");
  }
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, place, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/) ?? [];
  const path = (place || "pathways").split("/");
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${path[0]}` ? "page" : null;
  }
  shown = undefined;
  main.ariaBusy = "true";
  const next = await viewOf({ path, query: new URLSearchParams(query), signal }).catch(trouble);
  if (signal.aborted) return;
  shown = next;
  document.title = `${next.title} · pathprobe`;
  fill(main, next.node).ariaBusy = null;
  const start = /** @type {HTMLElement | null} */ (main.querySelector("[data-start]"));
  scrollTo(0, 0);
  (start ?? main).focus({ preventScroll: !start });
}

/**
 * @param {unknown} error
 * @returns {Shown}
 */
function trouble(error) {
  if (error instanceof Refusal && error.status === 401) return { title: "Token", node: askForToken() };
  const again = h("button", { onclick: show }, "Try again");
  const node = h("div", "notice", h("h2", "", "This cannot be shown"), failure(error), again);
  // One that could not be reached comes back by itself.
  return { title: "Error", node, refresh: error instanceof Refusal && error.status === 0 ? show : undefined };
}

function askForToken() {
  const field = h("input", { type: "password", "aria-label": "Token", required: true, "data-start": true });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value);
    show();
  };
  return h(
    "form",
    { class: "notice", onsubmit },
    h("h2", "", "Enter the token"),
    h("p", "", "It is in the address that ", h("code", "", "pathprobe serve"), " printed, or in the service's ", h("code", "", "http.token_file"), "."),
    token() !== null && failure("That token was refused."),
    field,
    " ",
    h("button", "", "Open"),
  );
}

async function follow() {
  const live = part("#live");
  /** @param {string} state */
  const say = (state) => live.textContent !== state && Object.assign(live, { textContent: state, className: state });
  try {
    if (document.hidden || !token()) return;
    /** @type {{entries: number}} */
    const { entries } = await get("state");
    say("live");
    if (entries !== seen && shown) {
      seen = entries;
      await shown.refresh?.();
    }
  } catch (error) {
    seen = -1;
    if (error instanceof Refusal) say(error.status === 0 ? "offline" : "");
  } finally {
    setTimeout(follow, POLL_MS);
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof Element)) return;
  if (target.matches("input, select")) {
    if (key === "Escape") main.focus({ preventScroll: true });
    return;
  }
  const rows = /** @type {HTMLElement[]} */ ([...main.querySelectorAll("[data-row]")]);
  const keyed = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-key]")]);
  const bound = keyed.find((element) => element.dataset.key === key);
  if (key === "j" || key === "k") rows[rows.findIndex((row) => row === target) + (key === "j" ? 1 : -1)]?.focus();
  else if (bound instanceof HTMLInputElement) bound.select();
  else if (bound) bound.click();
  else if (key === "/") location.hash = "#/pathways";
  else return;
  event.preventDefault();
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
  root.style.colorScheme = next === system ? "" : next;
  localStorage.setItem(THEME, root.style.colorScheme);
}

document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
part("#theme").onclick = switchTheme;
part("#help").onclick = () => document.querySelector("dialog")?.showModal();
part("dialog").onclick = () => document.querySelector("dialog")?.close();
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
const first = show();
shareToken(show);
first.then(follow);

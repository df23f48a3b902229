// The list of pathways, the newest first.

import { get } from "./api.js";
import { address, choice, failure, fill, h, keep, notice, table } from "./dom.js";
import { AGES, count, date, spaced, time, tokens } from "./words.js";

const PAGE = 50;
const TYPING_MS = 250;
const HEADINGS = ["Began", "Pathway", "Keys", "Outcome", "Findings", ">Steps", ">Tokens", ">Time"];

/** @param {Summary} summary */
export function outcome({ outcome, complete }) {
  return h("span", `badge ${outcome}`, outcome, !complete && ", incomplete");
}

/** @param {Summary} summary */
function row(summary) {
  const href = address(`pathways/${summary.id}`);
  const link = h("a", { href, "data-row": summary.id }, summary.agents.join(" → ") || summary.first_call);
  const keys = Object.entries(summary.keys);
  return h(
    "tr",
    { class: "opens", onclick: ({ target }) => target !== link && getSelection()?.isCollapsed && link.click() },
    h("td", "whole faint", date(summary.start)),
    h("td", "subject", h("div", "clipped", link), h("div", "clipped faint", h("code", "", summary.id), " ", summary.first_call)),
    h("td", "", keys.map(([name, value]) => h("div", "clipped key", h("span", "faint", name, " "), value))),
    h("td", "", outcome(summary)),
    h("td", "", summary.findings.map((kind) => h("span", "badge", spaced(kind)))),
    h("td", "figure", summary.steps),
    h("td", "figure", tokens(summary)),
    h("td", "figure", time(summary.duration_ms)),
  );
}

/** @param {URLSearchParams} query */
function fields(query) {
  const hint = "A case number or other key, any id, or words from a message";
  return [
    h("input", { type: "search", name: "q", value: query.get("q"), placeholder: hint, "aria-label": "Search", "data-key": "/" }),
    h("label", "", "Agent", h("input", { name: "agent", value: query.get("agent"), size: 10 })),
    choice("Outcome", "outcome", query, [["", "any"], ["ok", "ok"], ["error", "error"], ["unknown", "unknown"]]),
    choice("Findings", "finding", query, [["", "with or without"], ["any", "only with"]]),
    choice("Began", "since", query, AGES),
  ];
}

/**
 * @param {Route} route
 * @returns {Promise<Shown>}
 */
export async function list(route) {
  const [body, foot] = [h("tbody", ""), h("div", { class: "foot", role: "status" })];
  const rows = table(HEADINGS, body);
  /** @type {Page} */
  let found = { pathways: [], next: null, reached: null };
  let searching = new AbortController();
  let [isBusy, typing] = [false, 0];

  /** @param {string | null} cursor */
  const page = (cursor) => {
    const query = { ...Object.fromEntries(route.query), cursor: cursor ?? "", limit: String(PAGE) };
    return /** @type {Promise<Page>} */ (get("pathways", query, AbortSignal.any([route.signal, searching.signal])));
  };

  function draw() {
    const focused = document.activeElement?.getAttribute("data-row");
    fill(body, found.pathways.map(row));
    [...body.querySelectorAll("a")].find((link) => link.dataset.row === focused)?.focus({ preventScroll: true });
    rows.hidden = found.pathways.length === 0;
    const isFiltered = [...route.query.values()].some((value) => value.trim());
    if (found.next && isBusy) fill(foot, `Looking, and back at ${date(found.reached ?? "")}…`);
    else if (found.next) fill(foot, h("button", { onclick: () => more().catch(fail) }, "Show older"));
    else if (!rows.hidden) fill(foot, count(found.pathways.length, "pathway"));
    else if (isFiltered) fill(foot, notice("No pathway matches", "Messages are searched only where their content was stored. A key is noted only if the config names it."));
    else fill(foot, notice("There are no pathways yet", "They appear here as they are recorded. ", h("a", { href: "#/coverage" }, "Coverage"), " says what has been seen."));
  }

  /** A page may end early, so this goes on until a page's worth has been found. */
  async function more(wanted = found.pathways.length + PAGE) {
    while (found.next && found.pathways.length < wanted) {
      isBusy = true;
      const next = await page(found.next);
      found = { ...next, pathways: [...found.pathways, ...next.pathways] };
      isBusy = found.pathways.length < wanted;
      draw();
    }
    isBusy = false;
  }

  /** @param {unknown} error */
  function fail(error) {
    if (error instanceof DOMException && error.name === "AbortError") return;
    isBusy = false;
    rows.hidden = true;
    fill(foot, failure(error));
  }

  async function search() {
    searching.abort();
    searching = new AbortController();
    isBusy = true;
    found = await page(null);
    isBusy = found.pathways.length < PAGE;
    draw();
    more(PAGE).catch(fail);
  }

  async function refresh() {
    if (isBusy || !getSelection()?.isCollapsed) return;
    const [before, fresh] = [found, await page(null)];
    if (found !== before || isBusy) return;
    const ids = new Set(fresh.pathways.map(({ id }) => id));
    const reached = Date.parse(fresh.reached ?? "");
    const older = before.pathways.filter(({ id, start }) => !ids.has(id) && Date.parse(start) <= reached);
    // If a whole page is new, there may be more between that and what is shown.
    const isJoined = fresh.next && (fresh.pathways.length < PAGE || before.pathways.some(({ id }) => ids.has(id)));
    const isFurther = !before.next || Date.parse(before.reached ?? "") <= reached;
    if (!isJoined && before.pathways.length > 2 * PAGE) return;
    found = isJoined && isFurther ? { ...before, pathways: [...fresh.pathways, ...older] } : fresh;
    if (JSON.stringify(found) !== JSON.stringify(before)) draw();
  }

  /** @param {Event} event */
  function changed(event) {
    event.preventDefault();
    clearTimeout(typing);
    keep(form, route);
    typing = setTimeout(() => search().catch(fail), event.type === "submit" ? 0 : TYPING_MS);
  }

  const submit = h("button", { hidden: true });
  const form = h("form", { class: "filters", role: "search", oninput: changed, onsubmit: changed }, fields(route.query), submit);
  await search().catch((error) => (error.status === 400 ? fail(error) : Promise.reject(error)));
  return { title: "Pathways", node: h("div", "", form, rows, foot), refresh };
}

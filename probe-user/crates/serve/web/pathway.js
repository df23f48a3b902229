// One pathway: what it came to, whether it is as it was signed, and its tabs.

import { download, get } from "./api.js";
import { address, facts, failure, fill, h } from "./dom.js";
import { findings, logs } from "./findings.js";
import { graph } from "./graph.js";
import { outcome } from "./list.js";
import { messages } from "./messages.js";
import { waterfall } from "./waterfall.js";
import { count, date, time, tokens } from "./words.js";

const STATES = { verified: ["ok", "✓ verified"], unsigned: ["unknown", "not yet signed"], altered: ["error", "ALTERED"] };
const FORMATS = [
  ["bundle", "Bundle", "The signed evidence. pathprobe verify checks it on any machine."],
  ["html", "HTML", "One document, to read or to print."],
  ["csv", "CSV", "A row for each step, for a spreadsheet."],
  ["pcapng", "pcapng", "The packets' headers, for Wireshark."],
  ["jsonl", "JSON", "Every field."],
];

/**
 * @param {View} view
 * @param {Promise<Verification>} checked
 */
async function evidence(view, checked) {
  const [{ state, headline, facts: all }, problem] = [await checked, h("div", "")];
  /** @param {string} format */
  const save = (format) => download(view.summary.id, format).then(() => fill(problem), (error) => fill(problem, failure(error)));
  return h(
    "div",
    "",
    h("section", `verification ${state}`, h("h2", "", headline), facts(all)),
    h("h2", "", "Export"),
    h("dl", "formats", FORMATS.flatMap(([format, name, use]) => [h("dt", "", h("button", { onclick: () => save(format) }, name)), h("dd", "", use)])),
    problem,
  );
}

/**
 * @param {View} view
 * @param {Promise<Verification>} checked
 */
function heading({ summary, host, open, explanation, steps }, checked) {
  const seal = h("a", { href: address(`pathways/${summary.id}`, { tab: "evidence" }) });
  checked.then(
    ({ state }) => fill(seal, h("span", `badge ${STATES[state][0]}`, STATES[state][1])),
    () => fill(seal, h("span", "badge unknown", "not checked")),
  );
  const figures = [date(summary.start), host, time(summary.duration_ms), count(summary.steps, "step")];
  const spent = tokens(summary) && `${tokens(summary)} tokens`;
  const keys = Object.entries(summary.keys).map(([name, value]) => h("span", "badge", `${name} ${value}`));
  const erased = steps.some((step) => step.erased) && h("span", "badge unknown", "content erased");
  return [
    h("h1", "", "Pathway ", h("code", "", summary.id), " ", outcome(summary), seal, erased, open && h("span", "badge", "may go on"), keys),
    h("div", "faint", [...figures, spent].filter(Boolean).join(" · ")),
    h("div", "explanation", explanation.map((paragraph) => h("p", "", paragraph))),
  ];
}

/**
 * @param {Route} route
 * @returns {Promise<Shown>}
 */
export async function pathway(route) {
  const { query, signal } = route;
  const path = `pathways/${encodeURIComponent(route.path[1])}`;
  const node = h("div", "");
  /** @type {View} */
  let view = await get(`${path}/view`, {}, signal);
  let isSigned = false;

  async function draw() {
    /** @type {Promise<Verification>} */
    const checked = get(`${path}/verification`, {}, signal);
    checked.then(({ state }) => (isSigned = state !== "unsigned"), () => {});
    /** @type {[string, string, () => Node | Promise<Node>][]} */
    const tabs = [
      ["waterfall", "Waterfall", () => waterfall(view, route)],
      ["graph", "Agents", () => graph(view)],
      ["messages", "Messages", () => messages(view, route)],
      ["findings", `Findings (${view.findings.length})`, () => findings(view)],
      ["logs", `Logs (${view.logs.length})`, () => logs(view)],
      ["evidence", "Evidence and export", () => evidence(view, checked)],
    ];
    const [chosen, , content] = tabs.find(([name]) => name === query.get("tab")) ?? tabs[0];
    const links = tabs.map(([tab, words], place) =>
      h("a", { href: address(path, { tab }), "data-key": place + 1, "aria-current": tab === chosen && "page" }, words),
    );
    fill(node, heading(view, checked), h("nav", { class: "tabs", "aria-label": "Tabs" }, links), await content());
  }

  async function refresh() {
    if (!view.open && isSigned) return;
    /** @type {View} */
    const fresh = await get(`${path}/view`, {}, signal);
    if (fresh.steps.length === view.steps.length && isSigned) return;
    view = fresh;
    await draw();
  }

  await draw();
  return { title: `Pathway ${view.summary.id}`, node, refresh };
}

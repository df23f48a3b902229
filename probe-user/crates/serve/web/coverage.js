// What was not captured, and why.

import { get } from "./api.js";
import { address, facts, h, notice, table } from "./dom.js";
import { count, date, spaced, time } from "./words.js";

/** @param {Coverage["runs"][number]} entry */
function card({ run, record, problems }) {
  const { steps, incomplete_steps: incomplete, connections, unreadable_connections: unreadable } = record;
  const state = problems.length ? h("span", "badge unknown", "missed something") : h("span", "badge ok", "nothing missed");
  const { bundle, ended } = record;
  return h(
    "section",
    { class: "card", tabindex: -1, "data-row": run },
    h("h2", "", `Run ${run} `, state),
    facts([
      ["scope", record.scope + (bundle ? `, from a bundle whose signer was ${bundle.signer_checked ? "" : "not "}checked` : "")],
      ["time", `${date(record.started)} ${ended ? `to ${date(ended)}` : "on; it is still going, or was killed"}`],
      ["host", `${record.host}, Linux ${record.kernel}, pathprobe ${record.version}`],
      ["seen whole", `${(steps - incomplete).toLocaleString("en")} of ${count(steps, "step")}`],
      ["unreadable", `${unreadable.toLocaleString("en")} of ${count(connections, "connection")}`],
      ["messages", record.content ? "stored" : "not stored"],
    ]),
    problems.length > 0 && h("ul", "unknown", problems.map((problem) => h("li", "", problem))),
  );
}

/** @param {Coverage["outages"][number]} outage */
function row({ kind, start, end, detail }) {
  const length = end ? time(Date.parse(end) - Date.parse(start)) : "lasts";
  return h("tr", "", h("td", "whole", date(start)), h("td", "figure", length), h("td", "whole", spaced(kind)), h("td", "text subject", detail));
}

/**
 * @param {Route} route
 * @returns {Promise<Shown>}
 */
export async function coverage({ query, signal }) {
  /** @type {Coverage} */
  const { runs, outages, deleted_up_to: deleted, next } = await get("coverage", query, signal);
  const node = h(
    "div",
    "",
    h("h1", "", "What was not captured"),
    deleted !== null && h("p", "unknown", `Retention has deleted what was stored up to ${date(deleted)}.`),
    h("h2", "", "Outages of the service"),
    outages.length ? table(["Began", ">Length", "Kind", "Why"], outages.map(row)) : h("p", "faint", "None is recorded."),
    h("h2", "", "Recordings"),
    runs.length ? runs.map(card) : notice("There is no recording here", "Make one with ", h("code", "", "sudo pathprobe record"), "."),
    next !== null && h("div", "foot", h("a", { href: address("coverage", { cursor: next }) }, "Older")),
  );
  return { title: "Coverage", node };
}

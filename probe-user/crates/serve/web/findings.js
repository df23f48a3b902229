// What went wrong, each fault under its cause, and the log lines of the time.

import { h, notice, table } from "./dom.js";
import { stepLink } from "./messages.js";
import { count, offset } from "./words.js";

/** A longer cascade is indented no further. */
const MAX_DEPTH = 8;

/** @param {View} view */
export function findings(view) {
  if (view.findings.length === 0) return notice("No fault was found", "Every step ended well, as far as the probes could see.");
  /** @type {Map<number, Cascade>} */
  const causes = new Map();
  /** @type {Cascade[][][]} */
  const [effects, incoming] = [view.findings.map(() => []), view.findings.map(() => [])];
  for (const cascade of view.cascades) {
    incoming[cascade.to].push(cascade);
    if (cascade.relation !== "caused" || causes.has(cascade.to)) continue;
    causes.set(cascade.to, cascade);
    effects[cascade.from].push(cascade);
  }

  /**
   * @param {number} place
   * @param {number} depth
   */
  function item(place, depth) {
    const { step, title, layer, layer_name: name, offset_ms: at, summary } = view.findings[place];
    const relations = incoming[place].map(({ from, relation, evidence }) => {
      const other = view.findings[from];
      return h("div", "faint", `${relation === "caused" ? "Caused by" : "During"} ${other.title} at #${other.step}: ${evidence}`);
    });
    return h(
      "li",
      { class: depth ? "finding effect" : "finding", style: `margin-left:${Math.min(depth, MAX_DEPTH) * 28}px`, tabindex: -1, "data-row": place },
      h("h3", "", title, " at ", stepLink(view, step), " ", h("span", "badge", `layer ${layer}: ${name}`), h("span", "faint", offset(at))),
      h("div", "text", summary),
      relations,
    );
  }

  const places = [...view.findings.keys()];
  const waiting = [...places.filter((it) => !causes.has(it)), ...places].reverse().map((place) => [place, 0]);
  const [list, told] = [h("ul", "cascade"), new Set()];
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const [place, depth] = next;
    if (told.has(place)) continue;
    told.add(place);
    list.append(item(place, depth));
    effects[place].toReversed().forEach(({ to }) => waiting.push([to, depth + 1]));
  }
  return list;
}

/** @param {View} view */
export function logs({ logs: lines, logs_omitted: omitted }) {
  if (lines.length === 0) return notice("No log line is of its time", "Lines are taken from the kernel, the journal, and the files that the config names.");
  const rows = lines.map(({ offset_ms: at, source, pid, fault, text }) =>
    h("tr", "", h("td", "figure", offset(at)), h("td", "whole faint", source, pid !== null && ` [${pid}]`), h("td", `text line ${fault ? "error" : ""}`, text)),
  );
  return h(
    "div",
    "",
    h("p", "faint", "These are of its processes and its time, and may be about other work."),
    table([">At", "Source", "Line"], rows),
    omitted > 0 && h("div", "foot", `And ${count(omitted, "other line")}.`),
  );
}

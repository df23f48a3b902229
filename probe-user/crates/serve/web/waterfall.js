// The steps against time. Each opens to show its tokens, its facts and its messages.

import { address, failure, fill, h, svg } from "./dom.js";
import { said, stepLink, transcript, troubles } from "./messages.js";
import { count, offset, time, tokens } from "./words.js";

const ROWS_AT_ONCE = 500;

/**
 * @param {number} from
 * @param {number} length
 * @param {number} whole
 */
function place(from, length, whole) {
  const share = 100 / Math.max(whole, 0.001);
  return `left:${from * share}%;width:${length * share}%`;
}

/** @param {number} whole */
function axis(whole) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(whole, 0.001) / 6));
  const gap = [1, 2, 5, 10].map((times) => times * unit).find((it) => whole / it <= 7) ?? whole;
  const marks = Array.from({ length: Math.max(1, Math.ceil(whole / gap - 0.5)) }, (_, mark) => mark * gap);
  return h("div", "axis", marks.map((ms) => h("span", { style: place(ms, gap, whole) }, time(ms))));
}

/**
 * When a step's tokens came, and where a packet was lost, on a track that is `whole` long.
 * @param {Step} step
 * @param {number} start
 * @param {number} whole
 */
function timeline({ timeline: known }, start, whole) {
  if (!known) return [];
  const d = known.tokens.map((ms) => `M${((start + ms) / Math.max(whole, 0.001)) * 1000} 0v1`).join("");
  return [
    svg("svg", { class: "tokens", viewBox: "0 0 1000 1", preserveAspectRatio: "none" }, svg("path", { d })),
    ...known.losses.map(([from, to]) =>
      h("div", { class: "loss", style: place(start + from, to - from, whole), title: `${time(to - from)} waiting for a lost packet` }),
    ),
    ...known.retransmits.map((ms) =>
      h("div", { class: "resent", style: place(start + ms, 0, whole), title: "This host sent a packet again" }, "▲"),
    ),
  ];
}

/**
 * @param {Step} step
 * @param {Segment[]} critical
 * @param {number} whole
 */
function track(step, critical, whole) {
  const waits = Object.entries(step.wait_ms).filter(([, ms]) => ms > 0);
  const parts = waits.map(([name, ms]) => h("span", { class: `wait-${name}`, style: `flex-grow:${ms * 1000}`, title: `${name} ${time(ms)}` }));
  return h(
    "div",
    "track",
    h("div", { class: "bar", style: place(step.offset_ms, step.duration_ms, whole) }, parts),
    critical.map((it) => h("div", { class: "critical", style: place(it.offset_ms, it.duration_ms, whole) })),
    timeline(step, step.offset_ms, whole),
  );
}

/**
 * @param {View} view
 * @param {Step} step
 * @param {AbortSignal} signal
 */
function detail(view, step, signal) {
  const talk = h("div", "");
  transcript(view, step.number - 1, 1, signal).then(
    ({ steps }) => fill(talk, steps.flatMap((it) => said(step, it))),
    (error) => fill(talk, failure(error)),
  );
  const figures = [
    `step ${step.id}, at ${offset(step.offset_ms)}`,
    step.ttft_ms !== null && `first token after ${time(step.ttft_ms)}`,
    step.rtt_ms !== null && `round trip ${time(step.rtt_ms)}`,
    step.retransmits !== null && `${count(step.retransmits, "segment")} sent again`,
    step.inbound_gaps !== null && `${count(step.inbound_gaps, "gap")} inbound`,
  ];
  const sources = view.edges.filter(({ to }) => to === step.number);
  const marks = timeline(step, 0, step.duration_ms);
  return h(
    "div",
    "detail step",
    marks.length > 0 && h("div", "close", axis(step.duration_ms), h("div", "track", marks)),
    h(
      "ul",
      "faint",
      [figures.filter(Boolean).join(", "), ...step.facts].map((fact) => h("li", "", fact)),
      sources.map(({ from, meaning }) => h("li", "", "from ", stepLink(view, from), `: ${meaning}`)),
    ),
    troubles(step),
    talk,
  );
}

/** @param {View} view */
function legend({ critical_path: path }) {
  /**
   * @param {string} kind
   * @param {string} words
   */
  const item = (kind, words) => h("span", "", h("i", kind), words);
  return h(
    "p",
    "legend",
    h("span", "", "Shares of each step's time:"),
    Object.keys(path.wait_ms).map((name) => item(`wait-${name}`, name)),
    item("on-path", "critical path"),
    item("ticks", "tokens"),
    item("lost", "waiting for a lost packet"),
    h("span", "", h("span", "error", "▲ "), "packet sent again"),
  );
}

/**
 * @param {View} view
 * @param {Route} route
 */
export function waterfall(view, { query, signal }) {
  const whole = view.summary.duration_ms;
  const [rows, foot] = [h("div", ""), h("div", "foot")];
  const chosen = view.steps.find(({ id }) => id === query.get("step"));

  /** @param {Step} step */
  function row(step) {
    const found = view.findings.filter((finding) => finding.step === step.number);
    const critical = view.critical_path.segments.filter((segment) => segment.step === step.id);
    const line = h(
      "summary",
      { class: "lane", "data-row": step.id, "data-start": step === chosen },
      h("span", "figure faint", step.number),
      h(
        "div",
        { title: `${step.agent}\n${step.call}` },
        h("div", "clipped", h("span", "kind", step.kind), step.agent, step.side === "server" && " (server)"),
        h("div", `clipped ${step.outcome === "error" ? "error" : "faint"}`, step.call),
      ),
      h("span", { class: "flag", title: found.map(({ title }) => title).join("\n") }, found.length > 0 && "⚠"),
      track(step, critical, whole),
      h("span", "figure", time(step.duration_ms)),
      h("span", "figure faint", tokens(step)),
    );
    const details = h("details", { open: step === chosen }, line);
    details.ontoggle = () => {
      if (details.open && details.childElementCount === 1) details.append(detail(view, step, signal));
      if (details.open) query.set("step", step.id);
      else if (query.get("step") === step.id) query.delete("step");
      if (!signal.aborted) history.replaceState(null, "", address(`pathways/${view.summary.id}`, query));
    };
    return details;
  }

  /** @param {number} end */
  function showUpTo(end) {
    view.steps.slice(rows.childElementCount, end).forEach((step) => rows.append(row(step)));
    const left = view.steps.length - end;
    fill(foot, left > 0 && h("button", { onclick: () => showUpTo(end + ROWS_AT_ONCE) }, `Show more of ${count(left, "later step")}`));
  }

  showUpTo((chosen?.number ?? 0) + ROWS_AT_ONCE);
  const head = [h("span", "figure", "#"), h("span", "", "Agent and call"), h("span", ""), axis(whole), h("span", "figure", "Time"), h("span", "figure", "Tokens")];
  return h("div", "", legend(view), h("div", "lane head", head), rows, foot);
}

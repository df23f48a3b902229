// The CERT figures of the latest steps: each chain beside its agents, and over time.

import { get } from "./api.js";
import { choice, failure, fill, h, keep, notice, svg, table } from "./dom.js";
import { AGES, count, date, time } from "./words.js";

const MAX_CHAINS = 50;
const FIGURES = {
  lift: "Lift over the best agent",
  gamma: "Coordination γ",
  predicted: "Baseline P",
  epsilon: "Prediction error ε",
  omega: "Unpredictability Ω",
  health: "Health H",
  reliability: "Reliability R",
  coverage: "Coverage",
  latency_ms: "Latency",
  tokens: "Tokens",
};

/**
 * @param {Subject} subject
 * @param {string} name
 */
function figure(subject, name) {
  /** @param {number} value */
  const words = (value) => (name === "latency_ms" ? time(Math.max(value, 0)) : value.toFixed(name === "tokens" ? 0 : 2));
  const [value, interval] = [subject[name], subject.intervals[name]];
  if (value == null) return [h("span", { class: "faint", title: subject.unavailable[name] }, "–")];
  return [words(value), interval && h("span", "faint", ` (${interval.map(words).join(" to ")})`)];
}

/**
 * A mean and its interval, on a scale from 0 to 1.
 * @param {string} label
 * @param {Subject | undefined} subject
 * @param {string} kind
 */
function interval(label, subject, kind) {
  const name = h("span", { class: "clipped", title: label }, label);
  if (subject?.mean == null) return h("div", "interval", name, h("span", "faint", "no scored run"));
  const [low, high] = subject.intervals.mean ?? [subject.mean, subject.mean];
  const marks = [h("i", { style: `left:${100 * low}%;width:${100 * (high - low)}%` }), h("b", { style: `left:${100 * subject.mean}%` })];
  return h("div", `interval ${kind}`, name, h("div", "scale", marks), h("span", "figure", figure(subject, "mean"), h("span", "faint", `, n ${subject.n}`)));
}

/**
 * @param {Figures[]} windows
 * @param {(window: Figures) => Subject | undefined} pick
 */
function trend(windows, pick) {
  const points = windows.flatMap((window) => {
    const [subject, since] = [pick(window), window.selection.since];
    if (subject?.mean == null || since === null) return [];
    return [{ since, at: Date.parse(since), mean: subject.mean, n: subject.n, range: subject.intervals.mean ?? [subject.mean, subject.mean] }];
  });
  if (points.length < 2) return h("p", "faint", "A trend needs scored runs in at least two windows of time.");
  const [first, last] = [points[0], points[points.length - 1]];
  /** @param {number} at */
  const x = (at) => 36 + (594 * (at - first.at)) / (last.at - first.at);
  /** @param {number} score */
  const y = (score) => 108 - 100 * score;
  const band = [...points.map((it) => [x(it.at), y(it.range[1])]), ...points.toReversed().map((it) => [x(it.at), y(it.range[0])])];
  return svg(
    "svg",
    { class: "trend", viewBox: "0 0 640 130", role: "img", "aria-label": "The mean score over time" },
    [0, 0.5, 1].flatMap((it) => [svg("path", { d: `M30 ${y(it)}H636` }), svg("text", { x: 24, y: y(it) + 4, "text-anchor": "end" }, it)]),
    svg("polygon", { points: band.join(" ") }),
    svg("polyline", { points: points.map((it) => [x(it.at), y(it.mean)]).join(" ") }),
    points.map((it) => svg("circle", { cx: x(it.at), cy: y(it.mean), r: 3 }, svg("title", {}, `${date(it.since)}: ${it.mean.toFixed(2)}, n ${it.n}`))),
    svg("text", { x: 30, y: 126 }, date(first.since)),
    svg("text", { x: 636, y: 126, "text-anchor": "end" }, date(last.since)),
  );
}

/**
 * @param {Cert["report"]} report
 * @param {string} name
 * @param {Subject} subject
 */
function chain(report, name, subject) {
  const agents = name.split(">");
  const all = Object.entries(FIGURES);
  const missing = all.filter(([key]) => subject.unavailable[key]);
  const verdict = report.verdicts.find((it) => it.startsWith(`${name}: `))?.slice(name.length + 2);
  return h(
    "section",
    { class: "card", tabindex: -1, "data-row": name },
    h("h2", "", agents.join(" → ")),
    verdict && h("p", "verdict", verdict),
    h(
      "div",
      "beside",
      h(
        "div",
        "",
        h("div", "role", "Mean score from 0 to 1, with its 95% interval"),
        interval("the chain", subject, "own"),
        [...new Set(agents)].map((agent) => interval(`${agent} alone`, report.agents[agent], "")),
        h("div", "role", "The chain over time"),
        trend(report.windows, (window) => window.pipelines[name]),
      ),
      h(
        "div",
        "",
        h("dl", "", all.filter(([key]) => subject[key] != null).flatMap(([key, label]) => [h("dt", "", label), h("dd", "", figure(subject, key))])),
        missing.length > 0 &&
          h("details", "faint", h("summary", "", `${count(missing.length, "figure")} cannot be given`), missing.map(([key, label]) => h("p", "", `${label}: ${subject.unavailable[key]}`))),
      ),
    ),
  );
}

/** @param {Cert} answer */
function figures({ report, steps_limit: limit }) {
  if (report.runs === 0) return [notice("There is no model call to work from", "Record some agents, or choose a longer time.")];
  const chains = Object.entries(report.pipelines).sort(([, a], [, b]) => b.n - a.n);
  const source = report.scorer === "stored" ? "from those that were sent to the API" : "from wire success, which speaks of reliability and not of quality; POST scores to /api/v1/scores for that";
  const agents = Object.entries(report.agents).map(([name, subject]) =>
    h("tr", "", h("td", "text", name), h("td", "figure", subject.n), ["mean", "latency_ms", "tokens", "coverage"].map((key) => h("td", "figure", figure(subject, key)))),
  );
  return [
    h("p", "faint", `${report.runs - report.unscored_runs} of ${count(report.runs, "run")} have a score, ${source}.`, limit !== null && ` Only the latest ${count(limit, "step")} count here.`),
    chains.length === 0 && notice("There is no chain", "In no run does one agent's answer go to another."),
    ...chains.slice(0, MAX_CHAINS).map(([name, subject]) => chain(report, name, subject)),
    chains.length > MAX_CHAINS && h("p", "faint", `And ${count(chains.length - MAX_CHAINS, "rarer chain")}.`),
    h("h2", "", "Agents"),
    table(["Agent", ">Runs alone", ">Mean score", ">Latency", ">Tokens", ">Coverage"], agents),
    h("p", "faint", h("code", "", "pathprobe cert"), " takes the whole store, and adds consistency and drift."),
  ];
}

/**
 * @param {Route} route
 * @returns {Promise<Shown>}
 */
export async function cert(route) {
  const body = h("div", "");
  let asked = 0;
  const load = async (turn = ++asked) => {
    /** @type {Cert} */
    const answer = await get("cert", route.query, route.signal);
    if (turn === asked) fill(body, figures(answer));
  };
  const form = h(
    "form",
    "filters",
    h("h1", "", "Does coordination pay?"),
    choice("Scores", "scorer", route.query, [["", "automatic"], ["stored", "sent to the API"], ["wire", "wire success"]]),
    choice("Runs", "since", route.query, AGES),
  );
  form.oninput = () => {
    keep(form, route);
    load().catch((error) => fill(body, failure(error)));
  };
  await load();
  return { title: "CERT", node: h("div", "", form, body) };
}

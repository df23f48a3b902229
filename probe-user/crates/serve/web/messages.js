// What each step was given, and what it answered.

import { get } from "./api.js";
import { address, failure, fill, h } from "./dom.js";
import { count, offset } from "./words.js";

const STEPS_AT_ONCE = 50;
/** Of a longer text, the rest is shown on request. */
const LONG = 3000;

/**
 * @param {View} view
 * @param {number} number
 */
export function stepLink(view, number) {
  return h("a", { href: address(`pathways/${view.summary.id}`, { step: view.steps[number - 1].id }) }, `#${number}`);
}

/**
 * @param {View} view
 * @param {number | string} cursor
 * @param {number} limit
 * @param {AbortSignal} signal
 * @returns {Promise<{steps: Said[], next: string | null}>}
 */
export function transcript(view, cursor, limit, signal) {
  return get(`pathways/${view.summary.id}/messages`, { cursor: String(cursor), limit: String(limit) }, signal);
}

/** @param {string} whole */
function text(whole) {
  const node = h("div", "text", whole.slice(0, LONG));
  const rest = `Show all ${count(whole.length, "character")}`;
  if (whole.length > LONG) node.append("… ", h("button", { onclick: () => fill(node, whole) }, rest));
  return node;
}

/** @param {Step} step */
export function troubles({ error, incomplete }) {
  return [error !== null && h("p", "error", error), ...incomplete.map((why) => h("p", "unknown", `Incomplete: ${why}.`))];
}

/**
 * @param {Step} step
 * @param {Said} what
 */
export function said(step, { repeated, inputs, messages }) {
  if (step.erased) return [h("p", "unknown", "Its content has been erased.")];
  if (messages.length === 0 && ["llm", "mcp", "a2a"].includes(step.kind)) {
    return [h("p", "faint", "No message of it is in the store.")];
  }
  const shown = messages.map(({ role, content, tool_calls: calls }, place) =>
    h(
      "div",
      place < inputs ? "message" : "message output",
      h("div", "role", role),
      content !== "" && text(content),
      (calls ?? []).map((call) => h("code", "", text(`${call.name}(${JSON.stringify(call.arguments)})`))),
    ),
  );
  return [repeated > 0 && h("p", "faint", `It first repeats ${count(repeated, "message")} of the step that it continues.`), ...shown];
}

/**
 * @param {View} view
 * @param {Route} route
 */
export async function messages(view, { signal }) {
  const [sections, foot] = [h("div", "talk"), h("div", "foot")];
  const byId = new Map(view.steps.map((step) => [step.id, step]));

  /** @param {string} cursor */
  async function add(cursor) {
    fill(foot);
    const { steps, next } = await transcript(view, cursor, STEPS_AT_ONCE, signal);
    for (const what of steps) {
      const step = byId.get(what.step);
      if (!step) continue;
      const title = h("h3", "", stepLink(view, step.number), ` ${step.agent} `, h("span", "faint", `${step.call}, at ${offset(step.offset_ms)}`));
      sections.append(h("section", { class: "step", tabindex: -1, "data-row": step.id }, title, troubles(step), said(step, what)));
    }
    if (next) fill(foot, h("button", { onclick: () => add(next).catch((error) => fill(foot, failure(error))) }, "Show later steps"));
  }

  await add("0");
  return h("div", "", sections, foot);
}

// Figures as the commands write them.

/** @param {number | null} ms */
export function time(ms) {
  if (ms === null) return "";
  if (ms === 0) return "0 ms";
  if (ms < 0.9995) return `${(ms * 1000).toFixed(0)} µs`;
  if (ms < 999.5) return `${ms.toFixed(ms < 99.95 ? 1 : 0)} ms`;
  return `${(ms / 1000).toFixed(ms < 99_995 ? 2 : 0)} s`;
}

/** @param {number} ms from the start of a pathway */
export function offset(ms) {
  return `${ms < 0 ? "−" : "+"}${time(Math.abs(ms))}`;
}

/** @param {string} rfc3339 */
export function date(rfc3339) {
  const moment = new Date(rfc3339);
  const local = new Date(moment.getTime() - moment.getTimezoneOffset() * 60_000);
  const zone = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(moment).at(-1)?.value;
  return `${local.toISOString().slice(0, 19).replace("T", " ")} ${zone}`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {{input_tokens: number | null, output_tokens: number | null}} of */
export function tokens({ input_tokens: input, output_tokens: output }) {
  return input === null && output === null ? "" : `${input ?? "?"} → ${output ?? "?"}`;
}

/** @param {string} name such as `rate_limit` */
export function spaced(name) {
  return name.replaceAll("_", " ");
}

/**
 * @param {string} text
 * @param {number} most
 */
export function shorten(text, most) {
  const letters = [...text.slice(0, 2 * most + 2)];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
}

/** @type {[string, string][]} */
export const AGES = [
  ["", "any time"],
  ["15m", "last 15 minutes"],
  ["1h", "last hour"],
  ["1d", "last day"],
  ["7d", "last week"],
  ["30d", "last 30 days"],
];

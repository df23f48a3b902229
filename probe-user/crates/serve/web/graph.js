// Who fed whom: agents and tools from the top down, in the order in which the work reached them.

import { fill, h, svg } from "./dom.js";
import { stepLink } from "./messages.js";
import { count, shorten, spaced, time } from "./words.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [250, 46, 290, 124, 150];
const MAX_NODES = 60;
const MAX_LISTED = 100;

/** @typedef {{name: string, isAgent: boolean, steps: Step[], level: number, x: number, y: number}} Actor */
/** @typedef {{from: Actor, to: Actor, edges: Edge[]}} Arrow */

/** @param {View} view */
function arrange({ steps, edges }) {
  /** @type {Map<string, Actor>} */
  const actors = new Map();
  /** @type {(Actor | undefined)[]} by step number */
  const owners = [];
  for (const step of steps) {
    const isAgent = step.kind === "llm" || step.side === "server";
    const name = isAgent ? step.agent + (step.side === "server" ? " (server)" : "") : step.call;
    const key = `${isAgent} ${name}`;
    if (!actors.has(key) && actors.size < MAX_NODES) {
      const levels = edges.filter(({ to }) => to === step.number).map(({ from }) => owners[from]?.level ?? -1);
      actors.set(key, { name, isAgent, steps: [], level: Math.max(-1, ...levels) + 1, x: 0, y: 0 });
    }
    (owners[step.number] = actors.get(key))?.steps.push(step);
  }
  const all = [...actors.values()];
  /** @param {Actor} actor */
  const peers = (actor) => all.filter(({ level }) => level === actor.level);
  const widest = Math.max(...all.map((actor) => peers(actor).length));
  for (const actor of all) {
    actor.x = MARGIN + ((widest - peers(actor).length + 1) / 2 + peers(actor).indexOf(actor)) * ACROSS;
    actor.y = 40 + actor.level * DOWN;
  }
  /** @type {Arrow[]} */
  const arrows = [];
  for (const edge of edges) {
    const [from, to] = [owners[edge.from], owners[edge.to]];
    if (!from || !to || from === to) continue;
    const known = arrows.find((arrow) => arrow.from === from && arrow.to === to);
    if (known) known.edges.push(edge);
    else arrows.push({ from, to, edges: [edge] });
  }
  const size = [2 * MARGIN + widest * ACROSS, Math.max(...all.map(({ y }) => y)) + 70];
  return { actors: all, arrows, size, isWhole: steps.every(({ number }) => owners[number]) };
}

/**
 * A curve's four points, and where its label goes.
 * @param {Arrow} arrow
 * @param {boolean} isMutual
 */
function course({ from, to }, isMutual) {
  const down = to.level - from.level;
  if (Math.abs(down) === 1) {
    const [shift, lean] = [isMutual ? -45 * down : 0, Math.max(-70, Math.min(70, (to.x - from.x) * 0.45))];
    const [x1, x2] = [from.x + shift + lean, to.x + shift - lean];
    const [y1, y2] = [from.y + (down * HEIGHT) / 2, to.y - (down * HEIGHT) / 2];
    const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
    return { points: [x1, y1, x1, y, x2, y, x2, y2], x, y: y + (isMutual ? 12 * down : 0) };
  }
  if (down === 0) {
    const [side, bulge] = [Math.sign(to.x - from.x) * 70, from.x < to.x ? 44 : 24];
    const y = from.y + HEIGHT / 2;
    return { points: [from.x + side, y, from.x + side, y + bulge, to.x - side, y + bulge, to.x - side, y], x: (from.x + to.x) / 2, y: y + 0.75 * bulge };
  }
  // Past other levels it goes round: on the left going down, and on the right coming back.
  const side = -Math.sign(down);
  const [x1, x2] = [from.x + (side * WIDTH) / 2, to.x + (side * WIDTH) / 2];
  const out = side * (Math.max(side * x1, side * x2) + Math.min(50 + 20 * Math.abs(down), MARGIN));
  return { points: [x1, from.y, out, from.y, out, to.y, x2, to.y], x: (x1 + x2 + 6 * out) / 8, y: (from.y + to.y) / 2 };
}

/** @param {Actor} actor */
function box({ name, isAgent, steps, x, y }) {
  const failed = steps.filter(({ outcome }) => outcome === "error").length;
  const spent = time(steps.reduce((sum, step) => sum + step.duration_ms, 0));
  return svg(
    "g",
    { class: `actor ${isAgent ? "agent" : "tool"} ${failed ? "failed" : ""}` },
    svg("title", {}, name),
    svg("rect", { x: x - WIDTH / 2, y: y - HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: isAgent ? 6 : 23 }),
    svg("text", { x, y: y - 3 }, shorten(name, 30)),
    svg("text", { x, y: y + 14, class: "small" }, `${count(steps.length, "step")}, ${spent}${failed ? `, ${failed} failed` : ""}`),
  );
}

/** @param {View} view */
export function graph(view) {
  const { actors, arrows, size, isWhole } = arrange(view);
  const panel = h("aside", { "aria-live": "polite" }, h("p", "faint", "Nothing passed between different agents or tools."));

  /** @param {number} place */
  function choose(place) {
    const { from, to, edges } = arrows[place];
    drawn.forEach((it, other) => it.classList.toggle("chosen", other === place));
    const items = edges.slice(0, MAX_LISTED).map(({ from, to, evidence, meaning }) =>
      h("li", "", stepLink(view, from), " → ", stepLink(view, to), " ", h("strong", "", spaced(evidence)), `: ${meaning}.`),
    );
    fill(panel, h("div", "role", "Evidence"), h("h3", "", `${from.name} → ${to.name}`), h("ul", "", items), edges.length > MAX_LISTED && `And ${edges.length - MAX_LISTED} more.`);
  }

  const drawn = arrows.map((arrow, place) => {
    const { points, x, y } = course(arrow, arrows.some(({ from, to }) => from === arrow.to && to === arrow.from));
    const d = `M${points.slice(0, 2)}C${points.slice(2)}`;
    const label = [...new Set(arrow.edges.map(({ evidence }) => spaced(evidence)))].join(", ");
    const group = svg(
      "g",
      { class: "arrow", tabindex: 0, role: "button", "data-row": place, "aria-label": `${arrow.from.name} to ${arrow.to.name}: ${label}` },
      svg("path", { d, class: "reach" }),
      svg("path", { d, "marker-end": "url(#head)" }),
      svg("text", { x, y: y + 4 }, label),
    );
    group.addEventListener("focus", () => choose(place));
    return group;
  });
  if (arrows.length > 0) choose(0);
  const marker = { id: "head", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 10, markerHeight: 10, markerUnits: "userSpaceOnUse", orient: "auto" };
  const picture = svg("svg", { width: size[0], height: size[1] }, svg("marker", marker, svg("path", { d: "M0 0L8 4L0 8z" })), drawn, actors.map(box));
  return h("div", "graph", h("div", "scrolls", !isWhole && h("p", "unknown", `Only the first ${MAX_NODES} agents and tools are drawn.`), picture), panel);
}

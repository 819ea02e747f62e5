// @ts-check
// The flow as columns of cards, with a line for each route.

import { INPUT_MARKS } from "./api.js";
import { byId, counted, make, number, perSecond, shape, span, sum, typed } from "./dom.js";
import { rate } from "./tiles.js";

/**
 * @typedef {import("./api.js").Status} Status
 * @typedef {import("./api.js").Step} Step
 * @typedef {import("./api.js").Outlet} Outlet
 * @typedef {{ from: HTMLElement, to: string, className: string }} Edge
 */

const TROUBLE = ["failure", "partial", "late"];

/** A program's own chain has no outlets, so its counts stand in for them. */
function outletsOf(/** @type {Step} */ step) {
  if (step.type || !step.counts) return step.outlets;
  const { accepted, released, refused } = step.counts;
  const counts = Object.entries({ accepted, ...released, ...refused });
  return counts.map(([name, count]) => /** @type {Outlet} */ ({ name, count, to: [] }));
}

/** @type {(name: string, kind: string, note: string, rows: HTMLElement[]) => HTMLElement} */
const card = (name, kind, note, rows) =>
  make(
    "div",
    "card",
    make("div", "title", make("strong", "", name), make("span", "kind", kind)),
    ...(note ? [make("div", "note", note)] : []),
    ...rows,
  );

/** @type {(listener: import("./api.js").Listener) => string} */
const waiting = ({ backlog, away, failure }) =>
  `${number(backlog)} waiting${failure ? ", failing" : away ? ", away" : ""}`;

/** @type {(step: Step, status: Status, edges: Edge[]) => HTMLElement} */
function stepCard(step, { input, steps, listeners, now }, edges) {
  const marks = step.type === "input" ? steps.find(({ name }) => name === INPUT_MARKS) : undefined;
  const remembered = (marks ?? step).remembered_ids;
  const call = step.type === "call" ? listeners.find(({ name }) => name === step.name) : undefined;
  const rows = outletsOf(step).flatMap(({ name, count, to }) => {
    const isRouted = name === "done" || to.some((target) => target !== "output");
    if (!count && !isRouted) return [];
    const speed = rate((status) => {
      const same = status.steps.find((other) => other.name === step.name);
      return (same && outletsOf(same).find((outlet) => outlet.name === name)?.count) ?? 0;
    });
    const className = `${TROUBLE.includes(name) ? "trouble" : ""} ${speed ? "live" : ""}`;
    const row = make(
      "div",
      `outlet ${className}`,
      make("span", "", step.type && !to.length ? `${name} (dropped)` : name),
      make("b", "", speed ? `${perSecond(speed)}/s` : ""),
      make("span", "quiet", number(count ?? 0)),
    );
    row.title = to.length ? `to ${to.join(", ")}` : "";
    edges.push(...to.map((target) => ({ from: row, to: target, className })));
    return [row];
  });
  const lags = Object.values((step.type === "input" && input?.lag) || {});
  const notes = [
    lags.length && `${number(sum(lags))} waiting unread`,
    step.open_groups && `${number(step.open_groups)} open, holding ${number(step.open_items)}`,
    step.sleeping_groups && `${number(step.sleeping_groups)} asleep in the store`,
    step.watermark && `watermark ${step.watermark.replace(/\.\d+/, "")}\n${span(step.watermark, now)} behind`,
    step.queued && `${number(step.queued)} queued`,
    remembered && `${counted(remembered, "id")} remembered`,
    call && waiting(call),
  ];
  const kind = step.type === "input" ? "" : (step.type ?? "");
  const absent = step.absent_paths.map(({ path, nearest }) =>
    make("div", "note absent", `No message had ${path}${nearest ? `\nNearest: ${nearest}` : ""}`),
  );
  const element = card(step.name, kind, notes.filter(Boolean).join("\n"), [...absent, ...rows]);
  element.classList.toggle("alarm", !!call?.failure || (step.type === "input" && !!input?.failure));
  return element;
}

/** @type {(edges: Edge[], cards: Map<string, HTMLElement>) => void} */
function draw(edges, cards) {
  const origin = byId("flow").getBoundingClientRect();
  const paths = edges.flatMap(({ from, to, className }) => {
    const target = cards.get(to)?.firstElementChild;
    if (!target) return [];
    const [start, end] = [from.getBoundingClientRect(), target.getBoundingClientRect()];
    const [x1, y1] = [start.right - origin.left, start.top + start.height / 2 - origin.top];
    const [x2, y2] = [end.left - origin.left, end.top + end.height / 2 - origin.top];
    // A route that skips a column passes under its cards, and not through them.
    const between = [...cards.values()]
      .map((other) => other.getBoundingClientRect())
      .filter((box) => box.left > start.right && box.right < end.left);
    /** @type {(ax: number, ay: number, bx: number, by: number) => string} */
    const curve = (ax, ay, bx, by) => `C${(ax + bx) / 2},${ay} ${(ax + bx) / 2},${by} ${bx},${by}`;
    let way = curve(x1, y1, x2, y2);
    if (between.length) {
      const left = Math.min(...between.map((box) => box.left)) - origin.left;
      const right = Math.max(...between.map((box) => box.right)) - origin.left;
      const below = Math.max(y1, ...between.map((box) => box.bottom - origin.top + 12));
      way = `${curve(x1, y1, left, below)} H${right} ${curve(right, below, x2, y2)}`;
    }
    return [shape("path", { d: `M${x1},${y1} ${way}`, class: className })];
  });
  typed("edges", SVGSVGElement).replaceChildren(...paths);
}

/** @param {Status} status */
export function showFlow(status) {
  const edges = /** @type {Edge[]} */ ([]);
  const cards = /** @type {Map<string, HTMLElement>} */ (new Map());
  const depths = /** @type {Map<string, number>} */ (new Map());
  const columns = /** @type {HTMLElement[][]} */ ([]);
  // Steps come upstream first, so each one's depth is known by its turn.
  for (const step of status.steps.filter(({ name }) => name !== INPUT_MARKS)) {
    const depth = depths.get(step.name) ?? columns.length;
    for (const target of step.outlets.flatMap((outlet) => outlet.to)) {
      depths.set(target, Math.max(depths.get(target) ?? 0, depth + 1));
    }
    const element = stepCard(step, status, edges);
    cards.set(step.name, element);
    (columns[depth] ??= []).push(element);
  }
  const outputOf = (/** @type {string} */ listener) => listener.replace(/^output\./, "");
  // Routes from further upstream pass underneath, so they cross no other if they end lower down.
  const targets = status.steps.toReversed().flatMap((step) => step.outlets.flatMap((outlet) => outlet.to));
  const drawn = targets.filter((target) => edges.some((edge) => edge.to === target));
  const place = (/** @type {string} */ name) => [...drawn, outputOf(name)].indexOf(outputOf(name));
  const isCall = (/** @type {string} */ name) => status.steps.some((it) => it.type === "call" && it.name === name);
  const listeners = status.listeners.filter(({ name }) => !isCall(name));
  const ends = listeners.sort((one, other) => place(one.name) - place(other.name)).map((listener) => {
    const { name } = listener;
    const output = outputOf(name);
    const element = card(output, output === name ? "listener" : "output", waiting(listener), []);
    element.classList.toggle("alarm", !!listener.failure);
    if (output !== name) cards.set(output, element);
    return element;
  });
  const filled = [...columns, ends].filter((column) => column?.length);
  byId("columns").replaceChildren(...filled.map((column) => make("div", "column", ...column)));
  draw(edges, cards);
}

/** @param {Status} status */
export function showPartitions({ partitions }) {
  byId("cluster").hidden = !partitions.length;
  const cells = partitions.map(({ number: id, owner, lag, problem }) =>
    make(
      "div",
      owner && !problem ? "partition" : "partition alarm",
      make("strong", "", `${id}`),
      make("span", "", owner ?? "no owner"),
      make("span", "quiet", lag === null ? "" : `lag ${number(lag)}`),
      ...(problem ? [make("span", "problem", problem)] : []),
    ),
  );
  byId("partitions").replaceChildren(...cells);
}

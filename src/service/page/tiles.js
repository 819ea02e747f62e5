// @ts-check
// The row of headline figures, and the recent statuses that rates are worked out from.

import { byId, counted, make, number, perSecond, shape, span, sum } from "./dom.js";

/**
 * @typedef {import("./api.js").Status} Status
 * @typedef {(status: Status) => number} Measure
 */

const KEPT = 60;
/** A rate is taken over this many refreshes, so that it does not flicker. */
const WINDOW = 3;

/** @type {{ at: number, status: Status }[]} */
const samples = [];

/** @param {Status} status */
export function record(status) {
  samples.push({ at: performance.now() / 1000, status });
  if (samples.length > KEPT) samples.shift();
}

/**
 * How fast a count grew, up to one of the samples. A restart sets counts back.
 * @param {Measure} count
 */
export function rate(count, place = samples.length - 1) {
  const [earlier, later] = [samples[Math.max(0, place - WINDOW)], samples[place]];
  if (!earlier || !later || earlier === later) return 0;
  return Math.max(0, count(later.status) - count(earlier.status)) / (later.at - earlier.at);
}

/** @type {Measure} */
function taken({ steps: [first] }) {
  if (first?.type === "input") return sum(first.outlets.map((outlet) => outlet.count ?? 0));
  return first?.counts?.accepted ?? 0;
}

/** @param {number[]} values */
function sparkline(values) {
  const top = Math.max(...values, 1);
  const x = (/** @type {number} */ place) => (100 * place) / Math.max(1, values.length - 1);
  const line = values.map((value, place) => `${x(place)},${23 - (21 * value) / top}`).join(" ");
  const chart = shape("svg", { viewBox: "0 0 100 24", preserveAspectRatio: "none" });
  if (values.length < 2) return chart;
  chart.append(shape("polygon", { points: `0,24 ${line} 100,24` }));
  chart.append(shape("polyline", { points: line }));
  return chart;
}

/** @type {(label: string, value: string, note: string, history: number[], alarm?: boolean) => HTMLElement} */
const tile = (label, value, note, history, alarm = false) =>
  make(
    "div",
    alarm ? "tile alarm" : "tile",
    make("span", "quiet", label),
    make("strong", "", value),
    make("span", "quiet", note),
    sparkline(history),
  );

/** @param {Status} status */
export function showTiles(status) {
  const history = (/** @type {Measure} */ measure) => samples.map((it) => measure(it.status));
  const open = (/** @type {Status} */ it) => sum(it.steps.map((step) => step.open_groups));
  const backlog = (/** @type {Status} */ it) => sum(it.listeners.map((each) => each.backlog));
  const [oldest] = status.steps.flatMap((step) => step.oldest_arrival ?? []).sort();
  const rates = samples.map((_, place) => rate(taken, place)).slice(1);
  const commits = samples.map((_, place) => {
    const count = rate((it) => it.store?.commits ?? 0, place);
    return count && (1000 * rate((it) => it.store?.commit_seconds ?? 0, place)) / count;
  });
  const { store, dead_letters: letters } = status;
  const latest = commits.findLast((millis) => millis > 0);
  const age = oldest ? `oldest ${span(oldest, status.now)}` : "none waiting";
  const size = store ? `${(store.bytes / 2 ** 20).toFixed(1)} MiB stored` : "state is in memory";
  const stopped = letters ? "to replay or discard" : "nothing has stopped";
  byId("tiles").replaceChildren(
    tile("Messages a second", perSecond(rate(taken)), `${number(taken(status))} taken`, rates),
    tile("Open groups", number(open(status)), age, history(open)),
    tile("Backlog", number(backlog(status)), `for ${counted(status.listeners.length, "output")}`, history(backlog)),
    tile("Dead letters", number(letters), stopped, history((it) => it.dead_letters), letters > 0),
    tile("Commit time", latest ? `${latest.toFixed(1)} ms` : "–", size, commits.slice(1), store?.full || store?.failing),
  );
}

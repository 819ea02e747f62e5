// @ts-check
// The table of dead letters, with its filter, its pages and its actions.

import { act, actions, fail } from "./actions.js";
import * as api from "./api.js";
import { button, byId, counted, make, number, patchRows, span, typed } from "./dom.js";
import { List, onFilter, row, showDetail } from "./list.js";

/** @typedef {"replay_dead_letters" | "discard_dead_letters"} Kind */

const PAGE = 50;
/** After a replay the next row moves under the pointer, so the table takes no click for this long. */
const SETTLE = 700;

/** @type {api.Status | undefined} */
let status;
let filter = "";
/** The lowest id of each page after the first, up to the one that is shown. */
let starts = /** @type {number[]} */ ([]);

// One letter more than a page tells whether another page follows. Items can be large, so they stay behind.
const list = new List(async () => {
  if (!status?.dead_letters) return [];
  const page = { from: `${starts.at(-1) ?? 0}`, limit: `${PAGE + 1}`, items: "false", partial: "true" };
  return api.letters(new URLSearchParams({ ...page, ...(filter && { text: filter }) }));
}, show);
const listed = () => list.rows.slice(0, PAGE);

/** @param {api.Letter} letter */
const placeOf = (letter) => letter.listener ?? letter.step ?? letter.origin;

/** @param {number} id */
async function showLetter(id) {
  const [letter] = await api.letters(new URLSearchParams({ from: `${id}`, limit: "1" }));
  if (letter?.id !== id) throw new api.Failure(`Dead letter ${id} has been replayed or discarded`);
  /** @type {[string, string][]} */
  const facts = [
    ["Stopped at", placeOf(letter)],
    ["When", letter.at],
    ["Attempts", number(letter.attempts)],
    ["Cause", `${letter.code}: ${letter.message}`],
  ];
  showDetail(`Dead letter ${id}`, facts, letter.item);
}

/** @param {number} id */
async function replay(id) {
  const table = byId("letters");
  table.inert = true;
  await act([{ action: "replay_dead_letters", from: id, to: id }]);
  await list.readNow();
  setTimeout(() => (table.inert = false), SETTLE);
}

/**
 * Only what the operator has seen, whatever comes in meanwhile. A gap in the ids may hold others.
 * @type {(action: Kind, verb: string) => void}
 */
function actOnListed(action, verb) {
  const runs = /** @type {{ action: Kind, from: number, to: number }[]} */ ([]);
  for (const { id } of listed()) {
    const last = runs.at(-1);
    if (last && last.to + 1 === id) last.to = id;
    else runs.push({ action, from: id, to: id });
  }
  act(runs, `${verb} ${counted(listed().length, "dead letter")}?`);
}

/** @type {(letter: api.Letter, now: string) => HTMLElement} */
function letterRow(letter, now) {
  const { id } = letter;
  const discard = () => act([{ action: "discard_dead_letters", from: id, to: id }], `Delete 1 dead letter, #${id}?`);
  return row(`${id} ${letter.at}`, [
    make("td", "key", button(`#${id}`, "link", () => showLetter(id).catch(fail))),
    make("td", "", placeOf(letter)),
    make("td", "cause", make("div", "", make("span", "kind", letter.code), letter.message)),
    make("td", "attempts", number(letter.attempts)),
    make("td", "age", span(letter.at, now)),
    make("td", "actions", button("Replay", "", () => replay(id)), button("Discard", "danger", discard)),
  ]);
}

/** @type {(count: number, isPaged: boolean) => string} */
function note(count, isPaged) {
  if (!list.rows.length) return filter ? "None found" : "None";
  if (!isPaged) return "Oldest first";
  return `Page ${starts.length + 1}${filter ? "" : `, ${number(count)} in all`}`;
}

/** @param {number[]} pages */
function turnTo(pages) {
  starts = pages;
  byId("letters").closest(".scroll")?.scrollTo(0, 0);
  list.readNow();
}

function show() {
  if (!status) return;
  if (!list.rows.length && !list.failure && starts.length) return turnTo(starts.slice(0, -1));
  const { now, dead_letters: count } = status;
  const hasLater = list.rows.length > PAGE;
  const isPaged = hasLater || starts.length > 0;
  patchRows(byId("letters"), listed().map((letter) => letterRow(letter, now)));
  byId("letters-note").textContent = list.failure || note(count, isPaged);
  byId("letters-search").hidden = !count && !filter;
  byId("letters-actions").hidden = !list.rows.length;
  byId("letters-pages").hidden = !isPaged;
  byId("replay-all").hidden = !!filter;
  byId("replay-listed").hidden = !filter && !isPaged;
  typed("letters-earlier", HTMLButtonElement).disabled = !starts.length;
  typed("letters-later", HTMLButtonElement).disabled = !hasLater;
}

/** @param {api.Status} latest */
export function refreshLetters(latest) {
  status = latest;
  list.refresh();
}

onFilter("letters-search", () => {
  filter = typed("letters-text", HTMLInputElement).value.trim();
  turnTo([]);
});
actions.addEventListener("acted", () => list.readNow());
byId("letters-earlier").onclick = () => turnTo(starts.slice(0, -1));
byId("letters-later").onclick = () => {
  const next = list.rows[PAGE]?.id;
  if (next !== undefined && next !== starts.at(-1)) turnTo([...starts, next]);
};
byId("replay-listed").onclick = () => actOnListed("replay_dead_letters", "Replay");
byId("discard-listed").onclick = () => actOnListed("discard_dead_letters", "Delete");
byId("replay-all").onclick = () =>
  act(
    [{ action: "replay_dead_letters", from: 0, to: Number.MAX_SAFE_INTEGER }],
    `Replay ${counted(status?.dead_letters ?? 0, "dead letter")}?`,
  );

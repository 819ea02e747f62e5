// @ts-check
// What the two tables share: staying fresh, and the dialog that shows one row.

import { causeOf } from "./api.js";
import { byId, make, typed } from "./dom.js";

/** A list waits this many times as long as its last read took, so a costly search is no burden. */
const REST = 4;
/** A browser stalls on much more text than this. */
const LONGEST = 200_000;

/**
 * Rows that are read again and again. A slow read holds up nothing else on the page.
 * @template Row
 */
export class List {
  /** @type {Row[]} */
  rows = [];
  /** Why the rows are out of date, if they are. */
  failure = "";
  #reads = 0;
  #nextRead = 0;
  #read;
  #show;

  /**
   * @param {() => Promise<Row[]>} read
   * @param {() => void} show
   */
  constructor(read, show) {
    this.#read = read;
    this.#show = show;
  }

  /** Reads at once. The answer to any earlier read is dropped, since it may be for another filter. */
  async readNow() {
    const [number, started] = [++this.#reads, performance.now()];
    this.#nextRead = Infinity;
    const answer = await this.#read().then(
      (rows) => ({ rows, failure: "" }),
      (error) => ({ rows: [], failure: causeOf(error) }),
    );
    if (number !== this.#reads) return;
    Object.assign(this, answer);
    this.#nextRead = performance.now() + (answer.failure ? 0 : REST * (performance.now() - started));
    this.#show();
  }

  /** Reads, unless it is reading or resting. */
  refresh() {
    if (performance.now() >= this.#nextRead) this.readNow();
    else if (this.rows.length) this.#show();
  }
}

/** @type {(key: string, cells: HTMLElement[]) => HTMLElement} */
export function row(key, cells) {
  const element = make("tr", "", ...cells);
  element.dataset.key = key;
  return element;
}

/**
 * Calls `changed` when the form is sent, a choice in it is made, or one of its fields is emptied.
 * @type {(id: string, changed: () => void) => void}
 */
export function onFilter(id, changed) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    changed();
  });
  byId(id).addEventListener("input", ({ target }) => {
    if (target instanceof HTMLInputElement && !target.value) changed();
  });
  byId(id).addEventListener("change", ({ target }) => {
    if (target instanceof HTMLSelectElement) changed();
  });
}

/** @type {(title: string, facts: [string, string | null][], body: unknown) => void} */
export function showDetail(title, facts, body) {
  byId("detail-title").textContent = title;
  const known = facts.flatMap(([name, value]) =>
    value === null ? [] : [make("dt", "", name), make("dd", "", value)],
  );
  byId("detail-facts").replaceChildren(...known);
  const whole = body == null ? "Only its program can decode this." : JSON.stringify(body, null, 2);
  const rest = whole.length > LONGEST ? "\n… cut short; the subcommands print all of it" : "";
  byId("detail-body").textContent = whole.slice(0, LONGEST) + rest;
  typed("detail", HTMLDialogElement).showModal();
}

// @ts-check
// The tables of open groups and dead letters, and the dialog that shows one of either.

import * as api from "./api.js";
import { button, byId, make, number, patchRows, span, text, typed } from "./dom.js";

/**
 * @typedef {import("./api.js").Group} Group
 * @typedef {import("./api.js").Letter} Letter
 * @typedef {{ act: (action: api.Action, question?: string) => void, fail: (error: unknown) => void }} Desk
 */

/** A browser stalls on much more text than this. */
const LONGEST = 200_000;

/** @type {(title: string, facts: [string, string | null][], body: unknown) => void} */
function showDetail(title, facts, body) {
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

/** @type {(key: string, cells: HTMLElement[]) => HTMLElement} */
function row(key, cells) {
  const element = make("tr", "", ...cells);
  element.dataset.key = key;
  return element;
}

/** @param {Group} group */
const keyOf = (group) => (group.key === null ? "(no key)" : text(group.key));

/** @param {Group} group */
const filling = ({ count, size }) => number(count) + (size === null ? "" : ` of ${number(size)}`);

/** @param {Group} group */
function awaits({ missing, size, count, deadline }) {
  if (missing) return missing.map(text).join(", ");
  if (size !== null) return `${number(Math.max(0, size - count))} more`;
  return deadline ? "its timer or a condition" : "a condition";
}

/** @param {Group} group */
function showGroup(group) {
  /** @type {[string, string | null][]} */
  const facts = [
    ["Step", group.step],
    ["Items", filling(group)],
    ["Awaits", awaits(group)],
    ["Opened", group.first_arrival],
    ["Latest item", group.last_arrival],
    ["Closes", group.deadline],
    ["Id", group.id],
  ];
  showDetail(keyOf(group), facts, group.body);
}

/** @type {(groups: Group[], now: string, desk: Desk) => void} */
export function showGroups(groups, now, { act, fail }) {
  const rows = groups.map((group) => {
    const { id, size, deadline } = group;
    const bar = make("progress", "");
    bar.setAttribute("value", `${size ? group.count / size : 0}`);
    const open = () => api.group(id).then(showGroup, fail);
    const release = `Release “${keyOf(group)}” now, with what it has?`;
    const discard = `Delete “${keyOf(group)}” and all that it holds? This cannot be undone.`;
    return row(id, [
      make("td", "key", button(keyOf(group), "link", open)),
      make("td", "", group.step),
      make("td", "", ...(size ? [bar] : []), filling(group)),
      make("td", "awaits", awaits(group)),
      make("td", "", span(group.first_arrival, now)),
      make("td", "", deadline ? `in ${span(now, deadline)}`.replace("in 0s", "now") : "–"),
      make(
        "td",
        "actions",
        button("Release", "", () => act({ action: "release", group: id }, release)),
        button("Discard", "danger", () => act({ action: "discard", group: id }, discard)),
      ),
    ]);
  });
  patchRows(byId("groups"), rows);
}

/** @type {(letters: Letter[], now: string, desk: Desk) => void} */
export function showLetters(letters, now, { act }) {
  const rows = letters.map((letter) => {
    const { id, code, message } = letter;
    const place = letter.listener ?? letter.step ?? letter.origin;
    /** @type {[string, string][]} */
    const facts = [
      ["Stopped at", place],
      ["When", letter.at],
      ["Cause", `${code}: ${message}`],
    ];
    const open = () => showDetail(`Dead letter ${id}`, facts, letter.item);
    const discard = `Delete dead letter ${id}? This cannot be undone.`;
    const ids = { from: id, to: id };
    return row(`${id} ${letter.at}`, [
      make("td", "key", button(`#${id}`, "link", open)),
      make("td", "", place),
      make("td", "cause", make("span", "kind", code), message),
      make("td", "", number(letter.attempts)),
      make("td", "", span(letter.at, now)),
      make(
        "td",
        "actions",
        button("Replay", "", () => act({ action: "replay_dead_letters", ...ids })),
        button("Discard", "danger", () => act({ action: "discard_dead_letters", ...ids }, discard)),
      ),
    ]);
  });
  patchRows(byId("letters"), rows);
}

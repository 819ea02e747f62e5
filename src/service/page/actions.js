// @ts-check
// Asks before an action, carries it out, and says what came of it.

import * as api from "./api.js";
import { byId, counted, typed } from "./dom.js";

/** @typedef {api.Action["action"]} Kind */

/** @type {Record<Kind, [verb: string, done: string, noun: string]>} */
const WORDS = {
  release: ["Release", "Released", "group"],
  discard: ["Discard", "Discarded", "group"],
  release_groups: ["Release", "Released", "group"],
  discard_groups: ["Discard", "Discarded", "group"],
  forget: ["Forget", "Forgot", "id"],
  replay_dead_letters: ["Replay", "Replayed", "dead letter"],
  discard_dead_letters: ["Discard", "Discarded", "dead letter"],
};
const TOAST_FOR = 8000;

/** Sends `acted` after each action, whatever came of it. */
export const actions = new EventTarget();
let toastTimer = 0;

/** @type {(words: string, className: string) => void} */
function toast(words, className) {
  const element = Object.assign(byId("toast"), { textContent: words, className, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), TOAST_FOR);
}

/** @param {unknown} error */
export const fail = (error) => toast(api.causeOf(error), "alarm");

/** @type {(question: string, verb: string) => Promise<boolean>} */
function confirmed(question, verb) {
  const dialog = typed("confirm", HTMLDialogElement);
  const deletes = verb === "Discard";
  byId("confirm-text").textContent = question;
  byId("confirm-warning").hidden = !deletes;
  Object.assign(byId("confirm-yes"), { textContent: verb, className: deletes ? "primary danger" : "primary" });
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/**
 * Carries out actions of one kind in turn, once the operator has said yes to the question.
 * @param {api.Action[]} wanted
 * @param {string} [question]
 */
export async function act(wanted, question) {
  if (!wanted[0]) return;
  const [verb, done, noun] = WORDS[wanted[0].action];
  if (question && !(await confirmed(question, verb))) return;
  try {
    let affected = 0;
    for (const action of wanted) affected += (await api.act(action)).affected;
    toast(`${done} ${counted(affected, noun)}`, "");
  } catch (error) {
    fail(error);
  }
  actions.dispatchEvent(new Event("acted"));
}

// The second click of a double click lands on whatever the first one brought under the pointer.
document.addEventListener(
  "click",
  (event) => {
    const isRisky = event.target instanceof Element && event.target.closest(".actions button, dialog button");
    if (event.detail < 2 || !isRisky) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

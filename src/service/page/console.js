// @ts-check
// Keeps the page up to date, and carries out the operator's actions.

import * as api from "./api.js";
import { byId, counted, number, sum, typed } from "./dom.js";
import { showFlow, showPartitions } from "./flow.js";
import { showGroups, showLetters } from "./lists.js";
import { record, showTiles } from "./tiles.js";

const REFRESH = 1000;
/** Groups cost the engine more than counts do, so they are read at every so many refreshes. */
const GROUPS_EVERY = 3;
/** Finding a key takes a look through every group. */
const SEARCH_EVERY = 60;
const GROUPS_LISTED = "50";
/** @type {Record<api.Action["action"], [verb: string, done: string, noun: string]>} */
const WORDS = {
  release: ["Release", "Released", "group"],
  discard: ["Discard", "Discarded", "group"],
  forget: ["Forget", "Forgot", "id"],
  replay_dead_letters: ["Replay", "Replayed", "dead letter"],
  discard_dead_letters: ["Discard", "Discarded", "dead letter"],
};

let filter = new URLSearchParams({ limit: GROUPS_LISTED });
let groups = /** @type {api.Group[]} */ ([]);
let letters = /** @type {api.Letter[]} */ ([]);
let refreshesToGroups = 0;
/** How many dead letters there were when they were read. */
let lettersRead = NaN;
let toastTimer = 0;
let wake = () => {};

function forgetLists() {
  [refreshesToGroups, lettersRead] = [0, NaN];
}

function refreshNow() {
  forgetLists();
  wake();
}

/** @type {(words: string, className: string) => void} */
function toast(words, className) {
  const element = Object.assign(byId("toast"), { textContent: words, className, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 8000);
}

/** @param {unknown} error */
const causeOf = (error) => (error instanceof Error ? error.message : `${error}`);

/** @param {unknown} error */
const fail = (error) => toast(causeOf(error).replace(/^./, (first) => first.toUpperCase()), "alarm");

/** @type {(question: string, verb: string) => Promise<boolean>} */
function confirmed(question, verb) {
  const dialog = typed("confirm", HTMLDialogElement);
  byId("confirm-text").textContent = question;
  byId("confirm-yes").textContent = verb;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** @type {(action: api.Action, question?: string) => Promise<void>} */
const act = (action, question) => actInTurn(action.action, [action], question);

/** @type {(kind: api.Action["action"], actions: api.Action[], question?: string) => Promise<void>} */
async function actInTurn(kind, actions, question) {
  const [verb, done, noun] = WORDS[kind];
  if (question && !(await confirmed(question, verb))) return;
  try {
    let affected = 0;
    for (const action of actions) affected += (await api.act(action)).affected;
    toast(`${done} ${counted(affected, noun)}`, "");
  } catch (error) {
    fail(error);
  }
  refreshNow();
}

/** @type {(words: string, className: string) => void} */
function showHealth(words, className) {
  Object.assign(byId("health"), { textContent: words, className: `pill ${className}` });
}

/** @param {api.Status} status */
function offerSteps(status) {
  for (const id of ["search-step", "forget-step"]) {
    const select = typed(id, HTMLSelectElement);
    for (const { name, counts } of status.steps) {
      const isOffered = [...select.options].some((option) => option.value === name);
      if (counts && !isOffered) select.add(new Option(name, name));
    }
  }
}

/** @type {(listed: number, all: number) => string} */
const listNote = (listed, all) =>
  !listed ? "None" : all > listed ? `The oldest ${listed} of ${number(all)}` : "Oldest first";

/** @param {api.Status} status */
async function readLists(status) {
  const hasClosed = groups.some(({ deadline }) => deadline && Date.parse(deadline) <= Date.parse(status.now));
  if (refreshesToGroups-- <= 0 || hasClosed) {
    refreshesToGroups = (filter.has("key") ? SEARCH_EVERY : GROUPS_EVERY) - 1;
    groups = await api.groups(filter);
  }
  // Each comes with its whole message, which may be large.
  if (status.dead_letters !== lettersRead) {
    lettersRead = status.dead_letters;
    letters = await api.letters();
  }
}

async function refresh() {
  const status = await api.status();
  record(status);
  await readLists(status);
  [byId("login").hidden, byId("console").hidden] = [true, false];
  if (status.store?.failing) showHealth("Commits fail", "alarm");
  else if (status.store?.full) showHealth("The store is past its limit", "alarm");
  else showHealth("Running", "good");
  byId("console").classList.remove("stale");
  byId("clock").textContent = status.now.replace("T", " ").replace(/\.\d+Z/, " UTC");
  showTiles(status);
  showFlow(status);
  showPartitions(status);
  offerSteps(status);
  showGroups(groups, status.now, { act, fail });
  showLetters(letters, status.now, { act, fail });
  const steps = status.steps.filter(({ name }) => (filter.get("step") ?? name) === name);
  const open = filter.has("key") ? 0 : sum(steps.map((step) => step.open_groups));
  byId("groups-note").textContent = listNote(groups.length, open);
  byId("letters-note").textContent = listNote(letters.length, status.dead_letters);
  byId("letters-actions").hidden = !letters.length;
}

/** @param {unknown} error */
function showFailure(error) {
  forgetLists();
  if (error instanceof api.Unauthorized) {
    [byId("login").hidden, byId("console").hidden] = [false, true];
    if (api.hasToken()) byId("login-hint").textContent = "That token is wrong.";
    return showHealth("Locked", "");
  }
  byId("console").classList.add("stale");
  showHealth(error instanceof TypeError ? "No answer" : causeOf(error), "alarm");
}

/** @type {(id: string, submit: () => void) => void} */
function onSubmit(id, submit) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
}

function search() {
  const step = typed("search-step", HTMLSelectElement).value;
  const key = typed("search-key", HTMLInputElement).value;
  filter = new URLSearchParams({ limit: GROUPS_LISTED, ...(step && { step }), ...(key && { key }) });
  refreshNow();
}

const forgetting = typed("forget", HTMLDialogElement);
onSubmit("login", () => {
  api.keepToken(typed("token", HTMLInputElement).value);
  refreshNow();
});
onSubmit("search", search);
onSubmit("forget-form", () => {
  const step = typed("forget-step", HTMLSelectElement).value;
  forgetting.close();
  act({ action: "forget", step, key: typed("forget-key", HTMLInputElement).value });
});
byId("search-step").onchange = search;
byId("forget-open").onclick = () => forgetting.showModal();
byId("forget-cancel").onclick = () => forgetting.close();
byId("replay-all").onclick = () =>
  act({ action: "replay_dead_letters", from: 0, to: Number.MAX_SAFE_INTEGER }, "Replay every dead letter?");
byId("discard-listed").onclick = () => {
  // Only what the operator has seen, whatever comes in meanwhile. A gap in the ids may hold others.
  const action = /** @type {const} */ ("discard_dead_letters");
  const runs = /** @type {{ action: typeof action, from: number, to: number }[]} */ ([]);
  for (const { id } of letters) {
    const last = runs.at(-1);
    if (last && last.to + 1 === id) last.to = id;
    else runs.push({ action, from: id, to: id });
  }
  const question = `Delete ${counted(letters.length, "dead letter")}? This cannot be undone.`;
  actInTurn(action, runs, question);
};

for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(wake, REFRESH);
  });
}

// @ts-check
// Keeps the page up to date, and says how the service is.

import { actions } from "./actions.js";
import * as api from "./api.js";
import { byId, counted, make, sentence, typed } from "./dom.js";
import { showFlow, showPartitions } from "./flow.js";
import { refreshGroups } from "./groups.js";
import { refreshLetters } from "./letters.js";
import { record, showTiles } from "./tiles.js";

const REFRESH = 1000;
/** A service that takes longer over its status has hung, as far as an operator can tell. */
const ANSWER_WITHIN = 3000;

let wake = () => {};

/** @type {(words: string, className: string, details?: string[]) => void} */
function showHealth(words, className, details = []) {
  const [pill, problems] = [byId("health"), byId("problems")];
  // A screen reader would announce the same text again, and a selection in it would be lost.
  if (pill.textContent !== words) pill.textContent = words;
  pill.className = `pill ${className}`;
  if (problems.textContent !== details.join("")) problems.replaceChildren(...details.map((it) => make("p", "", it)));
}

/** @param {string} cause */
const headline = (cause) => sentence(cause.replace(/^it is /i, ""));

/** What is wrong, worst first. @param {api.Status} status */
function problemsOf({ problem, input, store, listeners, partitions, left_out }) {
  /** @type {[words: string, detail?: string][]} */
  const problems = [];
  if (problem) problems.push(input?.failure ? [headline(problem), input.failure] : [headline(problem)]);
  if (store?.failing) problems.push(["Commits fail"]);
  if (store?.full) problems.push(["The store is past its limit"]);
  for (const { name, failure, away, backlog } of listeners) {
    const output = name.replace(/^output\./, "");
    if (failure) problems.push([`${output} is failing`, failure]);
    else if (away && backlog) problems.push([`${output} is away`]);
  }
  if (left_out) {
    problems.push(["A partition is away", `the figures and lists leave out ${counted(left_out.length, "partition")}`]);
  } else if (partitions.some((it) => it.problem || !it.owner)) problems.push(["A partition is held up"]);
  return problems;
}

async function refresh() {
  const overdue = setTimeout(() => showFailure(new api.NoAnswer()), ANSWER_WITHIN);
  const status = await api.status().finally(() => clearTimeout(overdue));
  record(status);
  [byId("login").hidden, byId("console").hidden] = [true, false];
  const problems = problemsOf(status);
  const details = problems.filter(([, detail], place) => detail || place > 0).map((it) => it.join(": "));
  showHealth(problems[0]?.[0] ?? "Running", problems.length ? "alarm" : "good", details);
  byId("console").classList.remove("stale");
  byId("clock").textContent = status.now.replace("T", " ").replace(/\.\d+Z/, " UTC");
  showTiles(status);
  showFlow(status);
  showPartitions(status);
  refreshGroups(status);
  refreshLetters(status);
}

/** @param {unknown} error */
function showFailure(error) {
  if (error instanceof api.Unauthorized) {
    [byId("login").hidden, byId("console").hidden] = [false, true];
    if (api.hasToken()) byId("login-hint").textContent = "That token is wrong.";
    return showHealth("Locked", "");
  }
  byId("console").classList.add("stale");
  if (error instanceof api.NoAnswer) return showHealth("No answer", "alarm");
  const cause = api.causeOf(error);
  if (/^it is \w+$/i.test(cause)) showHealth(headline(cause), "alarm");
  else showHealth("Not working", "alarm", [cause]);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  api.keepToken(typed("token", HTMLInputElement).value);
  wake();
};
actions.addEventListener("acted", () => wake());
document.addEventListener("visibilitychange", () => wake());

for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(wake, REFRESH);
  });
}

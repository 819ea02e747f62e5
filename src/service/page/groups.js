// @ts-check
// The table of open groups, with its search and its actions.

import { act, actions, fail } from "./actions.js";
import * as api from "./api.js";
import { button, byId, counted, make, number, patchRows, span, sum, text, typed } from "./dom.js";
import { List, onFilter, row, showDetail } from "./list.js";

const LISTED = 50;

/** @type {api.Status | undefined} */
let status;
/** What the table shows. `age` is in seconds. */
let search = { step: "", key: "", age: 0 };

/** The search as the API takes it. The time keeps groups that open from now on out of an action. */
function chosen() {
  const until = new Date(Date.parse(status?.now ?? "") - search.age * 1000).toISOString();
  return { ...(search.step && { step: search.step }), opened_until: until };
}

const list = new List(async () => {
  const { step, key, age } = search;
  const filter = { ...(step && { step }), ...(key && { key }), ...(age && chosen()) };
  return api.groups(new URLSearchParams({ ...filter, limit: `${LISTED}` }));
}, show);

/** @param {api.Group} group */
const keyOf = (group) => (group.key === null ? "(no key)" : text(group.key));

/** @param {api.Group} group */
const filling = ({ count, size }) => number(count) + (size === null ? "" : ` of ${number(size)}`);

/** @param {api.Group} group */
function awaits({ missing, size, count, deadline, window_end }) {
  if (window_end) return `the watermark, at ${window_end}`;
  if (missing) return missing.map(text).join(", ");
  if (size !== null) return `${number(Math.max(0, size - count))} more`;
  return deadline ? "its timer or a condition" : "a condition";
}

/** @param {api.Group} group */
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

/**
 * A row's buttons outlive its refreshes, so this takes the group as it is at the click.
 * @type {(action: "release" | "discard", id: string) => void}
 */
function actOnOne(action, id) {
  const group = list.rows.find((it) => it.id === id);
  if (!group) return;
  const [name, messages] = [`“${keyOf(group)}”`, counted(group.count, "message")];
  const question =
    action === "release" ? `Release ${name} now, with its ${messages}?` : `Delete ${name} and its ${messages}?`;
  act([{ action, group: id }], question);
}

/** @param {"release_groups" | "discard_groups"} action */
async function actOnAll(action) {
  const groups = chosen();
  const count = await api.countGroups(new URLSearchParams(groups));
  const where = search.step ? `in ${search.step}` : "in all steps";
  const what = `${counted(count.groups, "group")} ${where}, with ${counted(count.items, "message")}`;
  await act([{ action, ...groups }], `${action === "release_groups" ? "Release" : "Delete"} ${what}?`);
}

/** @type {(group: api.Group, now: string) => HTMLElement} */
function groupRow(group, now) {
  const { id, size, deadline } = group;
  const bar = make("progress", "");
  bar.setAttribute("value", `${size ? group.count / size : 0}`);
  return row(id, [
    make("td", "key", button(keyOf(group), "link", () => api.group(id).then(showGroup, fail))),
    make("td", "", group.step),
    make("td", "", ...(size ? [bar] : []), filling(group)),
    make("td", "awaits", awaits(group)),
    make("td", "age", span(group.first_arrival, now)),
    make("td", "closes", deadline ? `in ${span(now, deadline)}`.replace("in 0s", "now") : "–"),
    make(
      "td",
      "actions",
      button("Release", "", () => actOnOne("release", id)),
      button("Discard", "danger", () => actOnOne("discard", id)),
    ),
  ]);
}

/** @param {api.Status} status */
function note({ steps }) {
  const listed = list.rows.length;
  if (!listed) return search.key || search.age ? "None found" : "None";
  if (listed < LISTED) return "Oldest first";
  if (search.key || search.age) return `The oldest ${listed}`;
  const open = sum(steps.filter(({ name }) => name === (search.step || name)).map((step) => step.open_groups));
  return open > listed ? `The oldest ${listed} of ${number(open)}` : "Oldest first";
}

function show() {
  if (!status) return;
  const { now } = status;
  patchRows(byId("groups"), list.rows.map((group) => groupRow(group, now)));
  byId("groups-note").textContent = list.failure || note(status);
  byId("groups-actions").hidden = !list.rows.length || !!search.key;
}

/** @param {api.Status} latest */
export function refreshGroups(latest) {
  status = latest;
  for (const id of ["search-step", "forget-step"]) {
    const select = typed(id, HTMLSelectElement);
    for (const { name, counts } of latest.steps) {
      const isOffered = [...select.options].some((option) => option.value === name);
      if (counts && name !== api.INPUT_MARKS && !isOffered) select.add(new Option(name, name));
    }
  }
  list.refresh();
}

onFilter("search", () => {
  search = {
    step: typed("search-step", HTMLSelectElement).value,
    key: typed("search-key", HTMLInputElement).value,
    age: Number(typed("search-age", HTMLSelectElement).value),
  };
  list.readNow();
});
actions.addEventListener("acted", () => list.readNow());
byId("release-groups").onclick = () => actOnAll("release_groups").catch(fail);
byId("discard-groups").onclick = () => actOnAll("discard_groups").catch(fail);

const forgetting = typed("forget", HTMLDialogElement);
byId("forget-open").onclick = () => forgetting.showModal();
byId("forget-cancel").onclick = () => forgetting.close();
byId("forget-form").onsubmit = (event) => {
  event.preventDefault();
  forgetting.close();
  const step = typed("forget-step", HTMLSelectElement).value;
  act([{ action: "forget", step, key: typed("forget-key", HTMLInputElement).value }]);
};

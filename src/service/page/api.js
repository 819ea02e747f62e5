// @ts-check
// The service's JSON API.

/**
 * @typedef {{ name: string, to: string[], count: number | null }} Outlet
 * @typedef {{ accepted: number, refused: Record<string, number>, released: Record<string, number> }} Counts
 * @typedef {{ name: string, type: string | null, open_groups: number, sleeping_groups: number,
 *   open_items: number, oldest_arrival: string | null, queued: number, remembered_ids: number,
 *   counts: Counts | null, outlets: Outlet[] }} Step
 * @typedef {{ step: string, name: string, backlog: number, away: boolean }} Listener
 * @typedef {{ bytes: number, full: boolean, failing: boolean, commits: number, commit_seconds: number }} Store
 * @typedef {{ number: number, owner: string | null, lag: number | null, problem: string | null }} Partition
 * @typedef {{ now: string, steps: Step[], listeners: Listener[], dead_letters: number,
 *   store: Store | null, partitions: Partition[] }} Status
 * @typedef {{ id: string, step: string, key: unknown, count: number, size: number | null,
 *   first_arrival: string, last_arrival: string, deadline: string | null, missing?: unknown[],
 *   body?: unknown }} Group
 * @typedef {{ id: number, origin: string, step: string | null, listener: string | null, code: string,
 *   message: string, attempts: number, at: string, item: unknown }} Letter
 * @typedef {{ action: "release" | "discard", group: string }
 *   | { action: "forget", step: string, key: string }
 *   | { action: "replay_dead_letters" | "discard_dead_letters", from: number, to: number }} Action
 */

const TOKEN = "gatherer-token";
const READ_WITHIN = 30_000;

export class Unauthorized extends Error {}

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/**
 * Keeps the digits of a number that a float would round, such as a long id.
 * @param {string} _name
 * @param {unknown} value
 * @param {{ source?: string }} [written]
 */
function exactly(_name, value, written) {
  const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
  const isAltered = typeof value === "number" && written?.source && written.source !== `${value}`;
  return isAltered && rawJSON ? rawJSON(written.source ?? "") : value;
}

/**
 * @param {string} path
 * @param {Action} [action]
 */
async function call(path, action) {
  const headers = new Headers({ "content-type": "application/json" });
  if (hasToken()) headers.set("authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const request = action
    ? { method: "POST", body: JSON.stringify(action) }
    : { signal: AbortSignal.timeout(READ_WITHIN) };
  const response = await fetch(`api/${path}`, { headers, ...request });
  if (response.status === 401) throw new Unauthorized("The token is missing or wrong");
  if (!response.ok) throw new Error((await response.json()).error);
  return response.text();
}

/** @returns {Promise<Status>} */
export const status = async () => JSON.parse(await call("status"));

/** @type {(filter: URLSearchParams) => Promise<Group[]>} */
export const groups = async (filter) => JSON.parse(await call(`groups?${filter}`), exactly);

/** @type {(id: string) => Promise<Group>} */
export const group = async (id) => JSON.parse(await call(`groups/${id}`), exactly);

/** @returns {Promise<Letter[]>} */
export const letters = async () => JSON.parse(await call("dead-letters"), exactly);

/** @type {(action: Action) => Promise<{ affected: number }>} */
export const act = async (action) => JSON.parse(await call("actions", action));

// @ts-check
// The service's JSON API.

import { sentence } from "./dom.js";

/**
 * @typedef {{ name: string, to: string[], count: number | null }} Outlet
 * @typedef {{ path: string, nearest: string | null }} AbsentPath
 * @typedef {{ accepted: number, refused: Record<string, number>, released: Record<string, number> }} Counts
 * @typedef {{ name: string, type: string | null, open_groups: number, sleeping_groups: number,
 *   open_items: number, oldest_arrival: string | null, queued: number, remembered_ids: number,
 *   watermark?: string, counts: Counts | null, outlets: Outlet[], absent_paths: AbsentPath[] }} Step
 * @typedef {{ step: string, name: string, backlog: number, away: boolean, failure: string | null }} Listener
 * @typedef {{ bytes: number, full: boolean, failing: boolean, commits: number, commit_seconds: number }} Store
 * @typedef {{ number: number, owner: string | null, lag: number | null, problem: string | null }} Partition
 * @typedef {{ connected: boolean, failure: string | null, lag: Record<string, number> }} Input
 * @typedef {{ problem: string | null, input?: Input, now: string, steps: Step[], listeners: Listener[], dead_letters: number,
 *   store: Store | null, partitions: Partition[], left_out?: number[] }} Status
 * @typedef {{ id: string, step: string, key: unknown, count: number, size: number | null,
 *   first_arrival: string, last_arrival: string, deadline: string | null, missing?: unknown[],
 *   window_end?: string, body?: unknown }} Group
 * @typedef {{ id: number, origin: string, step: string | null, listener: string | null, code: string,
 *   message: string, attempts: number, at: string, item: unknown }} Letter
 * @typedef {{ action: "release" | "discard", group: string }
 *   | { action: "release_groups" | "discard_groups", step?: string, opened_until: string }
 *   | { action: "forget", step: string, key: string }
 *   | { action: "replay_dead_letters" | "discard_dead_letters", from: number, to: number }} Action
 */

const TOKEN = "gatherer-token";
const READ_WITHIN = 30_000;
/** The name under which a flow remembers its input's messages. It is not a step of the flow. */
export const INPUT_MARKS = "(input)";

/** An error whose message is written for the operator. */
export class Failure extends Error {}
export class Unauthorized extends Failure {}
export class NoAnswer extends Failure {}

/** @param {unknown} error */
export function causeOf(error) {
  if (error instanceof Failure) return sentence(error.message);
  console.error(error);
  return "The console cannot read the service's answer. Reload the page";
}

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
  const unknown = action ? ", so the action may or may not have happened" : "";
  const noAnswer = () => Promise.reject(new NoAnswer(`The service does not answer${unknown}`));
  const response = await fetch(`api/${path}`, { headers, ...request }).catch(noAnswer);
  if (response.status === 401) throw new Unauthorized("The token is missing or wrong");
  if (response.ok) return response.text().catch(noAnswer);
  // A proxy's error page is not JSON.
  const refusal = await response.json().catch(() => null);
  if (typeof refusal?.error === "string") throw new Failure(refusal.error);
  throw new Failure(`The service, or a proxy before it, answered ${response.status}${unknown}`);
}

/** @returns {Promise<Status>} */
export const status = async () => JSON.parse(await call("status"));

/** The page itself says which partitions are left out. @type {(filter: URLSearchParams) => Promise<Group[]>} */
export const groups = async (filter) => JSON.parse(await call(`groups?${filter}&partial=true`), exactly);

/** @type {(filter: URLSearchParams) => Promise<{ groups: number, items: number }>} */
export const countGroups = async (filter) => JSON.parse(await call(`groups/count?${filter}`));

/** @type {(id: string) => Promise<Group>} */
export const group = async (id) => JSON.parse(await call(`groups/${id}`), exactly);

/** @type {(filter: URLSearchParams) => Promise<Letter[]>} */
export const letters = async (filter) => JSON.parse(await call(`dead-letters?${filter}`), exactly);

/** @type {(action: Action) => Promise<{ affected: number }>} */
export const act = async (action) => JSON.parse(await call("actions", action));

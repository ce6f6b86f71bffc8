// Reads for one view. It remembers each result, so that filtering and sorting ask nothing twice.

import { call } from "./api.js";

const RECALLS = "v1/recalls";
const WAIT_MS = 10000; // how long the worker may wait to catch up
const DEADLINE_SECONDS = 45; // longer than the worker waits for anything

export class Reader {
  readAt = Date.now(); // nothing that it returns is older
  #results = new Map();
  #closing = new AbortController();

  get requestCount() {
    return this.#results.size;
  }

  /** Returns what a route gives. Empty parameters are left out. */
  async get(route, query = {}) {
    const result = await this.#once(
      `v1/${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`,
    );
    if (result.age_seconds)
      this.readAt = Math.min(this.readAt, Date.now() - result.age_seconds * 1000);
    return result;
  }

  /** Returns the result of a request. */
  async ask(request) {
    const body = JSON.stringify({ timeout_ms: WAIT_MS, ...request });
    const result = await this.#once(RECALLS, body);
    // A listing that is not ready gives its cursor back, and must be asked again.
    if (request.cursor && result.cursor === request.cursor) this.#results.delete(RECALLS + body);
    return result;
  }

  /** Abandons the calls under way, since a browser has only six connections for all its tabs. */
  close() {
    this.#closing.abort();
  }

  #once(path, body = undefined) {
    const key = path + (body ?? "");
    if (!this.#results.has(key))
      this.#results.set(
        key,
        call(path, { body, signal: this.#closing.signal, seconds: DEADLINE_SECONDS }),
      );
    return this.#results.get(key);
  }
}

// Keeps asking the worker whether it, Kafka and Redis are up.

import { call } from "../data/api.js";
import { pause } from "./waiting.js";

const POLL_MS = 2000;
const DEADLINE_SECONDS = 6; // the worker itself waits four for Kafka and Redis

/** A sentence that says which part is down, or null. */
export let outage = null;

/** Keeps `outage` up to date, and calls `onAnswer` after each try. */
export async function watchHealth(onAnswer) {
  for (;;) {
    outage = await call("readyz", { seconds: DEADLINE_SECONDS }).then(
      () => null,
      (error) => error.message,
    );
    onAnswer();
    await pause(POLL_MS);
  }
}

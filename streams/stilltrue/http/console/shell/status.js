// Says how old the content is, whether it is loading, and what is wrong.

import { h } from "../drawing/dom.js";
import { duration } from "../drawing/format.js";
import { redraw } from "../drawing/redraw.js";
import { failure, warning } from "../drawing/widgets.js";
import { outage } from "./health.js";

const GRACE_MS = 4000; // before a read that is due counts as late

/** Draws a view's alerts, and the line that says when it was read. */
export function drawStatus(view, refresh) {
  const { error, readAt, follows, isLoading, isDrawn, pollMs } = view;
  const isOverdue = follows && Date.now() - readAt > 2 * pollMs + GRACE_MS;
  const isLate = Boolean(readAt && (error || isOverdue));
  const cause = outage ?? (error?.isTransient && error.message);
  redraw(
    "#alerts",
    cause && failure(cause, " The console keeps trying."),
    error && !error.isTransient && failure(error.message),
    isLate && warning("This is late, and may no longer be true."),
  );
  redraw("#freshness", freshness(view, isLate, refresh));
  const content = document.querySelector("#content");
  content.classList.toggle("stale", isLate || !isDrawn);
  content.ariaBusy = Boolean(isLoading && !readAt);
}

function freshness({ error, readAt, follows, isLoading }, isLate, refresh) {
  const isWaiting = isLoading || error?.isTransient;
  if (!readAt) return isWaiting && h("span", { class: "loading", role: "status" }, "Loading…");
  const age = `Read ${duration((Date.now() - readAt) / 1000)} ago`;
  if (follows) return h("span", { class: isLate ? "late" : "following" }, age);
  return [
    h("span", { class: isWaiting && "loading" }, age),
    h("button", { class: "link", onclick: refresh }, "Refresh"),
  ];
}

// Loads a page's content, and tries again through an outage.
//
// A page that follows changes is polled. A stream of notices would miss most changes, and would
// hold one of the browser's six connections for each tab.

import { Reader } from "../data/reader.js";
import { redraw } from "../drawing/redraw.js";
import { here } from "./router.js";
import { drawStatus } from "./status.js";
import { pause } from "./waiting.js";

const POLL_MS = 2000;
const POLL_MS_PER_REQUEST = 400; // so that a long list is read less often
const PREVIEW_MS = 200; // a load that is quicker shows no part early

let reader = new Reader();
let view = {}; // the one on the screen; any other stops loading

/**
 * Shows what `load` returns, and resolves after its first try. `load` gets `ask` and `get`, and
 * `preview`, to name a function that draws what it has so far. An adjusted view is drawn from what
 * the last one had read.
 */
export function show(load, { follows, isSamePage, isAdjusted, previews, onUnauthorized } = {}) {
  if (!isAdjusted || view.error) renewReader();
  if (!isSamePage) redraw("#content");
  view = {
    load,
    follows,
    previews,
    onUnauthorized,
    tenant: here().query.tenant,
    isLoading: true,
    pollMs: POLL_MS,
  };
  updateStatus();
  return keepLoading(view);
}

function renewReader() {
  reader.close();
  reader = new Reader();
}

async function keepLoading(own) {
  await attempt(own);
  if (own.error ? own.error.isTransient : own.follows)
    pause(own.error ? POLL_MS : own.pollMs).then(() => reload(own));
}

function reload(own) {
  if (own !== view || own.isLoading) return;
  renewReader();
  own.isLoading = true;
  updateStatus();
  keepLoading(own);
}

async function attempt(own) {
  const source = reader;
  const unlessLeft = (result) => {
    if (own !== view || source !== reader) throw new Error("The view was left.");
    return result;
  };
  let part;
  const previewing =
    own.previews &&
    !own.readAt &&
    setInterval(() => part && own === view && draw(own, part()), PREVIEW_MS);
  const tools = {
    ask: (request) => source.ask({ tenant: own.tenant, ...request }).then(unlessLeft),
    get: (route, query) => source.get(route, query).then(unlessLeft),
    preview: (drawPart) => (part = drawPart),
  };
  try {
    const content = unlessLeft(await own.load(tools));
    draw(own, content);
    Object.assign(own, {
      error: null,
      readAt: content && source.readAt,
      pollMs: POLL_MS + POLL_MS_PER_REQUEST * source.requestCount,
    });
  } catch (error) {
    if (own !== view) return;
    if (error.code === "unauthorized" && own.onUnauthorized) return own.onUnauthorized(error);
    own.error = error;
    if (!error.isTransient) own.readAt = null;
    if (!own.readAt) redraw("#content");
  } finally {
    clearInterval(previewing);
  }
  own.isLoading = false;
  updateStatus();
}

function draw(own, content) {
  redraw("#content", content);
  own.isDrawn = true;
  updateStatus();
}

export const updateStatus = () => drawStatus(view, () => reload(view));

setInterval(updateStatus, 1000);

// Signs in, and shows the page that the address names.

import { token } from "./data/api.js";
import { field, form, input } from "./drawing/forms.js";
import { redraw } from "./drawing/redraw.js";
import { name, soft } from "./drawing/widgets.js";
import { connection } from "./pages/connection.js";
import { home } from "./pages/home.js";
import { ledger } from "./pages/ledger.js";
import { letters } from "./pages/letters.js";
import { overview } from "./pages/overview.js";
import { queue } from "./pages/queue.js";
import { recall } from "./pages/recall.js";
import { source } from "./pages/source.js";
import { tenants } from "./pages/tenants.js";
import { timeline } from "./pages/timeline.js";
import { drawCaller, drawHeading, drawNavigation } from "./shell/frame.js";
import { watchHealth } from "./shell/health.js";
import { here, onAddress, savedScroll } from "./shell/router.js";
import { loadForTenant } from "./shell/tenant.js";
import { show, updateStatus } from "./shell/view.js";

// A page has a `title`, a sentence `about` it and `load`, which returns its content. It may have
// `controls`, be `offered` only to some callers, and be one that `follows` changes. One that is
// `ofTenant` needs a tenant in the address, and if it `isList`, a tenant that holds something.
// One that `isUnlisted` has no link in the navigation.
const PAGES = {
  overview,
  tenants,
  letters,
  home,
  timeline,
  recall,
  connection,
  queue,
  ledger,
  source,
};

const TOKEN = "\\s*[!-~]+\\s*"; // anything else cannot go in a header

let caller; // what the token may access; undefined until the worker has said
let shown; // the page, the tenant and the filter that are on the screen

/** Asks the worker who the caller is. The view waits for a worker that cannot say yet. */
function signIn() {
  drawHeading("Connecting");
  const load = async ({ get }) => {
    caller = await get("caller");
    drawCaller(caller);
    route();
  };
  show(load, { onUnauthorized: askForToken });
}

function askForToken(error) {
  const wasRefused = token.get() !== null;
  caller = shown = undefined;
  token.set(null);
  const submit = (values) => {
    token.set(values.token.trim());
    signIn();
  };
  const control = input("token", "", { type: "password", required: true, pattern: TOKEN });
  for (const part of ["nav", "#caller", "#controls"]) redraw(part);
  drawHeading("This worker needs a token", null, form("Open", submit, field("Token", control)));
  show(async () => {
    if (wasRefused) throw error;
  });
  control.focus();
}

/** Returns the `[key, page]` pairs that the caller may open, and the key that the address means. */
function choose(requested, tenant) {
  const isOffered = (page) => (tenant || !page.ofTenant) && (page.offered?.(caller) ?? true);
  const offered = Object.entries(PAGES).filter(([, page]) => isOffered(page));
  if (offered.some(([key]) => key === requested)) return [offered, requested];
  if (tenant) return [offered, "home"];
  return [offered, requested ? "tenants" : offered[0][0]];
}

/** Shows the page that the address names. `isAdjusted` means other rows of the same data. */
async function route(isAdjusted = false) {
  if (!caller) return;
  const { page: requested, query } = here();
  const { tenant, filter } = query;
  const [offered, key] = choose(requested, tenant);
  const page = PAGES[key];
  const context = { tenant, query, caller };
  const before = shown;
  const now = (shown = { page, tenant, filter });
  const isSamePage = before?.page === page && before.tenant === tenant;

  if (!isSamePage) redraw("#controls");
  const title = [page.title, page.ofTenant && soft(" · ", name(tenant))];
  drawHeading(title, page.about, page.controls?.(context));
  drawNavigation(offered, key, tenant);
  if (!isAdjusted) document.querySelector("#controls form")?.reset(); // to the address's values
  const hasLostFocus = before && !isSamePage && !document.activeElement.closest("nav");
  if (hasLostFocus) document.querySelector("h1").focus();

  const load = page.ofTenant ? (tools) => loadForTenant(page, tools) : page.load;
  const previews = !isAdjusted || before.filter !== filter; // else a part would replace more rows
  const options = { isSamePage, isAdjusted, previews, follows: page.follows };
  const top = isAdjusted ? null : savedScroll();
  if (top === 0) scrollTo(0, 0);
  await show((tools) => load({ ...context, ...tools }), {
    ...options,
    onUnauthorized: askForToken,
  });
  if (top && shown === now) scrollTo(0, top);
}

onAddress(route);
watchHealth(updateStatus);
signIn();

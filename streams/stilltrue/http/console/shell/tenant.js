// Loads a tenant's page, but first makes sure that there is such a tenant.

import { gather } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { failure, name, warning } from "../drawing/widgets.js";
import { link } from "./router.js";

/** Returns the page's content. For an unknown tenant, an empty list would mislead. */
export async function loadForTenant(page, context) {
  const { tenant, caller, ask } = context;
  const held = await gather(ask, { op: "tenants", tenant: "*", among: [tenant] }, "tenants", 0);
  if (held.length) return page.load(context);

  const search = (label, filter) =>
    h("a", { href: link("tenants", { tenant: "", filter }) }, label);
  if (caller.tenants && (await isForbidden(ask))) {
    return failure(
      "This token is not for the tenant “",
      name(tenant),
      "”. ",
      search("Choose one of its tenants."),
    );
  }
  const hint =
    tenant === tenant.trim()
      ? "Its name may be mistyped, or it was erased."
      : "Its name starts or ends with a space.";
  return [
    warning(
      "Nothing is held for the tenant “",
      name(tenant),
      "”. ",
      hint,
      " ",
      search("Search the tenants.", tenant.trim()),
    ),
    !page.isList && (await page.load(context)),
  ];
}

/** Asks the worker, since it alone knows which spellings of a name are the same. */
const isForbidden = (ask) =>
  ask({ op: "check", connection_ids: [] }).then(
    () => false,
    (error) => error.code === "forbidden",
  );

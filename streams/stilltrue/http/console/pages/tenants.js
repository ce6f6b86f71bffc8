// The Tenants page: a searchable list, and the only place where a tenant is chosen.

import { search } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { text } from "../drawing/format.js";
import { card, empty, name } from "../drawing/widgets.js";
import { filterForm, rowsIn } from "../parts/rows.js";
import { adjust, go, link } from "../shell/router.js";

const TENANTS = {
  request: { op: "tenants", tenant: "*" },
  key: "tenants",
  textsOf: (tenant) => [tenant],
  takesPrefix: true,
};

let listed = {}; // the last `filter` that was searched for, and what it `found`
let opening = null; // the filter on which Enter was pressed before its search had ended

export const tenants = {
  title: "Tenants",
  about: "The users, agents or customers that something is held for.",
  controls: ({ query }) => filterForm("Name", query, "Any part of a name", open),
  async load({ ask, query, preview }) {
    const { filter = "" } = query;
    const rows = rowsIn(query);
    const draw = (found) =>
      card(
        null,
        rows.draw(found, (shown) => h("ul", { class: "names" }, shown.map(item))),
      );
    const found = await search(ask, TENANTS, filter, rows.wanted, (some) =>
      preview(() => some.length > 0 && draw(some)),
    );
    listed = { filter, found };
    if (opening === filter) open({ filter });
    if (found.length) return draw(found);
    return filter.trim()
      ? empty("No tenant's name has “", name(filter.trim()), "” in it.")
      : empty("Nothing is stored yet.");
  },
};

const item = (tenant) =>
  h(
    "li",
    { "data-key": text(tenant) },
    h("a", { href: link("home", { tenant: text(tenant) }) }, name(tenant)),
  );

/** Opens the only tenant that was found, or else the one with the name that was typed. */
function open({ filter }) {
  opening = listed.filter === filter ? null : filter;
  if (opening !== null) return adjust({ filter });
  const isOnly = listed.found.length === 1;
  if (isOnly || filter.trim())
    go("home", { tenant: isOnly ? text(listed.found[0]) : filter.trim() });
}

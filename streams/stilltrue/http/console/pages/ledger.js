// The Ledger page: a tenant's savings and costs, in all and for each receiving use.

import { LARGEST_PAGE, pages } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { counted, number } from "../drawing/format.js";
import { card, empty, prose, soft, table, tile } from "../drawing/widgets.js";
import { rowsIn } from "../parts/rows.js";
import { adjust } from "../shell/router.js";

const COLUMNS = {
  net: "Net",
  effort_saved: "Effort saved",
  effort_spent: "Effort spent",
  connections: "Connections",
  reuses: "Reuses",
  reassessments: "Reassessments",
  episodes: "Episodes",
};

export const ledger = {
  title: "Ledger",
  about: "Whether remembering pays: what reuse saved, against what reassessment cost.",
  ofTenant: true,
  isList: true,
  async load({ ask, query, preview }) {
    const total = {};
    const uses = new Map();
    for await (const page of pages(ask, { op: "stats", limit: LARGEST_PAGE })) {
      add(total, page.total);
      for (const { receiving_use, ...figures } of page.uses) {
        const key = JSON.stringify(receiving_use);
        uses.set(key, add(uses.get(key) ?? { receiving_use }, figures));
      }
      // No part of the sum is shown, since it could be a gain where the whole is a loss.
      preview(() => empty(`Adding up: ${number(total.connections + total.episodes)} so far…`));
    }
    if (!uses.size) return empty("This tenant has no connections or episodes yet.");
    return [totals(withNet(total)), byUse([...uses.values()].map(withNet), query)];
  },
};

function add(sums, figures) {
  for (const [name, value] of Object.entries(figures)) sums[name] = (sums[name] ?? 0) + value;
  return sums;
}

/** Adds `net`. It rounds to the digits that are shown, so that equal sums give exactly 0. */
function withNet(figures) {
  const [saved, spent] = [figures.effort_saved, figures.effort_spent].map((effort) =>
    Number(effort.toPrecision(10)),
  );
  return Object.assign(figures, { net: saved - spent });
}

const net = (figures) => h("span", { class: figures.net < 0 && "loss" }, number(figures.net));

const totals = (total) =>
  h(
    "div",
    { class: "tiles" },
    tile(
      total.net < 0 ? "Net loss" : "Net gain",
      net(total),
      soft(`${number(total.effort_saved)} saved, against ${number(total.effort_spent)} spent`),
    ),
    tile("Reuses", number(total.reuses), soft(`of ${counted(total.connections, "connection")}`)),
    tile(
      "Reassessments",
      number(total.reassessments),
      soft(`${number(total.needless_reopenings)} changed nothing`),
    ),
    tile(
      "Matches",
      number(total.matches),
      soft(
        `${number(total.useful)} useful, ${number(total.false_matches)} false, ${number(total.missed)} missed`,
      ),
    ),
  );

/** Draws the uses in the chosen order, which at first is the greatest loss first. */
function byUse(uses, query) {
  const sort = Object.hasOwn(COLUMNS, query.sort) ? query.sort : "net";
  const order = query.order === "descending" ? "descending" : "ascending";
  const heading = ([column, label]) => {
    const onclick = () =>
      adjust({
        sort: column,
        order: column === sort && order === "descending" ? "ascending" : "descending",
      });
    return h(
      "th",
      { "aria-sort": column === sort && order },
      h("button", { class: "link", onclick }, label),
    );
  };
  const line = (figures) => [
    figures.receiving_use === null ? soft("none given") : prose(figures.receiving_use),
    ...Object.keys(COLUMNS).map((column) =>
      column === "net" ? net(figures) : number(figures[column]),
    ),
  ];
  uses.sort((a, b) => (order === "ascending" ? 1 : -1) * (a[sort] - b[sort]));
  const draw = (shown) =>
    table(["Receiving use", ...Object.entries(COLUMNS).map(heading)], shown.map(line), "figures");
  return card("By use", rowsIn(query).draw(uses, draw));
}

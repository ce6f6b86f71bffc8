// The Connection page: a connection's status, what broke, and the graph of its premises.

import { loadUpstream, premisesOf } from "../data/upstream.js";
import { h } from "../drawing/dom.js";
import { words } from "../drawing/format.js";
import { field, form, input } from "../drawing/forms.js";
import { badge, card, empty, name, note, prose, row, soft, table } from "../drawing/widgets.js";
import { dependants } from "../parts/answers.js";
import { drawGraph } from "../parts/graph.js";
import { linkTo } from "../parts/links.js";
import { describePremise, premiseLink } from "../parts/premises.js";
import { dateOf } from "../parts/records.js";
import { rowsIn } from "../parts/rows.js";
import { go, link } from "../shell/router.js";

export const connection = {
  title: "Connection",
  about: "A conclusion and what it rests on. The red path is why it needs another look.",
  ofTenant: true,
  controls: ({ query }) =>
    form(
      "Show",
      (values) => go("connection", values),
      field("Id", input("id", query.id, { required: true, placeholder: "c1" })),
    ),
  async load(context) {
    const { ask, query } = context;
    const searchHome = (label) => h("a", { href: link("home", { filter: query.id }) }, label);
    if (!query.id)
      return empty("Type an id, or ", searchHome("choose from this tenant's answers"), ".");
    const upstream = await loadUpstream(ask, query.id);
    const { root, isWhole } = upstream;
    if (root.status === "unknown")
      return empty(
        "No connection has the id “",
        name(query.id),
        "”. ",
        searchHome("Search for it."),
      );
    return [
      summary(root),
      whatBroke(upstream, rowsIn(query, "causes", 10)),
      card(
        "Premises",
        drawGraph(upstream),
        !isWhole && note("The graph leaves some premises out. Open a connection to see its own."),
      ),
      !isWhole && card("Its own premises", rowsIn(query).draw(premisesOf(root), premisesTable)),
      await dependants(context, "connection", [query.id]),
    ];
  },
};

const summary = ({ id, status, connection: edition }) =>
  card(
    null,
    h(
      "div",
      { class: "summary" },
      row(badge(status), edition && soft(dateOf(edition)), linkTo("editions", id, "All editions")),
      edition?.receiving_use != null && prose(edition.receiving_use, "soft"),
      edition?.contribution != null && prose(edition.contribution, "large"),
    ),
  );

function whatBroke({ causes, isTraced }, rows) {
  const line = ({ premise, of }) => [
    premiseLink(premise),
    words(premise.reason),
    describePremise(premise),
    linkTo("connection", of),
  ];
  const draw = (shown) =>
    table(["Premise", "Reason", "Was → is", "Reassess first"], shown.map(line));
  const limit =
    !isTraced &&
    note("Too much lies upstream to follow it all. Open a reopened premise to go on from there.");
  return (
    (causes.length > 0 || limit) &&
    card("What broke", causes.length > 0 && rows.draw(causes, draw), limit)
  );
}

const premisesTable = (premises) =>
  table(
    ["Premise", "Kind", "Version", "State"],
    premises.map((premise) => [
      premiseLink(premise),
      premise.kind,
      describePremise(premise),
      badge(premise.state),
    ]),
  );

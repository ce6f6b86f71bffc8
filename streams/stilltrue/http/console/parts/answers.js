// Draws lists of connections.

import { gather } from "../data/paging.js";
import { premisesOf } from "../data/upstream.js";
import { number, text } from "../drawing/format.js";
import { badge, card, date, note, prose, row, soft, table } from "../drawing/widgets.js";
import { linkTo } from "./links.js";
import { describePremise, premiseLink } from "./premises.js";
import { rowsIn } from "./rows.js";

const PREMISES_IN_A_ROW = 3;

export const answersTable = (connections) =>
  table(["Connection", "Conclusion", "Concluded", "Status"], connections.map(line));

function line(checked) {
  const { receiving_use, contribution, updated_at, created_at } = checked.connection ?? {};
  const inDoubt = premisesOf(checked).filter((premise) => premise.state !== "holding");
  const unshown = inDoubt.length - PREMISES_IN_A_ROW;
  return [
    linkTo("connection", checked.id),
    [
      receiving_use != null && prose(receiving_use, "soft"),
      contribution != null && prose(contribution),
      checked.truncated && soft("Too large to list."),
    ],
    date(updated_at || created_at),
    [
      badge(checked.status),
      inDoubt
        .slice(0, PREMISES_IN_A_ROW)
        .map((premise) => row(premiseLink(premise), soft(describePremise(premise)))),
      unshown > 0 && soft(`and ${number(unshown)} more`),
    ],
  ];
}

/** Returns a card of the connections that have a premise on any of these ids of one kind. */
export async function dependants({ ask, query }, kind, ids, ...notes) {
  const rows = rowsIn(query, "answers", 20);
  const found = new Map();
  for (const id of ids) {
    for (const checked of await gather(ask, { op: "list", kind, id }, "connections", rows.wanted))
      found.set(text(checked.id), checked);
    if (found.size > rows.wanted) break;
  }
  return card(
    "Answers that rest on it",
    found.size ? rows.draw([...found.values()], answersTable) : note("None."),
    notes,
  );
}

// Draws what is said about a record wherever it appears.

import { factOf } from "../data/facts.js";
import { badge, date, soft } from "../drawing/widgets.js";
import { linkTo } from "./links.js";

/** Returns a link to a record's fact, with a mark if its writer did not name that fact. */
export function factLink(record, factKey) {
  const fact = factOf(record, factKey);
  if (fact === undefined) return null;
  return [
    linkTo("fact", fact),
    record.fact_chosen === true && badge("chosen", "A model chose this fact for the record."),
    record.fact_moved_at != null && soft("moved here ", date(record.fact_moved_at)),
  ];
}

export const dateOf = (record) => date(record.updated_at || record.created_at);

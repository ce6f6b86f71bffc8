// The Timeline page: the versions of a fact, a record or a connection, and what rests on them.

import { parse } from "../data/api.js";
import { gather } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { text } from "../drawing/format.js";
import { field, form, input, select } from "../drawing/forms.js";
import {
  badge,
  card,
  date,
  empty,
  name,
  note,
  prose,
  row,
  soft,
  tone,
} from "../drawing/widgets.js";
import { dependants } from "../parts/answers.js";
import { linkTo } from "../parts/links.js";
import { dateOf, factLink } from "../parts/records.js";
import { rowsIn } from "../parts/rows.js";
import { go, link } from "../shell/router.js";

const KINDS = { fact_id: "Fact", id: "Record", connection_id: "Connection" };
const RECORDS_FOLLOWED = 10; // of a fact, to the answers that rest on them; each takes a request

export const timeline = {
  title: "Timeline",
  about: "Every version, newest first.",
  ofTenant: true,
  controls: ({ query, caller }) =>
    form(
      "Show",
      (values) => go("timeline", values),
      field("Of a", select("of", Object.entries(KINDS), query.of)),
      field(
        "Named",
        input("name", query.name, {
          required: true,
          placeholder: Array.isArray(caller.fact_key) ? '["alice", "city"]' : "city",
        }),
      ),
    ),
  async load(context) {
    const { ask, query, caller, preview } = context;
    const of = Object.hasOwn(KINDS, query.of) ? query.of : "fact_id";
    const searchHome = (label) => h("a", { href: link("home", { filter: query.name }) }, label);
    if (!query.name)
      return empty("Type a name, or ", searchHome("choose from what this tenant holds"), ".");
    const target =
      of === "fact_id" && Array.isArray(caller.fact_key) ? partsIn(query.name) : query.name;
    const rows = rowsIn(query);
    const versions = await gather(ask, { op: "history", [of]: target }, "versions", rows.wanted);
    if (!versions.length)
      return empty(
        `No ${KINDS[of].toLowerCase()} is named exactly “`,
        name(query.name),
        "”. ",
        searchHome("Search for it."),
      );

    const kind = of === "connection_id" ? "connection" : "record";
    const list = (shown) =>
      h(
        "ol",
        { class: "timeline" },
        shown.map((entry) => version(entry, kind, caller.fact_key)),
      );
    const history = () => card(null, rows.draw(versions, list));
    preview(history);
    const ids = [...new Set(versions.map((entry) => text(entry.id)))];
    const limit =
      ids.length > RECORDS_FOLLOWED &&
      note(
        `Only the ${RECORDS_FOLLOWED} newest records are followed. Open an older one to see its own.`,
      );
    return [history(), await dependants(context, kind, ids.slice(0, RECORDS_FOLLOWED), limit)];
  },
};

/** Reads a fact value of several parts, given as a JSON list or with commas between. */
function partsIn(written) {
  try {
    return parse(written);
  } catch {
    return written.split(",").map((part) => part.trim());
  }
}

function version(entry, kind, factKey) {
  const body = entry.content ?? entry.contribution;
  const fact = kind === "record" && factLink(entry, factKey);
  const { standing, valid_from, retraction, metadata } = entry;
  return h(
    "li",
    { class: tone(standing) },
    row(
      h("b", {}, dateOf(entry)),
      badge(standing),
      linkTo(kind, entry.id),
      fact && [soft("of the fact"), fact],
    ),
    body == null ? soft("No text.") : prose(body),
    valid_from &&
      soft(standing === "scheduled" ? "Takes effect " : "In effect from ", date(valid_from)),
    retraction && [
      soft("Retracted ", date(retraction.at)),
      retraction.grounds != null && prose(retraction.grounds, "soft"),
    ],
    metadata && prose(metadata, "soft raw"),
  );
}

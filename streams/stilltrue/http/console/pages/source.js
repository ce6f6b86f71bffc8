// The Source page: the editions of a source, an authority or a model, and what rests on it.

import { gather } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { badge, card, code, date, empty, prose, row, soft, tone } from "../drawing/widgets.js";
import { dependants } from "../parts/answers.js";
import { rowsIn } from "../parts/rows.js";

export const source = {
  title: "Source",
  about: "Every edition that was announced, newest first.",
  ofTenant: true,
  isUnlisted: true,
  async load(context) {
    const { kind = "source", id } = context.query;
    const rows = rowsIn(context.query);
    const editions = await gather(
      context.ask,
      { op: "editions", kind, id },
      "editions",
      rows.wanted,
    );
    return [
      editions.length
        ? card(
            null,
            h("p", { class: "subject" }, soft(kind), " ", code(id)),
            rows.draw(editions, (shown) => h("ol", { class: "timeline" }, shown.map(edition))),
          )
        : empty(`No edition of the ${kind} `, code(id), " was announced."),
      await dependants(context, kind, [id]),
    ];
  },
};

const edition = ({ version, changed_at, standing, summary, parts }) =>
  h(
    "li",
    { class: tone(standing) },
    row(h("b", {}, date(changed_at)), badge(standing), version != null && code(version)),
    summary != null && prose(summary),
    parts && prose(`Parts: ${Object.keys(parts).join(", ")}`, "soft"),
  );

// The Reopened page: the connections that have one status, read again every few seconds.

import { gather, LARGEST_PAGE } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { counted } from "../drawing/format.js";
import { field, form, select } from "../drawing/forms.js";
import { card, empty } from "../drawing/widgets.js";
import { answersTable } from "../parts/answers.js";
import { rowsIn } from "../parts/rows.js";
import { go } from "../shell/router.js";

const STATUSES = ["reopened", "inspect", "expired", "valid", "closed", "erased"];
const MAX_COUNTED = 5000; // counting reads each of them

export const queue = {
  title: "Reopened",
  about: "Conclusions that need another look. The list follows changes as they come.",
  ofTenant: true,
  isList: true,
  follows: true,
  controls: ({ query }) =>
    form(
      null,
      (values) => go("queue", values),
      field(
        "Status",
        select(
          "status",
          STATUSES.map((status) => [status, status]),
          query.status,
          true,
        ),
      ),
    ),
  async load({ ask, query, preview }) {
    const { status = "reopened" } = query;
    const rows = rowsIn(query);
    const limit = Math.max(MAX_COUNTED, rows.wanted);
    const draw = (connections, isAll) =>
      card(
        null,
        h(
          "p",
          { class: "subject" },
          !isAll && "At least ",
          counted(connections.length, "connection"),
        ),
        rows.draw(connections, answersTable),
      );
    const request = { op: "list", status, limit: LARGEST_PAGE };
    const connections = await gather(ask, request, "connections", limit, (some) =>
      preview(() => some.length > 0 && draw(some, false)),
    );
    return connections.length
      ? draw(connections, connections.length <= limit)
      : empty(`No connection has the status “${status}”.`);
  },
};

// The Dead letters page: the refused messages, newest first, each with the command that replays it.

import { gather } from "../data/paging.js";
import { h } from "../drawing/dom.js";
import { field, form, input, select } from "../drawing/forms.js";
import { code, date, empty, name, prose, row, soft } from "../drawing/widgets.js";
import { rowsIn } from "../parts/rows.js";
import { go } from "../shell/router.js";

const DEFAULT_PREFIX = "stilltrue";

export const letters = {
  title: "Dead letters",
  about:
    "Messages that were refused on the topics, newest first. Over HTTP, a refusal is the response instead.",
  offered: (caller) => !caller.embedded,
  controls({ query, caller }) {
    const only = onlyTenant(query, caller);
    const control = caller.tenants
      ? select(
          "only",
          caller.tenants.map((tenant) => [tenant, tenant]),
          only,
          true,
        )
      : input("only", only, { placeholder: "All tenants" });
    return form(
      !caller.tenants && "Show",
      (values) => go("letters", values),
      field("Only of the tenant", control),
    );
  },
  async load({ get, query, caller }) {
    const tenant = onlyTenant(query, caller);
    const rows = rowsIn(query);
    const refused = await gather(
      (parameters) => get("dead-letters", parameters),
      { tenant },
      "letters",
      rows.wanted,
    );
    if (!refused.length)
      return tenant
        ? empty("Kafka holds no dead letter of the tenant “", name(tenant), "”.")
        : empty("Kafka holds no dead letter.");
    return rows.draw(refused, (shown) => shown.map((entry) => letter(entry, caller.prefix)));
  },
};

/** Returns the tenant to filter by. A token for named tenants must name one of them. */
const onlyTenant = ({ only }, { tenants }) =>
  !tenants || tenants.includes(only) ? only : tenants[0];

const letter = ({ id, error, sent_at, topic, tenant, message, truncated }, prefix) =>
  h(
    "section",
    { class: "card summary", "data-key": id },
    row(
      h("b", {}, code(id)),
      soft(date(sent_at)),
      soft(`to ${topic}`),
      tenant !== null && soft("tenant ", name(tenant)),
    ),
    prose(error, "large"),
    prose(truncated ? `${message}…` : message, "soft raw"),
    h(
      "code",
      { class: "command" },
      `stilltrue dead-letters replay ${id}`,
      prefix !== DEFAULT_PREFIX && ` --prefix=${prefix}`,
    ),
  );

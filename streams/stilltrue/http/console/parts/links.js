// Links to the things that a tenant holds.

import { h } from "../drawing/dom.js";
import { text } from "../drawing/format.js";
import { code } from "../drawing/widgets.js";
import { link } from "../shell/router.js";

const timeline = (of, value) => link("timeline", { of, name: text(value) });

/** Returns the address for a premise's kind, or for `fact` or `editions`, and an id. */
export function addressOf(kind, id) {
  if (kind === "fact") return timeline("fact_id", id);
  if (kind === "record" || kind === "absence") return timeline("id", id);
  if (kind === "editions") return timeline("connection_id", id);
  return kind === "connection"
    ? link("connection", { id: text(id) })
    : link("source", { kind, id: text(id) });
}

export const linkTo = (kind, id, label = code(id)) => h("a", { href: addressOf(kind, id) }, label);

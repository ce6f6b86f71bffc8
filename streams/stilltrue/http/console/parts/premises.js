// Describes premises in words.

import { h } from "../drawing/dom.js";
import { text, when, words } from "../drawing/format.js";
import { code, name } from "../drawing/widgets.js";
import { addressOf } from "./links.js";

// The absence of a fact that never had a record names it only by a hash.
const isNameless = (premise) => premise.id === premise.fact_hash;

export const nameOf = (premise) =>
  isNameless(premise)
    ? "a missing fact"
    : text(premise.id) + (premise.part == null ? "" : `#${text(premise.part)}`);

export const premiseAddress = (premise) =>
  isNameless(premise) ? null : addressOf(premise.kind, premise.id);

export const premiseLink = (premise) =>
  h(isNameless(premise) ? "span" : "a", { href: premiseAddress(premise) }, code(nameOf(premise)));

/** Returns the version that a premise pins, and what has become of it. */
export function describePremise({ kind, state, reason, version, current }) {
  if (kind === "absence" && state !== "unproven")
    return state === "holding" ? "its fact is still empty" : "its fact is no longer empty";
  if (version == null) return reason ? words(reason) : "no version given";
  const pinned = name(when(version));
  if (state === "holding") return [pinned, " still holds"];
  if (state === "unproven") return [pinned, " is not proven"];
  if (reason === "connection_reopened") return "is itself reopened";
  return current == null ? [pinned, `: ${words(reason)}`] : [pinned, " → ", name(when(current))];
}

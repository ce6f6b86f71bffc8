// The Recall page: recalls the hits in the address, and gives the engine's reason for each.

import { candidatesIn } from "../data/hits.js";
import { h } from "../drawing/dom.js";
import { text, words } from "../drawing/format.js";
import { field, form, input } from "../drawing/forms.js";
import { badge, card, prose, row, soft } from "../drawing/widgets.js";
import { linkTo } from "../parts/links.js";
import { dateOf, factLink } from "../parts/records.js";
import { go } from "../shell/router.js";

const PLACEHOLDER =
  'm1, m2\n\nor JSON:\n[{"id": "m1", "content": "Lives in Paris", "score": 0.91}]';
const STANDINGS = {
  current: "It is current.",
  erased: "It was erased.",
  retracted: "It was retracted: it was never true.",
  deleted: "It was deleted: it stopped being true.",
  expired: "Its deadline has passed.",
  source_changed: "Its source has a new edition, or was withdrawn.",
  scheduled: "It had not taken effect at the time of the recall.",
  outdated:
    "It has no date, and is not the text of a stored version, so it counts as older than all of them.",
  tied: "It is as new as another version, which has the better score or the higher id.",
  superseded: "A later version replaced it.",
};

export const recall = {
  title: "Recall",
  about: "Give the hits of a search, and see what is replaced and why. Nothing is stored.",
  ofTenant: true,
  controls: ({ query }) =>
    form(
      "Recall",
      (values) => go("recall", values),
      field(
        "Hits: ids, a JSON list or JSON Lines",
        h(
          "textarea",
          { name: "hits", rows: 4, required: true, placeholder: PLACEHOLDER },
          query.hits,
        ),
      ),
      field("As of", input("as_of", query.as_of, { placeholder: "now" })),
    ),
  async load({ ask, query: { hits, as_of }, caller }) {
    if (!hits) return null;
    const candidates = candidatesIn(hits);
    const result = await ask({
      candidates,
      as_of,
      current_fact_resolver: { include_outcomes: true, expand_ids: true },
    });
    const [untracked, promoted] = [result.untracked, result.promoted].map(
      (ids) => new Set(ids.map(text)),
    );
    const list = (items) => (items.length ? h("ol", { class: "hits" }, items) : soft("Nothing."));
    return h(
      "div",
      { class: "columns" },
      card(
        "The search found",
        list(
          candidates.map((entry, n) =>
            hit(entry, result.outcomes[n], untracked.has(text(entry.id))),
          ),
        ),
      ),
      card(
        "The agent gets",
        list(
          result.memories.map((entry) =>
            memory(entry, promoted.has(text(entry.id)), caller.fact_key),
          ),
        ),
      ),
    );
  },
};

function hit({ id, score, content }, { standing, winner }, isUntracked) {
  const isKept = standing === "current";
  const fate = isKept ? "kept" : winner == null ? "withheld" : "replaced";
  return h(
    "li",
    {},
    row(
      linkTo("record", id),
      badge(fate),
      isUntracked && badge("untracked"),
      score != null && soft("score ", score),
    ),
    content != null && prose(content, isKept ? "" : "gone"),
    soft(
      isUntracked && "No write has named this id. ",
      isKept && isUntracked ? "Nothing replaces it." : (STANDINGS[standing] ?? words(standing)),
      fate === "replaced" && [" The agent gets ", linkTo("record", winner), " in its place."],
    ),
  );
}

const memory = (entry, isPromoted, factKey) =>
  h(
    "li",
    {},
    row(
      linkTo("record", entry.id),
      isPromoted && badge("promoted"),
      factLink(entry, factKey),
      soft(dateOf(entry)),
    ),
    entry.content != null && prose(entry.content),
    isPromoted && soft("The search missed it, so it comes from the table."),
  );

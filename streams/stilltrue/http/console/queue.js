import { ask, watch } from "./api.js";
import { card, code, empty, field, form, h, paged, row, select, slot, soft, table, text } from "./dom.js";
import { go, link } from "./place.js";
import { nameOf, premisesOf, story } from "./premises.js";

const STATUSES = ["reopened", "inspect", "expired", "valid", "closed", "erased"];

export const queue = {
  title: "Reopened",
  about: "Conclusions that need another look. The list follows the notices as they come.",
  draw({ tenant, query: { status = "reopened" }, signal }) {
    const place = slot();
    const list = (cursor) => ask(tenant, { op: "list", status, cursor, limit: 50 });
    const draw = (found) =>
      found.length
        ? card(null, table(["Connection", "Conclusion", "Why"], found.map(line)))
        : empty(`No connection is ${status}.`);
    const refresh = () => place.show(() => paged(list, "connections", draw));
    refresh();
    watch(tenant, signal, refresh);
    const choice = select("status", STATUSES.map((one) => [one, one]), status);
    choice.addEventListener("change", () => go("queue", { status: choice.value }));
    return [form(null, () => {}, field("Status", choice)), place];
  },
};

const line = (checked) => [
  h("a", { href: link("connection", { id: text(checked.id) }) }, code(checked.id)),
  text(checked.connection?.contribution ?? ""),
  premisesOf(checked)
    .filter((premise) => premise.state !== "holding")
    .map((premise) => row(soft(premise.kind), code(nameOf(premise)), story(premise))),
];

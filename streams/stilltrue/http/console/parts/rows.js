// Shows the first rows of a list. The address holds how many, so a redraw or Back keeps them.

import { h } from "../drawing/dom.js";
import { field, form, input } from "../drawing/forms.js";
import { adjust } from "../shell/router.js";

const STEP = 50;
const TYPING_MS = 150; // a pause in typing, since each search may read a whole list

let typing;

/** Returns how many rows are `wanted` under this parameter, and `draw`, which shows so many. */
export function rowsIn(query, parameter = "rows", atFirst = STEP) {
  const wanted = Number(query[parameter]) > 0 ? Number(query[parameter]) : atFirst;
  const more = () =>
    h(
      "button",
      { class: "more", onclick: () => adjust({ [parameter]: wanted + STEP }) },
      "Show more",
    );
  return {
    wanted,
    draw: (entries, drawAll) => [
      drawAll(entries.slice(0, wanted)),
      entries.length > wanted && more(),
    ],
  };
}

/** Returns a form whose box filters the page as the user types. */
export function filterForm(label, query, placeholder, onEnter = () => {}) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && adjust({ filter: target.value }), TYPING_MS);
  };
  return form(
    null,
    onEnter,
    field(label, input("filter", query.filter, { type: "search", placeholder, oninput })),
  );
}

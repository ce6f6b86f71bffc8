// Builds forms and their controls.

import { h } from "./dom.js";

export const field = (label, control) => h("label", {}, label, control);
export const input = (name, value, more) =>
  h("input", { name, value, dir: "auto", autocomplete: "off", autocapitalize: "off", ...more });

/** Returns a list of `[value, label]` choices. One that `submits` sends its form on each change. */
export const select = (name, choices, chosen, submits = false) =>
  h(
    "select",
    { name, onchange: submits ? (event) => event.target.form.requestSubmit() : null },
    choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

/** Returns a form that passes its values to `submit`. It has a button if `action` names one. */
export function form(action, submit, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form", { onsubmit }, fields, action && h("button", {}, action));
}

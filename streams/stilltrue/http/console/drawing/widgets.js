// The small parts that pages are made of.

import { h } from "./dom.js";
import { text, when, words } from "./format.js";

const TONES = {
  good: ["current", "valid", "holding", "kept", "promoted", "open"],
  bad: ["reopened", "changed", "retracted", "erased", "withheld"],
  doubt: ["inspect", "unproven", "expired", "replaced", "untracked", "scheduled", "withdrawn"],
};
const PREVIEW = /^.{0,200}/su; // whole characters
const PREVIEW_LINES = 4;

export const tone = (word) =>
  Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";

export const badge = (word, title) =>
  h("span", { class: `badge ${tone(word)}`, title }, words(word));
export const card = (title, ...body) =>
  h("section", { class: "card", "data-key": title }, title && h("h2", {}, title), body);
export const tile = (title, figure, ...rest) =>
  card(title, h("div", { class: "figure" }, figure), rest);
export const empty = (...sentence) => h("p", { class: "empty" }, sentence);
export const failure = (...sentence) => h("p", { class: "alert bad", role: "alert" }, sentence);
export const warning = (...sentence) => h("p", { class: "alert doubt", role: "alert" }, sentence);
export const note = (...sentence) => h("p", { class: "note" }, sentence);
export const soft = (...children) => h("span", { class: "soft" }, children);
export const row = (...children) => h("div", { class: "row" }, children);
export const date = (time) => time != null && h("time", { title: text(time) }, when(time));

/** Users' words within a line. They keep their own direction, and leave the line's alone. */
export const name = (value) => h("bdi", {}, text(value));
export const code = (value) => h("code", { dir: "auto" }, text(value));

/** Users' text as a block. A long one shows its start, and opens on request. */
export function prose(value, style = "") {
  const whole = text(value);
  const start = whole.match(PREVIEW)[0].split("\n", PREVIEW_LINES).join("\n");
  const block = (tag, content, more) =>
    h(tag, { class: `prose ${style}`, dir: "auto", ...more }, content);
  if (start.length >= whole.trimEnd().length) return block("p", whole);
  return h(
    "details",
    {},
    h("summary", {}, block("span", `${start}…`)),
    block("p", whole, { tabindex: 0 }),
  );
}

/** Returns a table, whose rows are lists of cells. The first cell's text identifies a row. */
export function table(headings, rows, style = "stacks") {
  const line = (contents) => {
    const cells = contents.map((content, n) =>
      h("td", { "data-label": style === "stacks" && headings[n] }, content),
    );
    return h("tr", { "data-key": cells[0].textContent }, cells);
  };
  const heading = (content) =>
    content instanceof HTMLTableCellElement ? content : h("th", {}, content);
  return h(
    "div",
    { class: "scrolls" },
    h(
      "table",
      { class: style },
      h("thead", {}, h("tr", {}, headings.map(heading))),
      h("tbody", {}, rows.map(line)),
    ),
  );
}

// Draws a connection's premises, with each to the left of what depends on it.

import { h, svg } from "../drawing/dom.js";
import { text } from "../drawing/format.js";
import { badge, tone } from "../drawing/widgets.js";
import { describePremise, nameOf, premiseAddress } from "./premises.js";

const [WIDTH, HEIGHT, COLUMN_GAP, ROW_GAP] = [208, 80, 32, 14];
const SHOWN_CHARACTERS = 200; // of a conclusion; a box has room for fewer

const isBroken = ({ premise }) => premise.state === "changed";

/** Draws the graph that `loadUpstream` returned. Its first node is the connection itself. */
export function drawGraph({ nodes, edges }) {
  const [root] = nodes;
  const deepest = Math.max(...nodes.map((node) => node.depth));
  let rows = 0;
  (function layOut(node) {
    const children = nodes.filter((other) => other.parent === node);
    children.forEach(layOut);
    node.x = (deepest - node.depth) * (WIDTH + COLUMN_GAP);
    // Level with its first premise, so that the broken path runs along the top.
    node.y = children.length ? children[0].y : rows++ * (HEIGHT + ROW_GAP);
  })(root);
  const [width, height] = [root.x + WIDTH, rows * (HEIGHT + ROW_GAP) - ROW_GAP];
  return h(
    "div",
    { class: "graph" },
    h(
      "div",
      { style: { width: `${width}px`, height: `${height}px` } },
      svg(
        "svg",
        { width, height, "aria-hidden": "true" },
        edges.toSorted((a, b) => isBroken(a) - isBroken(b)).map(curve),
      ),
      nodes.map(box),
    ),
  );
}

function curve({ from, to, premise }) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const d = `M${x1},${y1} C${x1 + COLUMN_GAP / 2},${y1} ${x2 - COLUMN_GAP / 2},${y2} ${x2},${y2}`;
  return svg("path", { class: `edge ${tone(premise.state)}`, d });
}

function box({ premise, checked, x, y }) {
  const status = checked?.status ?? premise.state;
  const conclusion =
    checked && text(checked.connection?.contribution ?? "").slice(0, SHOWN_CHARACTERS);
  const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const detail = h("small", { dir: "auto" }, conclusion ?? describePremise(premise));
  return h(
    "a",
    {
      class: `node ${tone(status)}`,
      href: premiseAddress(premise),
      style,
      title: `${nameOf(premise)}\n${detail.textContent}`,
    },
    h("header", {}, h("small", {}, checked?.connection?.kind ?? premise.kind), badge(status)),
    h("b", { dir: "auto" }, nameOf(premise)),
    detail,
  );
}

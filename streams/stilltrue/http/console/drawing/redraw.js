// Changes only the elements that differ, so that focus, scrolling and opened text survive a redraw.

import { h } from "./dom.js";

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];
// `open` is the user's choice, and the content security policy forbids setting `style` as text.
const NOT_COPIED = ["open", "style"];

/** Makes these the children of the element that `selector` names. */
export function redraw(selector, ...children) {
  const container = document.querySelector(selector);
  const aroundFocus = [];
  for (
    let element = document.activeElement;
    container.contains(element);
    element = element.parentElement
  )
    aroundFocus.push(element);
  patchChildren(container, h("div", {}, children));
  const nearest = aroundFocus.find((element) => element.isConnected);
  if (nearest && nearest !== document.activeElement) {
    if (nearest !== aroundFocus[0]) nearest.tabIndex = -1;
    nearest.focus({ preventScroll: true });
  }
}

/** Pairs old and new children by their tag and `data-key`, and otherwise in order. */
function patchChildren(element, wanted) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const unpaired = Map.groupBy(element.childNodes, keyOf);
  const children = [...wanted.childNodes].map((node) => {
    const old = unpaired.get(keyOf(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();
  let next = element.firstChild;
  for (const node of children) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
}

function patch(node, wanted) {
  if (node instanceof Text) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (
      NOT_COPIED.includes(name) ||
      value === node.getAttribute(name) ||
      (name === "tabindex" && value === null)
    )
      continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.style.cssText !== wanted.style.cssText) node.style.cssText = wanted.style.cssText;
  for (const name of HANDLERS) node[name] = wanted[name];
  patchChildren(node, wanted);
  return node;
}

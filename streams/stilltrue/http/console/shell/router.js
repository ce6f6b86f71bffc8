// Keeps the page and its options in the address's fragment, so that any view can be linked to.

let show;

/** Calls `listener` whenever the address changes, with true if `adjust` changed it. */
export function onAddress(listener) {
  show = listener;
  history.scrollRestoration = "manual"; // the browser would scroll before the content is there
  addEventListener("hashchange", () => show());
  addEventListener("click", () => history.replaceState({ scrollY }, ""), { capture: true });
}

/** Returns how far the page was scrolled at the last click on this entry of the history, or 0. */
export const savedScroll = () => history.state?.scrollY ?? 0;

export function here() {
  const [page, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { page, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Returns the address of a page, for the present tenant unless `query` names another. */
export function link(page, query = {}) {
  const parameters = Object.entries({ tenant: here().query.tenant, ...query }).filter(
    ([, value]) => value,
  );
  return `#${page}?${new URLSearchParams(parameters)}`;
}

/** Opens a page, or reads it again if it is open. */
export function go(page, query) {
  if (location.hash === link(page, query)) show();
  else location.hash = link(page, query);
}

/** Changes which rows are shown, or their order, with no new entry in the history. */
export function adjust(changes) {
  const { page, query } = here();
  history.replaceState(history.state, "", link(page, { ...query, ...changes }));
  show(true);
}

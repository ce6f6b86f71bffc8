// Reads paged results. A page may be short or empty and still have a cursor.

import { text } from "../drawing/format.js";

export const LARGEST_PAGE = 1000;

/** Yields each page of a request's result. */
export async function* pages(ask, request) {
  let cursor;
  do {
    const page = await ask({ ...request, cursor });
    yield page;
    cursor = page.cursor;
  } while (cursor);
}

/** Returns the entries under `key`, until there are more than `wanted` or there are no more. */
export async function gather(ask, request, key, wanted, onPage = () => {}) {
  const entries = [];
  for await (const page of pages(ask, request)) {
    entries.push(...page[key]);
    if (entries.length > wanted) break;
    onPage(entries);
  }
  return entries;
}

/**
 * As `gather`, but returns only the entries for which one of `textsOf` holds `filter`, in any case.
 * Where the request `takesPrefix`, those that start with it come first, as they are found at once.
 */
export async function search(ask, { request, key, textsOf, takesPrefix }, filter, wanted, onPage) {
  const needle = filter.trim().toLowerCase();
  if (!needle) return gather(ask, request, key, wanted, onPage);
  const matches = (entry) =>
    textsOf(entry).some((value) =>
      text(value ?? "")
        .toLowerCase()
        .includes(needle),
    );
  const found = new Map();
  for (const narrowing of takesPrefix ? [{ prefix: filter.trim() }, {}] : [{}]) {
    for await (const page of pages(ask, { ...request, ...narrowing, limit: LARGEST_PAGE })) {
      for (const entry of page[key].filter(matches)) found.set(text(entry), entry);
      if (found.size > wanted) return [...found.values()];
      onPage([...found.values()]);
    }
  }
  return [...found.values()];
}

// Reads the search hits that a user has typed or pasted.

import { parse } from "./api.js";

// An id in double quotes, in single quotes, or bare up to the next comma or line.
const ID = /("(?:[^"\\\n]|\\.)*")|'([^'\n]*)'|([^,\s][^,\n]*)/g;

/** Returns the candidates in JSON, in JSON Lines, or in a list of ids with or without quotes. */
export function candidatesIn(pasted) {
  const written = pasted.trim();
  const values = (/^[[{]/.test(written) && jsonIn(written)) || idsIn(written);
  return values.map((value) =>
    typeof value === "object" && !JSON.isRawJSON?.(value) ? value : { id: value },
  );
}

function jsonIn(written) {
  const lines = written.split("\n").filter((line) => line.trim());
  for (const documents of [[written], lines]) {
    try {
      return documents.flatMap(parse);
    } catch {
      // The next reading may fit.
    }
  }
  if (/^\[?\s*\{/.test(written))
    throw new Error("The hits start like JSON, but are neither JSON nor JSON Lines.");
}

const idsIn = (written) =>
  [...written.replace(/^\[(.*)\]$/s, "$1").matchAll(ID)].map(([, double, single, bare]) =>
    double ? parse(double) : (single ?? bare.trim()),
  );

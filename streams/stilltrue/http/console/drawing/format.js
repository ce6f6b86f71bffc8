// Writes values as text.

export const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
export const words = (name) => name.replaceAll("_", " ");

/** Writes a number to ten significant digits, as `stilltrue stats` does. */
export const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 10 });

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Shortens a time in UTC to its second, or at midnight to its day. Other spellings stay. */
export const when = (time) =>
  text(time)
    .replace(/^(\d{4}-\d\d-\d\d)T00:00:00Z$/, "$1")
    .replace(/^(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(\.\d+)?Z$/, "$1 $2 UTC");

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// Finds a record's fact value under the workers' fact key.

const isIdentity = (value) =>
  (typeof value === "string" && value !== "") ||
  typeof value === "boolean" ||
  Number.isInteger(value) ||
  JSON.isRawJSON?.(value);

const stepsOf = (key) =>
  key.startsWith("/")
    ? key
        .split("/")
        .slice(1)
        .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"))
    : [key];

/** Returns the record's fact value, which is a list if the key is, or undefined if it has none. */
export function factOf(record, factKey) {
  const parts = [factKey]
    .flat()
    .map((key) => stepsOf(key).reduce((value, step) => value?.[step], record.metadata));
  if (parts.every(isIdentity)) return Array.isArray(factKey) ? parts : parts[0];
}

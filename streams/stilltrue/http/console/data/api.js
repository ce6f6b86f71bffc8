// Calls the worker's HTTP API. The token is kept in this tab's storage, and never put in a URL.

const GATEWAY_ERRORS = [502, 503, 504];

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) =>
    value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token"),
};

const keepExact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
    ? JSON.rawJSON(context.source)
    : value;

/** Parses JSON, and keeps exact any integer id that is too long for a JavaScript number. */
export const parse = (json) => JSON.parse(json, /\d{16}/.test(json) ? keepExact : undefined);

const failure = (message, details) => Object.assign(new Error(message), details);

/** Returns the JSON at a path. An error has a `code`, and `isTransient` if a retry may help. */
export async function call(path, { body, signal, seconds }) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const deadline = AbortSignal.timeout(seconds * 1000);
  let response, json;
  try {
    const either = signal ? AbortSignal.any([signal, deadline]) : deadline;
    response = await fetch(path, { method: body ? "POST" : "GET", body, headers, signal: either });
    json = await response.text();
  } catch {
    const message = deadline.aborted
      ? `The worker has not answered in ${seconds} seconds. It may be frozen or overloaded.`
      : "The worker cannot be reached. It may have stopped.";
    throw failure(message, { isTransient: true });
  }
  if (response.ok) return parse(json);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const { code, message } = (isJson && parse(json).error) || {};
  const sentence =
    code === "behind" ? "The workers have not caught up with the latest writes." : message;
  throw failure(
    sentence ?? `The worker cannot be reached: a server before it said ${response.status}.`,
    {
      code,
      isTransient: GATEWAY_ERRORS.includes(response.status),
    },
  );
}

// Calls to the worker. The token lives in this tab's storage, and never in an address.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => (value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token")),
};

// An id may be an integer too long for a JavaScript number.
export const parse = (json) =>
  JSON.parse(json, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value);

async function call(route, query, options = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const headers = { ...(token.get() && { Authorization: `Bearer ${token.get()}` }), ...options.headers };
  const response = await fetch(`v1/${route}?${new URLSearchParams(given)}`, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? `The worker said ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (route, query = {}) => parse(await (await call(route, query)).text());

export async function ask(tenant, request) {
  const body = JSON.stringify({ tenant, timeout_ms: 10000, ...request });
  return parse(await (await call("recalls", {}, { method: "POST", body })).text());
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `heard` on connecting, and when notices come. EventSource could not send a token. */
export async function watch(tenant, signal, heard) {
  while (!signal.aborted) {
    try {
      const { body } = await call("notices", { tenant }, { signal });
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      await heard();
      for (let chunk; !(chunk = await reader.read()).done; ) {
        if (chunk.value.includes("data:")) await Promise.all([heard(), pause(500)]);
      }
    } catch {
      // The page shows why when its own request fails.
    }
    await pause(2000);
  }
}

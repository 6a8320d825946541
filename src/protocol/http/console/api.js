// Calls to the JSON API, and the addresses of the console's own pages.

/** A template tag that escapes each value as one part of a path. */
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

function withQuery(address, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

export const href = (address, query) => `#${withQuery(address, query)}`;

// Relative, so that it works behind a proxy's prefix. A password in the page's address would make `fetch` refuse it.
export const API = new URL("api/v1", location.origin + location.pathname).href;

export async function call(method, address, body, signal = AbortSignal.timeout(60_000)) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(API + address, { method, signal, ...content }).catch(() => {
    throw new Error(`the broker does not answer${method === "GET" ? "" : ", so this may or may not have been done"}`);
  });
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw Object.assign(new Error(answer?.error?.message ?? `the answer has status ${response.status}`), answer?.error);
}

export const get = (address, query, signal) => call("GET", withQuery(address, query), null, signal);

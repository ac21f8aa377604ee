// Requests to the console's server, and the token that they carry.
// The token is in the origin's storage, not in a cookie, which every port of this host would be sent.

const KEY = "mcp-durable-token";

export class Failure extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function signOut() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

/** A token that was typed stays in this tab. */
export function signIn(given) {
  signOut();
  sessionStorage.setItem(KEY, given.replace(/^.*#token=|^bearer\s+/i, "").replace(/[^!-~]/g, ""));
}

/** A link's token dies with the command that printed it, so other tabs may share it. */
export async function signInFromLink() {
  const [, kind, value] = location.hash.match(/^#(token|ticket)=([\w-]+)$/) ?? [];
  if (!kind) return;
  history.replaceState(null, "", "#/");
  const given = kind === "token" ? value : (await post("tickets", { ticket: value })).token;
  signOut();
  localStorage.setItem(KEY, given);
}

async function request(path, options, unreachable) {
  const headers = { "content-type": "application/json", ...(token() && { authorization: `Bearer ${token()}` }) };
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, headers, signal: AbortSignal.timeout(60_000) });
    body = await response.json();
  } catch {
    throw new Failure(0, { code: "unreachable", message: unreachable });
  }
  if (!response.ok) throw new Failure(response.status, body.error ?? { message: `HTTP ${response.status}` });
  return body;
}

export const queryOf = (values) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));

export const get = (view, query = {}) =>
  request(`${view}?${queryOf(query)}`, {}, "The console's server does not answer. Trying again.");

export const post = (path, body) =>
  request(
    path,
    { method: "POST", body: JSON.stringify(body) },
    "The console's server did not answer, so this may or may not have been done. Check before you try again.",
  );

// Small pieces that several views share.

import { queryOf } from "./api.js";
import { h } from "./dom.js";

let skew = 0;

/** Ages are by the journal's clock, whatever this device's says. */
export const setClock = (seconds) => (skew = seconds - Date.now() / 1000);
export const now = () => Date.now() / 1000 + skew;
export const seconds = (moment) => (typeof moment === "number" ? moment : Date.parse(moment) / 1000);

export function duration(length) {
  if (length === null) return "–";
  if (length < 0.01) return `${+Math.max(length * 1000, 0).toFixed(1)} ms`;
  if (length < 1) return `${Math.round(length * 1000)} ms`;
  if (length < 10) return `${+length.toFixed(1)} s`;
  if (length < 90) return `${Math.round(length)} s`;
  if (length < 5400) return `${Math.round(length / 60)} min`;
  return length < 129_600 ? `${Math.round(length / 3600)} h` : `${Math.round(length / 86_400)} days`;
}

export const dated = (moment) =>
  new Date(seconds(moment) * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });

export function when(moment) {
  const age = Math.round(now() - seconds(moment));
  const said = Math.abs(age) < 5 ? "just now" : age > 0 ? `${duration(age)} ago` : `in ${duration(-age)}`;
  return h("time", { title: dated(moment) }, said);
}

export const number = (value) => value.toLocaleString([], { maximumFractionDigits: 6 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => String(name).replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => (/[.!?]$/.test(text) ? capital(text) : `${capital(text)}.`);

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${+(bytes / 1e6).toFixed(1)} MB`;
}

export const address = (path, query = {}) => `#/${path}${queryOf(query) && "?"}${queryOf(query)}`;
export const callAddress = (id) => address(`calls/${encodeURIComponent(id)}`);
export const callLink = (id) => h("a.mono", { href: callAddress(id) }, id);

export const tool = ({ server, tool: name }) =>
  h("span.tool", h("bdi.server", server), h("span.server", "/"), h("bdi", name));

/** A local principal is a user and a workspace, of which the folder's name tells most. */
export const who = (name) => h("bdi", { title: name }, name.match(/^local:[^:]*:.*\/([^/]+)$/)?.[1] ?? name);

export const runLink = ({ run }) => h("a", { href: address("calls", { search: run }) }, h("bdi", run));
export const inRun = (call) => call.run && [" · run ", h("bdi", call.run), call.left_over && " · left over"];
export const holder = (envelope) => (envelope.run ? ["Run ", h("bdi", envelope.run)] : who(envelope.delegatee));

export const badge = (tone, text = words(tone)) => h("span.badge", { "data-tone": tone }, text);

export function stateBadge({ state, pause_reason: why, is_error: isError, uncertain }) {
  if (state === "cancelled" && uncertain) return badge("unknown", "cancelled · uncertain");
  if (state === "completed" && isError) return badge("failed", "completed · error");
  return badge(state, why ? `${state} · ${words(why)}` : state);
}

export const heading = (title, about, ...more) =>
  h("div.heading", h("div", h("h1", title), about && h("p.muted", about)), more);

export const empty = (title, ...about) => h("div.empty", h("strong", title), h("p.muted", about));
export const notice = (tone, ...text) => h("p.notice", { "data-tone": tone, role: tone === "failed" && "alert" }, text);

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) =>
    h("div", { key: name }, h("dt", name), h("dd", value))));

export const table = (kind, headings, rows) =>
  h(`table.${kind}`, h("thead", h("tr", headings.map((each) => h("th", { scope: "col" }, each)))), h("tbody", rows));

const TOKEN = /("(?:[^"\\\n]|\\.)*")(:?)|(-?\d[\d.eE+-]*|true|false|null)|[^"\d\-tfn]+|[^]/g;

/** JSON text, coloured and never parsed. Each string is isolated, so right-to-left text cannot reorder a line. */
export function json(text, label) {
  const parts = [];
  for (const [whole, string, colon, literal] of text.matchAll(TOKEN)) {
    if (string) parts.push(h(colon ? "bdi.key" : "bdi.string", { dir: "ltr" }, string), colon);
    else if (literal) parts.push(h("span.literal", literal));
    else if (typeof parts.at(-1) === "string") parts[parts.length - 1] += whole;
    else parts.push(whole);
  }
  return h("pre.code", { tabindex: 0, role: "group", "aria-label": label }, parts);
}

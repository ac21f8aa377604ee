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

/** By this device's clock, with the date unless it is today's. */
export function clock(moment) {
  const at = new Date(seconds(moment) * 1000);
  const isToday = at.toDateString() === new Date(now() * 1000).toDateString();
  const day = isToday ? { second: "2-digit" } : { month: "short", day: "numeric" };
  const said = at.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  return h("time", { title: dated(moment) }, said);
}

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
export const callLink = (id) => h("a.mono.id", { href: callAddress(id) }, id);

export const tool = ({ server, tool: name }) =>
  h("span.tool", h("bdi.server", server), h("span.server", "/"), h("bdi", name));

export const isLocal = (name) => /^local:[^:]*:/.test(name);

/** A local principal is a user and a folder. Only the whole path tells two folders of one name apart. */
export const who = (name) => h("bdi", { title: name }, name.replace(/^local:[^:]*:/, ""));

/** For a list: the end of each path, with its parent, and with more where that would leave two alike. */
export function shortNames(paths) {
  const distinct = [...new Set(paths)];
  const ending = (path, length) => path.split(/(?<=[/\\])/).slice(-length).join("");
  return new Map(distinct.map((path) => {
    let length = 2;
    while (distinct.some((other) => other !== path && ending(other, length) === ending(path, length))) length++;
    return [path, ending(path, length)];
  }));
}

/** Who made a call, and where. */
export const origin = ({ caller, principal, workspace }) => [
  caller !== principal && [who(caller), " · "],
  who(isLocal(principal) ? workspace : principal),
];

export const runLink = ({ run, envelope_id: id }) =>
  h("a", { href: address("calls", { run: id.startsWith("e_run") ? id : run }) }, h("bdi", run));
export const inRun = (call) => [
  call.schedule && [" · schedule ", h("bdi", call.schedule)],
  call.run && [" · run ", h("bdi", call.run), call.left_over && " · left over"],
];
export const holder = (envelope) => (envelope.run ? ["Run ", h("bdi", envelope.run)] : who(envelope.delegatee));

export function kindOf(subject) {
  if ("timing" in subject) return "schedule";
  if ("tool" in subject) return "call";
  return subject.run ? "run" : "envelope";
}

export const nameOf = (subject) =>
  ({ schedule: ({ name }) => h("bdi", name), call: tool, run: holder, envelope: holder })[kindOf(subject)](subject);

/** The line beneath a dialog's title. */
export function whose(subject) {
  if (kindOf(subject) === "schedule") return [tool(subject), " · ", who(subject.workspace)];
  const owner = kindOf(subject) === "call" ? [origin(subject), inRun(subject)] : subject.parent_id && who(subject.principal);
  return [owner && [owner, " · "], h("span.mono.id", subject.id)];
}

export const badge = (tone, text = words(tone)) => h("span.badge", { "data-tone": tone }, text);

/** A call's state, with whatever that alone would hide. */
export function stateBadge({ state, effect, pause_reason: why, is_error: isError, uncertain, undo }) {
  if (undo?.status === "failed") return badge("failed", "undo failed");
  if (undo?.status === "changed") return badge("failed", "undo refused");
  if (undo?.status === "unknown") return badge("unknown", "undo uncertain");
  if (state === "cancelled" && uncertain) return badge("unknown", "cancelled · uncertain");
  if (["cancelled", "failed"].includes(state) && effect === "applied") return badge("failed", `${state} · but applied`);
  if (state === "completed" && isError) return badge("failed", "completed · error");
  return badge(state, why ? `${state} · ${words(why)}` : state);
}

const IN_PROSE = /`([^`]+)`|\b(c_[0-9a-f]{8,})|(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC/;

/** A sentence of the server's, with its commands as code, its calls as links and its times by this device's clock. */
export const prose = (text) =>
  text.split(IN_PROSE).map((part, index) => part && [
    String,
    (command) => h("code", command),
    callLink,
    (moment) => dated(`${moment.replace(" ", "T")}Z`),
  ][index % 4](part));

/** What to know of a call before acting on it. */
export const cautions = (call) => (call.cautions ?? []).map((text) => notice("held", prose(text)));

export const heading = (title, about, ...more) =>
  h("div.heading", h("div", h("h1", title), about && h("p.muted", about)), more);

export const empty = (title, ...about) => h("div.empty", h("strong", title), h("p.muted", about));
export const notice = (tone, ...text) => h("p.notice", { "data-tone": tone, role: tone === "failed" && "alert" }, text);

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) =>
    h("div", { key: name }, h("dt", name), h("dd", value))));

export const table = (kind, headings, rows) =>
  h(`table.${kind}`, h("thead", h("tr", headings.map((each) => h("th", { scope: "col" }, each)))), h("tbody", rows));

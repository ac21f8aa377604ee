// Every call, newest first, under the filters of `mcp-durable calls`.

import { get } from "../api.js";
import { h } from "../dom.js";
import { glimpse } from "../json.js";
import {
  address, callAddress, capital, clock, duration, empty, heading, isLocal, notice, now, seconds, shortNames, size,
  stateBadge, table, tool, words,
} from "../parts.js";

const MOST_KEPT = 200;
const TIMES = ["15m", "1h", "24h", "7d", "today", "yesterday"];
const CHOICES = {
  state: ["Any state", "held", "running", "unknown", "completed", "failed", "cancelled", "denied"],
  effect: ["Any effect", "changed", "none", "unknown", "applied", "failed", "compensated"],
  held: [
    "Any hold", "approval", "input", "job", "timer", "paused", "backpressure", "limited", "upstream_unavailable",
    "reauth_required", "tool_changed",
  ],
};
const FIELDS = {
  since: { placeholder: "Since", title: "Such as 1h, 14:30, yesterday or 2030-01-31 09:00", list: "times" },
  until: { placeholder: "Until", list: "times" },
  workspace: { placeholder: "Workspace" },
  run: { placeholder: "Run" },
};

const took = (call) =>
  call.ended_at ? seconds(call.ended_at) - seconds(call.created_at) : Math.max(now() - seconds(call.created_at), 0);

function effect(call) {
  if (call.left_over) return h("span", { title: `Its effect is ${call.effect}` }, "left over");
  return call.effect_class === "read" ? "read" : call.effect;
}

function caller(call, workspaces) {
  const within = call.schedule ?? call.run ?? (call.caller !== call.principal && call.caller);
  return [within && [h("bdi", within), " · "], h("bdi", isLocal(call.principal) ? workspaces.get(call.workspace) : call.principal)];
}

const row = (call, workspaces) =>
  h("tr", { key: call.id },
    h("td.what", h("a", { href: callAddress(call.id), "data-stop": true }, call.compensates && h("span.muted", "undo: "), tool(call))),
    h("td.glimpse.mono", call.arguments ? glimpse(call.arguments) : call.request_bytes ? size(call.request_bytes) : "not stored"),
    h("td.state", stateBadge(call)),
    h("td.effect", { "data-effect": call.effect }, effect(call)),
    h("td.caller", caller(call, workspaces)),
    h("td.took", duration(took(call))),
    h("td.began", clock(call.created_at)));

export function callTable(calls) {
  const workspaces = shortNames(calls.map((call) => call.workspace));
  const headings = ["Tool", "Arguments", "State", "Effect", "Caller", "Took", "Began"];
  return h("div.card.flush", table("calls", headings, calls.map((call) => row(call, workspaces))));
}

export default function calls({ query, redraw }) {
  let found, failure, typing;
  let asked = 0;

  /** New calls push the others down. The page grows to keep those that someone has scrolled to, which stay put. */
  async function search({ downTo = Infinity } = {}) {
    const mine = ++asked;
    const zone = (query.since || query.until) && Intl.DateTimeFormat().resolvedOptions().timeZone;
    const pages = { calls: [], next: query.below };
    try {
      do {
        const page = await get("calls", { ...query, zone, below: pages.next });
        Object.assign(pages, { calls: [...pages.calls, ...page.calls], next: page.next });
      } while (pages.next > downTo && pages.calls.length < MOST_KEPT);
      if (mine === asked) [found, failure] = [pages, null];
    } catch (error) {
      if (mine === asked) [found, failure] = [error.status ? null : found, error];
    }
    redraw();
  }

  function narrow(changes) {
    query = { ...query, ...changes, below: null };
    history.replaceState(null, "", address("calls", query));
    search();
  }

  function onType(event) {
    clearTimeout(typing);
    typing = setTimeout(() => event.target.isConnected && narrow({ search: event.target.value }), 150);
  }

  const first = { ...query }; // from here on the controls keep their own values
  const control = (name) => ({ "aria-label": capital(name), onchange: (event) => narrow({ [name]: event.target.value.trim() }) });
  const select = ([name, [any, ...values]]) =>
    h("select", control(name),
      h("option", { value: "" }, any),
      values.map((value) =>
        h("option", { value, selected: value === first[name] }, value === "changed" ? "Changed something" : capital(words(value)))));

  const filters = () =>
    h("div.filters", { role: "search" },
      h("input.wide", {
        type: "search", value: first.search, oninput: onType, "aria-label": "Search",
        placeholder: "Search tools, arguments, results, errors, keys and ids",
      }),
      Object.entries(FIELDS).map(([name, props]) => h("input", { ...control(name), ...props, value: first[name] })),
      h("datalist", { id: "times" }, TIMES.map((value) => h("option", { value }))),
      Object.entries(CHOICES).map(select),
      h("label",
        h("input", { type: "checkbox", checked: first.errors === "true", onchange: (event) => narrow({ errors: event.target.checked }) }),
        "Errors"));

  function results() {
    if (!found) return null;
    if (found.calls.length) return callTable(found.calls);
    return Object.values(query).some(Boolean)
      ? empty("No call matches", h("a", { href: address("calls") }, "Show all calls"))
      : empty("No calls yet", "Point a client at ", h("code", "mcp-durable serve"), ". Its calls appear here as they are made.");
  }

  return {
    load: () => search({ downTo: scrollY > 0 ? found?.calls.at(-1)?.seq : Infinity }),
    render: () => [
      heading("Calls"),
      filters(),
      query.envelope &&
        h("p.within", "In envelope ", h("span.mono", query.envelope), " and beneath it. ",
          h("a", { href: address("calls", { ...query, envelope: null, below: null }) }, "Show every envelope's")),
      failure && notice("failed", capital(failure.message)),
      results(),
      h("div.pager", h("span"),
        query.below && h("a.button", { href: address("calls", { ...query, below: null }) }, "Newest"),
        found?.next && h("a.button", { key: "older", href: address("calls", { ...query, below: found.next }) }, "Older")),
    ],
  };
}

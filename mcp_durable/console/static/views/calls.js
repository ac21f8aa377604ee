// Every call, newest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  address, callAddress, capital, duration, empty, heading, notice, now, seconds, size, stateBadge, table, tool, when,
  who, words,
} from "../parts.js";

const PAGE = 50;
const WINDOW = 20_000; // the most calls that the server looks through in one request
const RECENT = 1000;
const FILTERS = {
  state: ["Any state", "held", "running", "unknown", "completed", "failed", "cancelled", "denied"],
  effect: ["Any effect", "none", "unknown", "applied", "failed", "compensated"],
  held: [
    "Any hold", "approval", "input", "job", "timer", "paused", "backpressure", "limited", "upstream_unavailable",
    "reauth_required", "tool_changed",
  ],
};

const took = (call) =>
  call.ended_at ? seconds(call.ended_at) - seconds(call.created_at) : Math.max(now() - seconds(call.created_at), 0);

function effect(call) {
  if (call.left_over) return h("span", { title: `Its effect is ${call.effect}` }, "left over");
  return call.effect_class === "read" ? "read" : call.effect;
}

const row = (call) =>
  h("tr", { key: call.id },
    h("td.what", h("a", { href: callAddress(call.id), "data-stop": true }, tool(call))),
    h("td.glimpse.mono", call.arguments ?? (call.request_bytes ? size(call.request_bytes) : "not stored")),
    h("td.state", stateBadge(call)),
    h("td.effect", { "data-effect": call.effect }, effect(call)),
    h("td.caller", call.run ? h("bdi", { title: `Run ${call.run}, of ${call.caller}` }, call.run) : who(call.caller)),
    h("td.took", duration(took(call))),
    h("td.began", when(call.created_at)));

export const callTable = (calls) =>
  h("div.card.flush", table("calls", ["Tool", "Arguments", "State", "Effect", "Caller", "Took", "Began"], calls.map(row)));

export default function calls({ query, redraw }) {
  let found, failure, typing, seen;

  /** The server looks through a window of calls at a time, so a rare match takes several requests. */
  async function search() {
    const mine = (found = { calls: [], next: query.below, searching: true, earlier: found?.earlier ?? found?.calls });
    const here = location.hash;
    try {
      do {
        const page = await get("calls", { ...query, below: mine.next, limit: PAGE - mine.calls.length });
        if (found !== mine || location.hash !== here) return;
        Object.assign(mine, { calls: [...mine.calls, ...page.calls], next: page.next, earlier: null, begun: true });
        failure = null;
        redraw();
      } while (mine.next && mine.calls.length < PAGE);
    } catch (error) {
      if (found === mine) [failure, mine.earlier] = [error, null];
    } finally {
      mine.searching = false;
      redraw();
    }
  }

  /** Looks only at the calls on show, at recent ones, and at as many more as there have been events. */
  async function refresh(events) {
    const mine = found;
    const also = mine.calls.map((call) => call.id).join(" ");
    const page = await get("calls", { ...query, also, window: RECENT + events });
    const short = page.calls.length < PAGE && page.next;
    Object.assign(mine, { calls: page.calls, next: short ? mine.next && Math.min(mine.next, page.next) : page.next });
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

  const [typed, chosen] = [query.search, { ...query }]; // from here on the controls keep their own values
  const select = ([name, [any, ...values]]) =>
    h("select", { "aria-label": capital(name), onchange: (event) => narrow({ [name]: event.target.value }) },
      h("option", { value: "" }, any),
      values.map((value) => h("option", { value, selected: value === chosen[name] }, capital(words(value)))));

  function results() {
    const shown = found.earlier ?? found.calls;
    if (shown.length) return callTable(shown);
    if (found.searching || failure) return null;
    return Object.values(query).some(Boolean)
      ? empty("No call matches", h("a", { href: address("calls") }, "Show all calls"))
      : empty("No calls yet", "Point a client at ", h("code", "mcp-durable serve"), ". Its calls appear here as they are made.");
  }

  return {
    async load(version) {
      if (found?.searching) return;
      if (found && !failure && version - seen < WINDOW) await refresh(Math.max(version - seen, 0));
      else search();
      seen = version;
    },
    render: () => [
      heading("Calls"),
      h("div.filters", { role: "search" },
        h("input", { type: "search", value: typed, oninput: onType, "aria-label": "Search", placeholder: "Search by tool, run, key or id" }),
        Object.entries(FILTERS).map(select)),
      query.envelope &&
        h("p.within", "In envelope ", h("span.mono", query.envelope), " and beneath it. ",
          h("a", { href: address("calls", { ...query, envelope: null, below: null }) }, "Show every envelope's")),
      failure && notice("failed", failure.message),
      results(),
      h("div.pager",
        h("span.muted", found.searching && found.begun ? "Searching older calls…" : ""),
        query.below && h("a.button", { href: address("calls", { ...query, below: null }) }, "Newest"),
        !found.searching && !failure && found.next &&
          h("a.button", { key: "older", href: address("calls", { ...query, below: found.next }) }, "Older")),
    ],
  };
}

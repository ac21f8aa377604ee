// The figures of `mcp-durable stats`.

import { get } from "../api.js";
import { h } from "../dom.js";
import { address, capital, counted, duration, heading, number, table, when, words } from "../parts.js";

const tile = (name, value, about) =>
  h("div.card.tile", { key: name }, h("h2", capital(words(name))), h("strong", number(value)), h("p.muted", about));

function states({ states: counts, calls }) {
  const all = Object.entries(counts);
  return h("section.card",
    h("div.line", h("h2", "Calls in the journal"), h("strong", number(calls))),
    h("div.shares", { "aria-hidden": "true" },
      all.filter(([, count]) => count).map(([state, count]) => h("span", { key: state, "data-tone": state, "--share": count }))),
    h("p.legend", all.map(([state, count]) =>
      h("a", { href: address("calls", { state }), "data-tone": state }, `${state} `, h("strong", number(count))))));
}

const time = (name, about, { count, p50, p95, max }) =>
  h("tr",
    h("td", capital(words(name)), h("p.muted", about)),
    h("td", number(count)),
    [p50, p95].map((value) => h("td", value !== null && "≤ ", duration(value))),
    h("td", duration(max)));

const outbox = (each) =>
  h("tr",
    h("td", capital(each.kind), h("p.muted", each.target), each.problem && h("p.problem", each.problem)),
    [each.waiting_events + each.waiting_notices, each.sent, each.dropped].map((value) => h("td", number(value))));

export default function recovery() {
  let found;
  return {
    async load() {
      found = await get("recovery");
    },
    render: () => [
      heading("Recovery", ["Over the journal's life, with ", counted(found.receipts, "receipt"), " signed. Counted ", when(found.at), "."]),
      h("div.tiles", Object.entries(found.about.counts).map(([name, about]) => tile(name, found[name], about))),
      states(found),
      h("div.card.flush", table("figures", ["Time", "Count", "Median", "95th percentile", "Longest"],
        Object.entries(found.about.times).map(([name, about]) => time(name, about, found[name])))),
      found.outboxes.length > 0 &&
        h("div.card.flush", table("figures", ["Outbox", "Waiting", "Sent", "Dropped"], found.outboxes.map(outbox))),
    ],
  };
}

// The runs that agents have named, newest first.

import { actionButtons } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { address, badge, callAddress, clock, counted, empty, heading, stateBadge, tool, who } from "../parts.js";

const run = (each) =>
  h("article.card.entry", { key: each.id },
    h("div.line",
      h("div.title",
        h("h3", h("a", { href: address("calls", { envelope: each.id }), "data-stop": true }, h("bdi", each.run))),
        each.state !== "active" && badge(each.state)),
      actionButtons(each, { small: true })),
    h("p.muted", who(each.delegator), " · began ", clock(each.created_at), each.attempt && [" · attempt ", h("bdi", each.attempt)],
      ` · ${counted(each.spent.calls, "call")}, ${counted(each.spent.writes, "write")}`),
    each.latest &&
      h("p", "Latest: ", h("a", { href: callAddress(each.latest.id) }, tool(each.latest)), " ", stateBadge(each.latest), " ",
        h("span.muted", clock(each.latest.created_at))));

export default function runs({ query }) {
  let found;
  return {
    async load() {
      found = await get("runs", query);
    },
    render: () => [
      heading("Runs", "A run is the calls of one task. It can be paused, cancelled or undone as a whole."),
      found.runs.length
        ? h("div.stack", found.runs.map(run))
        : empty("No runs yet", "An agent names its run with ", h("code", "MCP_DURABLE_RUN"), " or ",
            h("code", "mcp-durable/run"), " in a request's _meta."),
      h("div.pager", h("span"),
        query.below && h("a.button", { href: address("runs") }, "Newest"),
        found.next && h("a.button", { key: "older", href: address("runs", { below: found.next }) }, "Older")),
    ],
  };
}

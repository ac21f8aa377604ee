// Who delegated what to whom, and how much of each budget is spent.

import { actionButtons } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { address, badge, callAddress, empty, heading, holder, now, number, seconds, when } from "../parts.js";

const LIMITS = {
  max_outstanding: (most) => `${most} at once`,
  max_identical: (most) => `${most} identical in a row`,
  max_depth: (most) => `${most} more levels`,
};

function gauge(label, spent, most) {
  const limited = most !== undefined;
  const share = limited ? Math.min(spent / most, 1) || Number(!most) : 0;
  return h("div.gauge",
    h("span", h("strong", number(spent)), limited && ` of ${number(most)}`, ` ${label}`),
    limited && h("span.meter", { "--share": share, "data-tone": share >= 1 ? "failed" : share >= 0.8 ? "held" : "running" }));
}

function notes(envelope) {
  const { budget, epoch, ended_at: ended, expires_at: expires, retry_at: retry, tool_call_id: call } = envelope;
  return [
    h("span.mono", envelope.id),
    ...Object.entries(LIMITS).map(([name, say]) => name in budget && say(budget[name])),
    epoch > 0 && `epoch ${epoch}`,
    envelope.isolated && "isolated",
    ended ? ["ended ", when(ended)] : expires && ["expires ", when(expires)],
    retry && seconds(retry) > now() && ["takes calls again ", when(retry)],
    call && h("a", { href: callAddress(call) }, "for one call"),
  ].filter(Boolean).map((note, index) => [index ? " · " : "", note]);
}

function branch(envelope, children) {
  const { id, budget, spent } = envelope;
  const beneath = children.get(id) ?? [];
  return h("li", { key: id },
    h("article.envelope", { "data-ended": Boolean(envelope.ended_at) },
      h("div.identity",
        h("div.title",
          h("h3", h("a", { href: address("calls", { envelope: id }), "data-stop": true }, holder(envelope))),
          badge(envelope.state),
          envelope.parent_id ? envelope.scope.map((permit) => h("code", permit)) : h("span.muted", "root")),
        h("p.muted", notes(envelope))),
      h("div.gauges",
        gauge(spent.calls === 1 && !("max_calls" in budget) ? "call" : "calls", spent.calls, budget.max_calls),
        ("max_cost" in budget || spent.cost > 0) && gauge("cost", spent.cost, budget.max_cost)),
      actionButtons(envelope, { small: true })),
    beneath.length > 0 && h("ul", beneath.map((child) => branch(child, children))));
}

function tree({ envelopes: [root, ...rest], older }) {
  const children = Map.groupBy(rest, (envelope) => envelope.parent_id);
  return h("div.card", { key: root.id },
    h("ul.tree", branch(root, children)),
    older && h("a", { href: address("envelopes", { root: root.id, below: older }) }, "Older envelopes beneath this root"));
}

export default function envelopes({ query }) {
  let found;
  return {
    async load() {
      found = await get("envelopes", query);
    },
    render() {
      const trees = found.trees.filter((each) => each.envelopes.length);
      return [
        heading("Envelopes", "Who may call what, and how much. A child spends from every ancestor's budget."),
        trees.length
          ? h("div.stack", trees.map(tree))
          : empty("No envelopes yet", "Each caller gets a root with its first call. ",
              h("code", "mcp-durable delegate"), " issues a narrower one for a sub-agent."),
        h("div.pager", h("span"),
          query.below && h("a.button", { href: address("envelopes") }, "Back to the start"),
          found.next && h("a.button", { href: address("envelopes", { below: found.next }) }, "More")),
      ];
    },
  };
}

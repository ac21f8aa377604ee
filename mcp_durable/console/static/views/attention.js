// What waits for a person, oldest first.

import { actionButtons } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { json } from "../json.js";
import {
  address, callAddress, cautions, empty, heading, inRun, number, origin, sentence, size, stateBadge, tool, when,
} from "../parts.js";
import { callTable } from "./calls.js";

const QUEUES = {
  approval: { title: "Waiting for approval", actions: ["approve", "deny"], all: { held: "approval" } },
  unknown: { title: "Unknown outcomes", actions: ["resolve"], all: { state: "unknown" } },
  blocked: { title: "Held for a login or a changed tool", actions: ["resume", "cancel"], all: { state: "held" } },
};

function why(call) {
  if (call.undo) return null;
  if (call.state === "cancelled") return "It was cancelled after sending and no answer came, so a retry is not sent.";
  if (call.state === "unknown") return "Its answer was lost, so a retry is not sent.";
  const isPlain = /^a person must approve it(;|$)/.test(call.reason); // the queue's title, or a caution, says that
  return call.reason && !isPlain && sentence(call.reason);
}

function argumentsOf(call) {
  if (call.arguments !== null) return json(call.arguments, "arguments");
  if (!call.request_bytes) return h("p.muted", "Its arguments are not stored.");
  return h("p", h("a", { href: callAddress(call.id) }, `Read its ${size(call.request_bytes)} of arguments`));
}

const card = (call, only) =>
  h("article.card.waiting", { key: call.id, "data-tone": call.uncertain ? "unknown" : call.undo ? "failed" : call.state },
    h("div.line", h("h3", h("a", { href: callAddress(call.id), "data-stop": true }, tool(call))), stateBadge(call)),
    h("p.muted", origin(call), inRun(call), " · ", when(call.created_at), call.expires_at && [" · expires ", when(call.expires_at)]),
    why(call) && h("p.why", why(call)),
    cautions(call),
    argumentsOf(call),
    actionButtons(call, { only }));

function queue(name, calls, pulse) {
  const { title, actions, all } = QUEUES[name];
  const count = Math.max(pulse.waiting[name], calls.length);
  const total = `${number(count)}${count === pulse.most_counted ? "+" : ""}`;
  return h("section.queue", { key: name, "data-size": Math.min(calls.length, 3) },
    h("div.line", h("h2", title, h("span.tally", total)),
      count > calls.length && h("a", { href: address("calls", all) }, `These are the oldest ${calls.length}. See all`)),
    h("div.cards", calls.map((call) => card(call, actions))));
}

const undoQueue = (calls) =>
  h("section.queue", { key: "undos", "data-size": Math.min(calls.length, 3) },
    h("div.line", h("h2", "Failed undos", h("span.tally", number(calls.length)))),
    h("div.cards", calls.map((call) => card(call, ["compensate"]))));

export default function attention() {
  let queues, latest, failedUndos;
  return {
    async load({ operator }) {
      const undos = operator ? get("failed-undos") : { calls: [] };
      [queues, { calls: latest }, { calls: failedUndos }] = await Promise.all([get("attention"), get("calls", { limit: 8 }), undos]);
    },
    render(pulse) {
      const waiting = Object.keys(QUEUES).filter((name) => queues[name].length);
      return [
        heading("Needs you"),
        waiting.length || failedUndos.length
          ? h("div.queues", waiting.map((name) => queue(name, queues[name], pulse)), failedUndos.length > 0 && undoQueue(failedUndos))
          : empty("Nothing needs you", "Calls that wait for an approval, and writes whose outcome is unknown, appear here."),
        latest.length > 0 &&
          h("section.latest",
            h("div.line", h("h2", "Latest calls"), h("a", { href: address("calls") }, "All calls")),
            callTable(latest)),
      ];
    },
  };
}

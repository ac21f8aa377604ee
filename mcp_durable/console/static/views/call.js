// One call: its timeline, payloads, events and receipts.

import { actionButtons } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { json } from "../json.js";
import {
  address, callLink, capital, cautions, counted, dated, duration, facts, isLocal, notice, now, runLink, seconds,
  sentence, size, stateBadge, table, tool, when, who, words,
} from "../parts.js";
import { Payload } from "../payload.js";

const TELLING = ["pause_reason", "how", "by", "client", "run_attempt", "reason", "evidence", "found", "ack", "code", "progress"];
const FLAGS = ["is_error", "delivered", "handed_off", "truncated", "escalated"];
const REQUESTS = {
  new: "Request",
  wait: "Wait",
  key: "Retry by key",
  id: "Retry by tool-call id",
  attempt: "Retry by a new attempt",
  join: "Retry, joined",
  replay: "Retry, replayed",
  tell: "Retry, not sent",
  block: "Retry, blocked",
};
const TICKS = [0, 0.25, 0.5, 0.75, 1];

const ours = (span, name) => span.attributes[`mcp_durable.${name}`];

function describe(span) {
  if (span.kind === "SERVER") {
    const outcome = { left: "caller left", handed_off: "handed off" }[ours(span, "request_outcome")];
    return [REQUESTS[ours(span, "how")] ?? "Request", outcome];
  }
  if (span.kind === "CLIENT") return [`Attempt ${ours(span, "attempt")}`, span.attributes["error.type"]];
  const name = span.name.startsWith("execute_tool") ? "Call" : capital(span.name);
  return [name, ours(span, "outcome") ?? ours(span, "terminal_state")];
}

function toneOf(span) {
  if (span.kind === "SERVER") return "cancelled";
  if (ours(span, "truncated")) return "unknown";
  if (span.attributes["error.type"]) return "failed";
  return ["approval", "job"].includes(span.name) ? "held" : span.kind === "CLIENT" ? "completed" : "running";
}

function waterfall({ spans, span_id: own }) {
  const start = Math.min(...spans.map((span) => span.start));
  const length = Math.max(...spans.map((span) => span.end ?? now()), start + 1e-4) - start;
  const rows = spans.map((span) => {
    const [name, outcome] = describe(span);
    const lasted = (span.end ?? now()) - span.start;
    const place = { "--from": (span.start - start) / length, "--for": lasted / length };
    return h("li", { key: span.span_id, class: span.parent_span_id === own && span.kind !== "SERVER" ? "child" : "top" },
      h("span.name", { title: span.name }, name, outcome && h("span.muted", ` ${words(outcome)}`)),
      h("span.track", h("span.span", { ...place, "data-tone": toneOf(span), "data-open": span.end === null })),
      h("span.lasted", duration(lasted), span.end === null && "…"));
  });
  const axis = h("li.axis", { "aria-hidden": "true" },
    h("span.name"), h("span.track", TICKS.map((at) => h("span", at ? duration(at * length) : "0"))), h("span.lasted"));
  return h("ol.waterfall", axis, rows);
}

function gist(data) {
  const said = TELLING.filter((name) => data[name]).map((name) => [`${words(name)}: `, h("bdi", String(data[name]))]);
  const parts = [...said, ...FLAGS.filter((name) => data[name]).map(words)];
  return parts.map((part, index) => [index ? " · " : "", part]);
}

const eventTable = (call) =>
  table("events", ["After", "Event", "Details"], call.events.map((event) =>
    h("tr", { key: event.seq },
      h("td", { title: dated(event.at) }, duration(Math.max(seconds(event.at) - seconds(call.created_at), 0))),
      h("td", words(event.kind)),
      h("td.muted", gist(event.data)))));

function about(call) {
  const { approval, verdict, cancel, job, usage } = call;
  const successor = call.repeated?.successor ?? verdict?.successor;
  const saying = (text) => text && [": ", h("bdi", text)];
  return facts([
    ["Effect", `${call.effect} (${call.effect_class})`],
    ["Left over", call.left_over && "Its run has since gone on without it. Keep it, or undo it."],
    ["Caller", h("a", { href: address("calls", { envelope: call.envelope_id }) }, who(call.caller))],
    ["Workspace", isLocal(call.principal) && h("a", { href: address("calls", { workspace: call.workspace }) }, who(call.workspace))],
    ["Run", call.run && [runLink(call), call.run_attempt && [", attempt ", h("bdi", call.run_attempt)]]],
    ["Schedule", call.schedule && h("a", { href: address("schedules") }, h("bdi", call.schedule))],
    ["Key", call.key && h("bdi.mono", call.key)],
    ["Tool-call id", call.tool_call_id && h("bdi.mono", call.tool_call_id)],
    ["Principal", call.principal !== call.caller && who(call.principal)],
    ["Began", dated(call.created_at)],
    ["Not before", call.not_before && dated(call.not_before)],
    ["Expires", call.expires_at && when(call.expires_at)],
    ["Attempts", usage.attempts ? `${usage.attempts}, running for ${duration(usage.running_time)}` : "none"],
    ["Cost", usage.cost && String(usage.cost)],
    ["Answer", call.answered && `${size(usage.bytes_received)}, ${call.delivered ? "delivered" : "not delivered"}`],
    ["Job", job && h("span.mono", typeof job.ref === "object" ? JSON.stringify(job.ref) : String(job.ref))],
    ["Approved", approval && ["by ", who(approval.by), saying(approval.reason)]],
    ["Cancelled", cancel && ["by ", who(cancel.by), saying(cancel.reason)]],
    ["Acknowledged", call.terminal_ack && words(call.terminal_ack)],
    ["Settled", verdict && [`as ${words(verdict.outcome)} by `, who(verdict.by), saying(verdict.evidence)]],
    ["Run again as", successor && callLink(successor)],
    ["Repeats", call.repeats && callLink(call.repeats)],
    ["Undoes", call.compensates && callLink(call.compensates)],
    ["Compensation", call.compensation && callLink(call.compensation)],
    ["Trace", h("span.mono", call.trace_id)],
  ]);
}

const receipt = ({ seq, kind, at, text }) =>
  h("details", { key: seq },
    h("summary", h("strong", kind), h("span.muted", ` #${seq} · `, when(at))), json(text, `Receipt ${seq}`));

const panel = (title, extra, ...body) => h("section.card", { key: title }, h("div.line", h("h2", title), extra), body);

export default function callView({ id, redraw }) {
  let call;
  const payloads = new Map();

  /** Fetched when it first exists, and not with each refresh, since it may be huge. */
  function payload(part, edition = "") {
    if (!payloads.has(part + edition)) payloads.set(part + edition, new Payload(id, part, redraw));
    return payloads.get(part + edition).render();
  }

  function result(pulse) {
    if (call.answered && !pulse.operator) return h("p.muted", "Only an operator can read what a server said.");
    if (call.answer_bytes) return payload("result", call.answer_bytes);
    if (call.answered) return h("p.muted", "The result is no longer stored.");
    return h("p.muted", call.ended_at ? "The server gave no answer." : "There is no answer yet.");
  }

  return {
    async load() {
      call = await get("call", { id });
    },
    render: (pulse) => [
      h("div.heading",
        h("div", h("div.title", h("h1", tool(call)), stateBadge(call)), h("p.muted.mono.id", call.id)),
        actionButtons(call)),
      call.reason && notice(call.state, sentence(call.reason)),
      cautions(call),
      call.verdict?.overridden && notice("failed", "The server's late answer contradicts the verdict, and overrides it."),
      panel("Timeline",
        call.trace_url && h("a", { href: call.trace_url, target: "_blank", rel: "noreferrer" }, "Open the trace ↗"),
        waterfall(call)),
      h("div.columns",
        h("div.stack",
          panel("Arguments", null, call.request_bytes ? payload("arguments") : h("p.muted", "They are not stored.")),
          call.pause_reason === "input" && pulse.operator && panel("Questions for the client", null, payload("questions", call.round)),
          panel("Result", null, result(pulse)),
          panel("Events",
            call.events_left_out > 0 && h("span.muted", `Without ${counted(call.events_left_out, "event")} from the middle`),
            eventTable(call))),
        h("div.stack",
          panel("Details", null, about(call),
            call.rule && h("details", h("summary", "The rule that it was accepted under"), json(call.rule, "rule"))),
          panel("Receipts", null,
            call.receipts.length
              ? call.receipts.map(receipt)
              : h("p.muted", "None yet. A worker signs one when a call is held, is cancelled or ends.")))),
    ],
  };
}

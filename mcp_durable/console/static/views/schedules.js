// The calls that are made again and again, and whether anything is there to make them.

import { actionButtons } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { json } from "../json.js";
import {
  address, badge, callAddress, clock, counted, empty, facts, heading, notice, prose, sentence, stateBadge, tool, when, who,
} from "../parts.js";

const skip = ({ first_at: first, last_at: last, count, or_more: orMore, reason }) =>
  h("p", `${counted(count, "firing")}${orMore ? " or more" : ""}, `, clock(first), count > 1 && [" to ", clock(last)], `: ${reason}`);

function schedule(each, noWorker) {
  const { name, state, last } = each;
  return h("article.card.entry", { key: name },
    h("div.line",
      h("div.title", h("h3", { tabindex: -1, "data-stop": true }, h("bdi", name)), badge(state), h("span.muted", each.timing)),
      actionButtons(each, { small: true })),
    each.reason && notice("held", prose(sentence(each.reason))),
    state === "active" && !each.has_worker && notice("failed", prose(noWorker)),
    facts([
      ["Calls", [tool(each), " in ", who(each.workspace)]],
      ["Next", each.next_at && [clock(each.next_at), h("span.muted", " · ", when(each.next_at))]],
      ["Last", last && [h("a", { href: callAddress(last.call_id) }, clock(last.at)), " ", last.state ? stateBadge(last) : last.outcome]],
      ["So far", h("a", { href: address("calls", { search: `schedule/${name}/` }) }, counted(each.fired, "firing"))],
    ]),
    each.skipped > 0 && h("details", { key: "skips" }, h("summary", `${counted(each.skipped, "firing")} skipped`), each.skips.map(skip)),
    h("details", { key: "arguments" }, h("summary", "Arguments"), json(each.arguments, "arguments")));
}

export default function schedules() {
  let found;
  return {
    async load() {
      found = await get("schedules");
    },
    render: () => [
      heading("Schedules", "Each firing is a call like any other, under the same rules and budgets."),
      found.schedules.length
        ? h("div.stack", found.schedules.map((each) => schedule(each, found.no_worker)))
        : empty("No schedules yet", h("code", "mcp-durable schedule add NAME --every 1h TOOL"), " makes one."),
    ],
  };
}

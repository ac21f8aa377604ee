// The upstreams as the journal knows them, and the workers that serve them.

import { get } from "../api.js";
import { h } from "../dom.js";
import { badge, clock, counted, empty, heading, notice, sentence, table, when } from "../parts.js";

const HEALTH = { not_served: "no worker", idle: "idle", up: "up", down: "down", skipped: "skipped" };
const LINES = { "+": "added", "-": "removed" };

const diff = (text) =>
  h("pre.code.diff", { tabindex: 0 }, text.split("\n").slice(2).map((line) => h("span", { class: LINES[line[0]] }, line)));

const change = ({ tool, at, pending, diff: text }) =>
  h("details", { key: `${tool} ${at}`, open: pending },
    h("summary", h("bdi.mono", tool), " changed ", when(at), " ", pending && badge("held", "withheld until accepted")),
    diff(text),
    pending && h("p.muted", "If the change is sound, accept it with ", h("code", "mcp-durable tools --accept SERVER/TOOL"), "."));

const repairs = (list) =>
  h("details", { key: "repairs" },
    h("summary", counted(list.length, "schema repair"),
      list.some((each) => !each.lossless) && h("span.muted", `, ${list.filter((each) => !each.lossless).length} lossy`)),
    table("repairs", ["Tool", "Where", "Repair"], list.map(({ tool, path, detail, lossless }) =>
      h("tr", h("td.mono", tool), h("td.mono.muted", path), h("td", detail, " ", !lossless && badge("held", "lossy"))))));

function server(known) {
  const { id, name, health, problems, seen_at: seen, workspaces, software, revision, tools, withheld, changes, repairs: made } = known;
  const about = [tools ? counted(tools.length, "tool") : health !== "skipped" && "It has not listed its tools", software, revision && `MCP ${revision}`];
  return h("article.card.upstream", { key: id },
    h("div.line",
      h("div.title", h("h3", { tabindex: -1, "data-stop": true }, name), badge(health, HEALTH[health])),
      h("span.muted", about.filter(Boolean).join(" · "))),
    workspaces.length > 0 && h("p.muted", workspaces.map((each, index) => [index ? " · " : "", h("bdi", each)])),
    problems.map((problem) =>
      notice(health === "skipped" ? "held" : "failed", sentence(problem),
        seen && health === "down" && [" That was at ", clock(seen), ", and it has not been seen up since."])),
    withheld.map(({ tool, reason }) => notice("held", h("bdi.mono", tool), " is withheld. ", sentence(reason))),
    changes.map(change),
    made.length > 0 && repairs(made),
    tools?.length > 0 &&
      h("details", { key: "tools" }, h("summary", "Tools"), h("p.chips", tools.map((each) => h("code", each)))));
}

const worker = (each) =>
  h("tr", { key: each.id },
    h("td", `${each.pid} on `, h("bdi", each.host)),
    h("td", each.draining ? "draining" : each.mode),
    h("td.mono.muted", [...new Set(each.workspaces.map(({ cwd }) => cwd))].map((cwd) => h("div", cwd))),
    h("td", String(each.calls)),
    h("td", when(each.started_at)));

export default function servers() {
  let found;
  return {
    async load() {
      found = await get("servers");
    },
    render: () => [
      heading("Servers", `With repairs for the ${found.profile} profile. This page starts none, and checks that the remote ones still answer.`),
      found.servers.length
        ? h("div.stack", found.servers.map(server))
        : empty("No servers seen yet", "A server appears once a client has listed its tools, or after ",
            h("code", "mcp-durable tools"), "."),
      found.workers.length > 0 &&
        h("section", h("h2", "Workers"),
          h("div.card.flush", table("workers", ["Process", "Mode", "Workspaces", "Calls", "Started"], found.workers.map(worker)))),
    ],
  };
}

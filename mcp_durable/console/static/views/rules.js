// The rule in force for each tool, and where each part of it came from.

import { get } from "../api.js";
import { h } from "../dom.js";
import { badge, counted, empty, heading, notice, prose, table } from "../parts.js";

const BADGES = {
  approval: ["held", "may ask"], deny: ["denied", "may deny"], hide: ["denied", "hidden"], compensate: ["undone", "can be undone"],
};
const isOn = ({ value }) => !["false", "null"].includes(value);

const keys = (tool) =>
  table("keys", ["Key", "Value", "From"], tool.keys.map(({ key, value, from }) =>
    h("tr", { key }, h("td.mono", key), h("td.mono", value), h("td.muted", from))));

const rule = (tool) =>
  h("details.rule", { key: tool.tool },
    h("summary", h("bdi.mono", tool.tool), " ", h("span.muted", tool.effect), " ",
      tool.keys.filter((each) => each.key !== "effect" && each.key !== "no_undo" && isOn(each))
        .map(({ key }) => [badge(...(BADGES[key] ?? ["other", key])), " "])),
    keys(tool),
    tool.notes.map((note) => h("p.muted", note)));

const server = ({ id, name, workspaces, fault }, tools) =>
  h("article.card.entry", { key: `${id} ${workspaces[0]}` },
    h("div.line",
      h("h3", { tabindex: -1, "data-stop": true }, name),
      h("span.muted", counted(tools.length, "tool"), tools[0].pack && ` · with the ${tools[0].pack} pack`)),
    workspaces.length > 0 && h("p.muted", workspaces.map((each, index) => [index ? " · " : "", h("bdi", each)])),
    fault && notice("failed", "Its rules do not load, so no write is sent. ", prose(fault)),
    h("div", tools.map(rule)));

export default function rules({ redraw }) {
  let found;
  let wanted = "";

  function oninput(event) {
    wanted = event.target.value.trim().toLowerCase();
    redraw();
  }

  function fitting(each) {
    const fits = ({ tool, keys }) => [`${each.name}/${tool}`, ...keys.map(({ key }) => key)].some((text) => text.toLowerCase().includes(wanted));
    const tools = each.tools.filter(fits);
    return tools.length > 0 && server(each, tools);
  }

  return {
    async load() {
      found = await get("rules");
    },
    render: () => [
      heading("Rules", "What holds for each tool now. Open a tool to see where each part came from."),
      found.servers.length
        ? [
            h("div.filters", h("input.wide", { type: "search", oninput, "aria-label": "Search", placeholder: "Search by tool, or by a key such as approval" })),
            h("div.stack", found.servers.map(fitting)),
          ]
        : empty("No tools seen yet", "A server's rules appear once a client has listed its tools, or after ", h("code", "mcp-durable tools"), "."),
    ],
  };
}

// The dialog that undoes a call, a run or an envelope: first the plan, and then how each undo goes.

import { get } from "./api.js";
import { Dialog } from "./dialog.js";
import { h } from "./dom.js";
import { glimpse, json } from "./json.js";
import {
  badge, callLink, clock, counted, kindOf, nameOf, notice, number, prose, sentence, shortNames, tool, whose,
} from "./parts.js";

const STALE = "What there is to undo has changed since this plan was made. Nothing was sent.";
const STATUS = { no_undo: "cannot be undone", changed: "changed since" };
const OBSTACLES = ["no_undo", "changed", "failed", "unknown"];

const step = ({ arguments: text, characters }) => [
  json(text, "The compensation's arguments"),
  characters > text.length && h("p.muted", `These are the first ${number(text.length)} of ${number(characters)} characters.`),
];

const row = (each, workspaces) =>
  h("li", { key: each.id },
    h("div.line", tool(each), badge(each.status, STATUS[each.status])),
    h("p.mono", glimpse(each.summary)),
    h("p.muted", each.sent_at && [clock(each.sent_at), " · "],
      workspaces.size > 1 && [h("bdi", workspaces.get(each.workspace)), " · "], callLink(each.id)),
    h("p", prose(sentence(each.detail))),
    each.undo && h("details", { open: !each.captured }, h("summary", "What would be sent"), [each.undo, ...each.then].map(step)));

function summary({ dry_run: isPlan, counts, total }) {
  const count = (...statuses) => statuses.reduce((sum, status) => sum + (counts[status] ?? 0), 0);
  const obstacles = count(...OBSTACLES) ? ` ${counted(count(...OBSTACLES), "call")} cannot be undone.` : "";
  if (!total) return "There is nothing to undo.";
  if (isPlan && !count("to_undo")) return `There is nothing to send.${obstacles}`;
  if (isPlan) return `This plan undoes ${counted(count("to_undo"), "call")}, latest first.${obstacles} Nothing has been sent.`;
  const open = count("under_way") ? `, and ${number(count("under_way"))} under way` : "";
  return `What came of it: ${number(count("undone"))} of ${counted(total, "call")} undone${open}.`;
}

export class Undoing extends Dialog {
  #plan = null;
  #isStale = false;
  /** Where the calls stood when the plan was made. */
  #basis;
  #version;

  constructor(subject) {
    super();
    Object.assign(this, { subject, title: ["Compensate ", nameOf(subject)], subtitle: whose(subject) });
  }

  open() {
    super.open();
    this.#makePlan();
  }

  /** Making a plan may start a server, so this stands in for it in noticing a change. */
  async #standing() {
    const { id } = this.subject;
    const calls = kindOf(this.subject) === "call" ? [await get("call", { id })] : (await get("calls", { envelope: id, effect: "changed" })).calls;
    return JSON.stringify(calls.filter((call) => !call.compensates).map((call) => [call.id, call.effect, call.undo]));
  }

  async #makePlan() {
    [this.#plan, this.#isStale, this.busy] = [null, false, true];
    this.draw();
    this.#basis = await this.#standing().catch(() => null);
    await this.send({ action: "plan", id: this.subject.id }, (plan) => {
      this.#plan = plan;
      this.over = !plan.to_undo;
    });
  }

  #goneStale() {
    [this.#isStale, this.over, this.message] = [true, false, notice("held", STALE)];
  }

  async journalAt(version) {
    const plan = this.#plan;
    if (!plan || this.busy || this.#isStale || version === this.#version) return;
    this.#version = version;
    try {
      if (!plan.dry_run) await this.#follow(plan);
      else if ((await this.#standing()) !== this.#basis && plan === this.#plan && !this.busy) this.#goneStale();
    } catch {
      this.#version = null; // the next pulse tries again
    }
    this.draw();
  }

  async #follow({ calls, counts }) {
    const open = calls.filter((each) => each.status === "under_way");
    const { undos } = open.length ? await get("undos", { ids: open.map((each) => each.id).join(" ") }) : { undos: {} };
    for (const each of open.filter(({ id }) => undos[id])) {
      const { status, detail } = undos[each.id];
      counts[each.status]--;
      counts[status] = (counts[status] ?? 0) + 1;
      Object.assign(each, { status, detail });
    }
  }

  failed(failure, { action }) {
    super.failed(failure);
    if (action === "plan") this.over = true;
    else if (failure.status === 409) this.#goneStale();
  }

  confirm() {
    if (this.#isStale) return this.#makePlan();
    this.send({ action: "compensate", id: this.subject.id, plan: this.#plan.digest }, (report) => {
      [this.#plan, this.over] = [report, true];
      if (report.notes.length) this.message = notice("held", prose(report.notes.join("\n")));
    });
  }

  get button() {
    if (this.#isStale) return { label: "Show the new plan", tone: "primary" };
    return { label: `Compensate ${kindOf(this.subject)}`, tone: "danger" };
  }

  body() {
    const plan = this.#plan;
    if (!plan) return this.busy && h("p.muted", "Working out the plan…");
    const workspaces = shortNames(plan.calls.map((each) => each.workspace));
    return [
      h("p", summary(plan)),
      h("ol.plan", { "data-stale": this.#isStale }, plan.calls.map((each) => row(each, workspaces))),
      plan.total > plan.calls.length &&
        notice("held", prose(`There are ${number(plan.total - plan.calls.length)} more calls than these. \`mcp-durable compensate --dry-run ${plan.id}\` lists them all.`)),
    ];
  }
}

// Acting on a call or an envelope. Each action is confirmed in a dialog that live updates never touch,
// so what a person confirms is what they read, even if the list behind it has moved.

import { post } from "./api.js";
import { draw, h } from "./dom.js";
import { json } from "./json.js";
import { badge, cautions, counted, holder, inRun, notice, number, origin, prose, sentence, tool, who } from "./parts.js";
import { Payload } from "./payload.js";

const LABELS = {
  approve: "Approve",
  deny: "Deny",
  resolve: "Settle",
  resume: "Resume",
  pause: "Pause",
  compensate: "Compensate",
  cancel: "Cancel",
};
const DONE = {
  approve: "Approved",
  deny: "Denied",
  resolve: "Settled",
  resume: "Resumed",
  pause: "Paused",
  cancel: "Cancelled",
};
const ON_A_CALL = {
  approve: "It may then be sent once, with exactly these arguments.",
  deny: "Nothing will be sent. The agent is told your reason.",
  resolve: "It was sent, and no answer came. Check at the server, then say what happened. The first verdict stands.",
  resume: "It goes on from where it was held.",
  pause: "It stays held until someone resumes it.",
  cancel: "If it was sent, the cancel is passed to its server. What has already taken effect is not undone.",
};
const ON_AN_ENVELOPE = {
  resume: "The calls that its pause held go on.",
  pause: "New calls in it and beneath it are held until it is resumed. Running calls go on.",
  cancel: "Every open call in it and beneath it is cancelled, and every token beneath it is dead for good.",
};
const CHANGED = "Its tool or server changed while it waited. Resuming accepts them as they are now, and lets it be sent.";
const VERDICTS = {
  applied: ["Applied", "It took effect."],
  not_applied: ["Not applied", "It did not take effect, so the agent may make the call anew."],
  run_again: ["Run again", "Send it again, and accept the risk of a duplicate."],
};

const dialog = document.getElementById("dialog");
const toast = document.getElementById("toast");
let current = null;
let fading;

function announce(...text) {
  draw(toast, h("p", text));
  clearTimeout(fading);
  fading = setTimeout(() => draw(toast), 6000);
}

const field = (name, label, props) => h("label.field", h("span", label), h("textarea", { name, rows: 2, ...props }));

const verdictFields = () => [
  h("fieldset.choices", h("legend", "What happened?"),
    Object.entries(VERDICTS).map(([value, [label, about]]) =>
      h("label", h("input", { type: "radio", name: "outcome", value, required: true }),
        h("span", h("strong", label), h("span.muted", about))))),
  field("evidence", "Evidence", { required: true, placeholder: "What you checked, and what it showed" }),
];

function planList({ calls, total }) {
  if (!total) return h("p.muted", "There is nothing to undo.");
  return [
    h("ol.plan", calls.map((each) =>
      h("li", { key: each.id },
        h("div.line", tool(each), badge(each.status)),
        h("p.muted", sentence(each.detail)),
        each.undo && json(each.undo.arguments, "The compensation's arguments")))),
    total > calls.length && notice("held", `The plan has ${number(total - calls.length)} more calls than these.`),
  ];
}

let opened = 0;

class Confirmation {
  key = ++opened;
  /** Once set, there is nothing left to confirm. */
  over = false;
  busy = false;
  message = null;

  constructor(action, subject) {
    Object.assign(this, { action, subject, isCall: "tool" in subject });
    if (this.isCall && action !== "compensate" && subject.arguments === null && subject.request_bytes) {
      this.payload = new Payload(subject.id, "arguments", () => this.draw());
    }
    if (action === "compensate") this.send({ action: "plan" }, (plan) => (this.plan = plan));
  }

  async send(order, then) {
    Object.assign(this, { busy: true, message: null });
    this.draw();
    try {
      then(await post("actions", { id: this.subject.id, ...order }));
    } catch (failure) {
      this.message = notice("failed", prose(failure.message));
      this.over = ["moved_on", "not_found", "paused"].includes(failure.code) || order.action === "plan";
    }
    this.busy = false;
    if (this.message && !(current === this && dialog.open)) announce(this.message.children);
    this.draw();
    if (this.over && current === this) dialog.querySelector(".close").focus();
    dispatchEvent(new Event("acted"));
  }

  submit(event) {
    event.preventDefault();
    if (!this.ready) return;
    const order = { action: this.action, plan: this.plan?.digest, ...Object.fromEntries(new FormData(event.target)) };
    this.send(order, (record) => {
      if (record.notes.length) this.message = notice("held", prose([`${DONE[this.action] ?? "Begun"}.`, ...record.notes].join("\n")));
      if (this.plan) this.plan = record;
      this.over = Boolean(this.plan || this.message);
      if (this.over) return;
      if (current === this) dialog.close();
      const calls = record.cancelled ? `, with ${counted(record.cancelled.length, "open call")}` : "";
      announce(`${DONE[this.action]} `, this.name, `${calls}.`);
    });
  }

  get name() {
    return this.isCall ? tool(this.subject) : holder(this.subject);
  }

  get ready() {
    if (this.busy || this.over) return false;
    if (this.action === "compensate") return this.plan?.to_undo > 0;
    return this.action !== "approve" || (this.payload?.loaded ?? true);
  }

  body() {
    const { action, subject, plan } = this;
    if (action === "compensate") {
      if (!plan) return this.busy && h("p.muted", "Working out the plan…");
      const about = `This plan undoes ${counted(plan.to_undo, "call")}, latest first. Nothing has been sent.`;
      return [h("p", plan.dry_run ? about : "What came of it:"), planList(plan)];
    }
    const changed = action === "resume" && subject.pause_reason === "tool_changed";
    return [
      h("p", changed ? CHANGED : (this.isCall ? ON_A_CALL : ON_AN_ENVELOPE)[action]),
      (changed || action === "resolve") && subject.reason && notice(subject.state, sentence(subject.reason)),
      cautions(subject),
      h("div.arguments", this.payload?.render() ?? (subject.arguments && json(subject.arguments, "arguments"))),
      action === "resolve" && verdictFields(),
      ["approve", "deny", "cancel"].includes(action) && field("reason", "Reason (optional)"),
    ];
  }

  draw() {
    if (current !== this) return;
    const label = `${LABELS[this.action]} ${this.isCall ? "call" : "envelope"}`;
    const onkeydown = (event) =>
      event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.requestSubmit();
    const tone = ["deny", "cancel", "compensate"].includes(this.action) ? "danger" : "primary";
    draw(dialog,
      h("form", { key: this.key, onsubmit: (event) => this.submit(event), onkeydown },
        h("header",
          h("h2", { id: "dialog-title", tabindex: -1, autofocus: true }, `${LABELS[this.action]} `, this.name),
          h("p.muted", this.isCall ? [origin(this.subject), inRun(this.subject), " · "] : this.subject.parent_id && [who(this.subject.principal), " · "],
            h("span.mono.id", this.subject.id))),
        h("div.body", this.body()),
        h("footer", this.message,
          h("button.close", { type: "button", onclick: () => dialog.close() }, this.over ? "Close" : "Go back"),
          !this.over && h(`button.${tone}`, { "aria-disabled": String(!this.ready) }, label))));
  }
}

function confirm(action, subject) {
  current = new Confirmation(action, subject);
  current.draw();
  dialog.showModal();
}

export const watchDialog = (version) => {};

/** The buttons for what the record says can be done. */
export function actionButtons(subject, { only = Object.keys(LABELS), small = false } = {}) {
  const offered = only.filter((action) => subject.actions.includes(action));
  return h("div.actions", offered.map((action) => {
    const leads = ["approve", "resolve", "resume"].includes(action);
    const props = { key: action, type: "button", class: `${leads ? "primary" : "plain"} ${small ? "small" : ""}` };
    return h("button", { ...props, onclick: () => confirm(action, subject) }, LABELS[action]);
  }));
}

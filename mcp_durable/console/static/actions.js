// Acting on a call, an envelope or a schedule. Each action is confirmed in a dialog.

import { announce, Dialog } from "./dialog.js";
import { h } from "./dom.js";
import { json } from "./json.js";
import { cautions, counted, kindOf, nameOf, notice, prose, sentence, whose } from "./parts.js";
import { Payload } from "./payload.js";
import { Undoing } from "./undoing.js";

const LABELS = {
  approve: "Approve",
  deny: "Deny",
  resolve: "Settle",
  resume: "Resume",
  pause: "Pause",
  compensate: "Compensate",
  cancel: "Cancel",
  remove: "Remove",
};
const DONE = {
  approve: "Approved",
  deny: "Denied",
  resolve: "Settled",
  resume: "Resumed",
  pause: "Paused",
  cancel: "Cancelled",
  remove: "Removed",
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
const ON_A_SCHEDULE = {
  resume: "It fires again, from its next time on.",
  pause: "It does not fire until it is resumed.",
  remove: "It never fires again, and a firing that has not been sent is cancelled.",
};
const MEANINGS = { call: ON_A_CALL, envelope: ON_AN_ENVELOPE, run: ON_AN_ENVELOPE, schedule: ON_A_SCHEDULE };
const CHANGED = "Its tool or server changed while it waited. Resuming accepts them as they are now, and lets it be sent.";
const VERDICTS = {
  applied: ["Applied", "It took effect."],
  not_applied: ["Not applied", "It did not take effect, so the agent may make the call anew."],
  run_again: ["Run again", "Send it again, and accept the risk of a duplicate."],
};

const field = (name, label, props) => h("label.field", h("span", label), h("textarea", { name, rows: 2, ...props }));

const verdictFields = () => [
  h("fieldset.choices", h("legend", "What happened?"),
    Object.entries(VERDICTS).map(([value, [label, about]]) =>
      h("label", h("input", { type: "radio", name: "outcome", value, required: true }),
        h("span", h("strong", label), h("span.muted", about))))),
  field("evidence", "Evidence", { required: true, placeholder: "What you checked, and what it showed" }),
];

class Confirmation extends Dialog {
  constructor(action, subject) {
    super();
    const kind = kindOf(subject);
    Object.assign(this, { action, subject, kind, title: [`${LABELS[action]} `, nameOf(subject)], subtitle: whose(subject) });
    this.button = { label: `${LABELS[action]} ${kind}`, tone: ["deny", "cancel", "remove"].includes(action) ? "danger" : "primary" };
    if (kind === "call" && subject.arguments === null && subject.request_bytes) {
      this.payload = new Payload(subject.id, "arguments", () => this.draw());
    }
  }

  get ready() {
    return super.ready && (this.action !== "approve" || (this.payload?.loaded ?? true));
  }

  confirm(fields) {
    const { action, subject, kind } = this;
    const order = kind === "schedule" ? { action: `${action}_schedule`, id: subject.name } : { action, id: subject.id };
    this.send({ ...order, ...fields }, (record) => {
      if (record.notes.length) {
        this.message = notice("held", prose(["It is recorded.", ...record.notes].join(" ")));
        this.over = true;
        return;
      }
      this.close();
      const calls = Array.isArray(record.cancelled) ? `, with ${counted(record.cancelled.length, "open call")}` : "";
      announce(`${DONE[action]} `, nameOf(subject), `${calls}.`);
    });
  }

  body() {
    const { action, subject, kind } = this;
    const changed = action === "resume" && subject.pause_reason === "tool_changed";
    return [
      h("p", changed ? CHANGED : MEANINGS[kind][action]),
      (changed || action === "resolve") && subject.reason && notice(subject.state, sentence(subject.reason)),
      cautions(subject),
      h("div.arguments", this.payload?.render() ?? (subject.arguments && json(subject.arguments, "arguments"))),
      action === "resolve" && verdictFields(),
      ["approve", "deny", "cancel"].includes(action) && field("reason", "Reason (optional)"),
    ];
  }
}

const dialogFor = (action, subject) => (action === "compensate" ? new Undoing(subject) : new Confirmation(action, subject));

/** The buttons for what the record says can be done. */
export function actionButtons(subject, { only = Object.keys(LABELS), small = false } = {}) {
  const offered = only.filter((action) => subject.actions.includes(action));
  return h("div.actions", offered.map((action) => {
    const leads = ["approve", "resolve", "resume"].includes(action);
    const props = { key: action, type: "button", class: `${leads ? "primary" : "plain"} ${small ? "small" : ""}` };
    return h("button", { ...props, onclick: () => dialogFor(action, subject).open() }, LABELS[action]);
  }));
}

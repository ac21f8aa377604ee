// The one dialog. It never redraws what a person is asked to confirm, even if the list behind it has moved.

import { post } from "./api.js";
import { draw, h } from "./dom.js";
import { notice, prose } from "./parts.js";

const element = document.getElementById("dialog");
const toast = document.getElementById("toast");
let current = null;
let opened = 0;
let fading;

export function announce(...text) {
  draw(toast, h("p", text));
  clearTimeout(fading);
  fading = setTimeout(() => draw(toast), 6000);
}

/** With each pulse, so that an open dialog can tell when what it shows is no longer so. */
export const tellDialog = (version) => current?.isOpen && current.journalAt(version);

/** A kind of dialog gives its `title`, `subtitle`, `body()`, `button` and `confirm(fields)`. */
export class Dialog {
  #key = ++opened;
  /** Once set, there is nothing left to confirm. */
  over = false;
  busy = false;
  message = null;

  open() {
    current = this;
    this.draw();
    element.showModal();
  }

  close() {
    if (current === this) element.close();
  }

  get isOpen() {
    return current === this && element.open;
  }

  get ready() {
    return !this.busy && !this.over;
  }

  journalAt() {}

  failed(failure) {
    this.message = notice("failed", prose(failure.message));
    this.over = ["moved_on", "not_found", "paused"].includes(failure.code);
  }

  async send(order, then) {
    Object.assign(this, { busy: true, message: null });
    this.draw();
    try {
      then(await post("actions", order));
    } catch (failure) {
      this.failed(failure, order);
    }
    this.busy = false;
    if (this.message && !this.isOpen) announce(this.message.children);
    this.draw();
    if (this.over && current === this) element.querySelector(".close").focus();
    dispatchEvent(new Event("acted"));
  }

  draw() {
    if (current !== this) return;
    const onsubmit = (event) => {
      event.preventDefault();
      if (this.ready) this.confirm(Object.fromEntries(new FormData(event.target)));
    };
    const onkeydown = (event) =>
      event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.requestSubmit();
    const { label, tone } = this.button;
    draw(element,
      h("form", { key: this.#key, onsubmit, onkeydown },
        h("header",
          h("h2", { id: "dialog-title", tabindex: -1, autofocus: true }, this.title),
          h("p.muted", this.subtitle)),
        h("div.body", this.body()),
        h("footer", this.message,
          h("button.close", { type: "button", onclick: () => element.close() }, this.over ? "Close" : "Go back"),
          !this.over && h(`button.${tone}`, { "aria-disabled": String(!this.ready) }, label))));
  }
}

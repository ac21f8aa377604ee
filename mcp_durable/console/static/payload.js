// A call's arguments, result or questions, a page at a time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { json } from "./json.js";
import { notice, number } from "./parts.js";

export class Payload {
  #shown = null;
  #failure = null;
  #asked = 0;

  constructor(id, part, redraw) {
    Object.assign(this, { id, part, redraw });
    this.ready = this.#turnTo(1);
  }

  async #turnTo(page) {
    const asked = ++this.#asked;
    try {
      const found = await get("payload", { id: this.id, part: this.part, page });
      if (asked !== this.#asked) return;
      this.#shown = { ...found, block: json(found.text, this.part, { inString: found.in_string }) };
      this.#failure = null;
    } catch (failure) {
      this.#failure = failure;
    }
    this.redraw();
  }

  get loaded() {
    return Boolean(this.#shown);
  }

  render() {
    const retry = h("button.small", { type: "button", onclick: () => this.#turnTo(this.#shown?.page ?? 1) }, "Try again");
    const failure = this.#failure && notice("failed", this.#failure.message, " ", retry);
    if (!this.#shown) return failure || h("p.muted", "Loading…");
    const { page, pages, characters, block } = this.#shown;
    const button = (label, to) => {
      const stuck = to < 1 || to > pages || to === page; // not `disabled`, which would drop the focus
      const onclick = () => stuck || this.#turnTo(to);
      return h("button.small", { type: "button", "aria-disabled": String(stuck), onclick }, label);
    };
    return [
      failure,
      pages > 1 &&
        h("div.pager",
          h("span", h("strong", `Page ${number(page)} of ${number(pages)}`), ` · ${number(characters)} characters`),
          button("First", 1), button("Previous", page - 1), button("Next", page + 1), button("Last", pages)),
      h("div", { key: page }, block),
    ];
  }
}

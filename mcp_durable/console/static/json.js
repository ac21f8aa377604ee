// JSON text, coloured and never parsed, so that no number in it is rounded.

import { h } from "./dom.js";

const TOKEN = /("(?:[^"\\\n]|\\.)*(?:"|$))(:?)|(-?\d[\d.eE+-]*|true|false|null)|[^"\d\-tfn]+|[^]/g;
const ESCAPE = /\\(.)/g;
const PLAIN = { n: "\n", t: "⇥   ", '"': '"', "\\": "\\" };
const MOST_BLANK = 2;
const MOST_IN_SIGHT = 13;

/** JSON on one line, with a mark for each line break. */
export const glimpse = (text) => text.replace(ESCAPE, (whole, letter) => (letter === "n" ? "↵" : whole));

/** Blank lines are counted, so that they cannot pass for the end of the text. */
function linesOf(text) {
  const found = [];
  let blank = [];
  for (const line of [...text.split("\n"), null]) {
    if (line?.trim() === "") {
      blank.push(h("span.text", line));
      continue;
    }
    found.push(blank.length > MOST_BLANK ? h("span.gap", `${blank.length} blank lines`) : blank);
    if (line !== null) found.push(h("span.text", line));
    blank = [];
  }
  return found;
}

/**
 * A string with line breaks gets a box of its own, which scrolls. So no line of it can pose as another argument,
 * or push one out of sight.
 */
function string(token, { opens = true } = {}) {
  const [, inner, closing] = token.match(/^"((?:[^"\\]|\\.)*)("?)/);
  const text = inner.replace(ESCAPE, (whole, letter) => (letter === "r" ? "\r" : PLAIN[letter] ?? whole));
  if (!text.includes("\n")) return h("bdi.string", { dir: "ltr" }, opens ? token : token.slice(1));
  const lines = linesOf(text).flat();
  const count = `${text.split("\n").length} lines${lines.length > MOST_IN_SIGHT ? ": scroll to read them all" : ""}`;
  return h("span.string", opens && '"', h("span.lines-count", count), h("span.lines", { tabindex: 0 }, lines), closing);
}

/** Each string is isolated, so right-to-left text cannot reorder a line. A page of a payload may begin inside one. */
export function json(text, label, { inString = false } = {}) {
  const parts = [];
  for (const { 0: whole, 1: token, 2: colon, 3: literal, index } of `${inString ? '"' : ""}${text}`.matchAll(TOKEN)) {
    const opens = !(inString && index === 0);
    if (colon) parts.push(h("bdi.key", { dir: "ltr" }, opens ? token : token.slice(1)), colon);
    else if (token) parts.push(string(token, { opens }));
    else if (literal) parts.push(h("span.literal", literal));
    else if (typeof parts.at(-1) === "string") parts[parts.length - 1] += whole;
    else parts.push(whole);
  }
  return h("pre.code", { tabindex: 0, role: "group", "aria-label": label }, parts);
}

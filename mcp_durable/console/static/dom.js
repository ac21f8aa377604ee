// Draws the page. Every string becomes text here, and nowhere does one become markup.
// A redraw changes only what differs, so focus, selections, open sections and typing survive it.

// What is invisible, reorders its neighbours, or cannot be encoded. A line feed is shown as one.
const INVISIBLE = /(?!\n)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800\ufffc]/u;
// Where one of those shapes what stands before it, as part of an emoji or a word, it is seen. core/plain.py agrees.
const tags = (code) => String.fromCodePoint(...[...`${code}\x7f`].map((each) => 0xe0000 + each.codePointAt(0)));
const SHAPING = [
  /(?<=\p{Extended_Pictographic})[\ufe0e\ufe0f]|(?<=[0-9#*])\ufe0f(?=\u20e3)/u.source,
  /(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\ufe0f?)\u200d(?=\p{Extended_Pictographic})/u.source,
  /(?<=[\u0620-\u06d3\u0710-\u074f\u0900-\u0dff])[\u200c\u200d]/u.source,
  `(?<=\u{1f3f4})(?:${["gbeng", "gbsct", "gbwls"].map(tags).join("|")})`,
];
const SUSPECT = new RegExp(`(?=${INVISIBLE.source})(?:${SHAPING.join("|")}|((?:${INVISIBLE.source})+))`, "gu");

/** The runs of a text, by turns seen and unseen. */
function runs(text) {
  const found = [];
  let from = 0;
  for (const { 1: unseen, index } of text.matchAll(SUSPECT)) {
    if (!unseen) continue;
    found.push(text.slice(from, index), unseen);
    from = index + unseen.length;
  }
  return [...found, text.slice(from)];
}

const escaped = (run) =>
  run.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const plain = (text) =>
  runs(text).map((part, index) => (index % 2 ? escaped(part) : part)).join("");

function pieces(child) {
  if (child === null || child === undefined || child === false || child === "") return [];
  if (typeof child === "object") return [child];
  return runs(String(child))
    .map((part, index) => (index % 2 ? h("span.escape", { title: "An invisible character" }, escaped(part)) : part))
    .filter(Boolean);
}

/** Describes an element: h("a.button", {href}, "Open"). Siblings that come and go need a `key`. */
export function h(selector, ...rest) {
  const first = rest[0];
  const { key, ...props } = first?.constructor === Object && !first.tag ? rest.shift() : {};
  const [tag, ...classes] = selector.split(".");
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, key, props, children: rest.flat(Infinity).flatMap(pieces) };
}

const drawn = new WeakMap();

function assign(element, name, value) {
  // A handler's result is dropped, since `false` would cancel the event.
  if (name.startsWith("on")) element[name] = value ? (event) => void value(event) : null;
  else if (name.startsWith("--")) element.style.setProperty(name, value);
  else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : plain(String(value)));
}

function update(node, wanted) {
  if (typeof wanted === "string") {
    if (node.data !== wanted) node.data = wanted;
    return;
  }
  const before = drawn.get(node);
  if (before?.wanted === wanted) return;
  const had = before?.wanted.props ?? {};
  for (const name of Object.keys({ ...had, ...wanted.props })) {
    if (had[name] !== wanted.props[name]) assign(node, name, wanted.props[name]);
  }
  drawn.set(node, { wanted });
  patch(node, wanted.children);
}

/** Names each of a list of siblings: by its key, or else as the nth of its tag and first class. */
function names(list) {
  const counts = new Map();
  return list.map((each) => {
    const kind = each?.tag ? `${each.tag}.${each.props.class?.split(" ")[0]}#${each.key}` : "text";
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return `${kind} ${counts.get(kind)}`;
  });
}

function patch(parent, children) {
  const nodes = [...parent.childNodes];
  const present = new Map(names(nodes.map((node) => drawn.get(node)?.wanted)).map((name, at) => [name, nodes[at]]));
  const placed = names(children).map((name, at) => {
    const wanted = children[at];
    return present.get(name) ?? (wanted.tag ? document.createElement(wanted.tag) : new Text());
  });
  const kept = new Set(placed);
  for (const node of nodes) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  placed.forEach((node, at) => {
    update(node, children[at]);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next); // moving a node would take its focus, so the others are put before it
  });
}

export function draw(parent, ...children) {
  if (!drawn.has(parent)) parent.replaceChildren();
  drawn.set(parent, {});
  patch(parent, children.flat(Infinity).flatMap(pieces));
}

// The frame around the views: routing, the pulse that keeps them live, signing in, the theme and the keys.
//
// A view is a function of {id, query, redraw} that returns {load(pulse), render(pulse)}.

import { get, signIn, signInFromLink, signOut, token } from "./api.js";
import { tellDialog } from "./dialog.js";
import { draw, h } from "./dom.js";
import { address, counted, empty, notice, number, setClock } from "./parts.js";
import { beginScrolling, restoreScrolling } from "./scrolling.js";
import attention from "./views/attention.js";
import call from "./views/call.js";
import calls from "./views/calls.js";
import envelopes from "./views/envelopes.js";
import recovery from "./views/recovery.js";
import rules from "./views/rules.js";
import runs from "./views/runs.js";
import schedules from "./views/schedules.js";
import servers from "./views/servers.js";

const TABS = [
  { path: "", title: "Needs you", open: attention, forApprovers: true },
  { path: "calls", title: "Calls", open: calls, forApprovers: true },
  { path: "runs", title: "Runs", open: runs },
  { path: "schedules", title: "Schedules", open: schedules },
  { path: "envelopes", title: "Envelopes", open: envelopes },
  { path: "servers", title: "Servers", open: servers, isSlow: true },
  { path: "rules", title: "Rules", open: rules, isSlow: true },
  { path: "recovery", title: "Recovery", open: recovery },
];
const PULSE_EVERY = 750;
const PULSE_HIDDEN = 5000;
const RELOAD_ANYWAY = 4000; // health and receipts change with no event
const THEME = "mcp-durable-theme";

const top = document.getElementById("top");
const main = document.getElementById("main");
const dialog = document.getElementById("dialog");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

let page, pulse, refusal, outage, timer;
let beats = 0;

const tabs = () => TABS.filter((tab) => tab.forApprovers || pulse?.operator);

function route() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = path.split("/");
  const tab = TABS.find((each) => each.path === section) ?? TABS[0];
  const open = tab.path === "calls" && id ? call : tab.open;
  const query = Object.fromEntries(new URLSearchParams(search));
  page = { tab, key: (page?.key ?? 0) + 1, view: open({ id, query, redraw }), loadedAt: 0 };
}

async function reload(shown, version) {
  if (shown.loading) return;
  shown.loading = true;
  try {
    await shown.view.load(pulse);
    Object.assign(shown, { version, failure: null, loaded: true });
  } catch (failure) {
    Object.assign(shown, { version, failure });
  }
  Object.assign(shown, { loading: false, loadedAt: Date.now() });
  redraw();
}

async function beat() {
  const mine = ++beats;
  clearTimeout(timer);
  try {
    const found = await get("pulse");
    if (mine !== beats) return;
    [pulse, refusal, outage] = [found, null, null];
    setClock(pulse.now);
    tellDialog(pulse.version);
    if (!tabs().includes(page.tab)) location.replace(address(""));
    const stale = (page.version !== pulse.version && !page.tab.isSlow) || Date.now() - page.loadedAt > RELOAD_ANYWAY;
    if (stale && tabs().includes(page.tab) && !(document.hidden && page.loaded)) reload(page, pulse.version);
  } catch (failure) {
    if (mine !== beats) return;
    if ([401, 403].includes(failure.status)) refusal = failure;
    else outage = failure;
  }
  redraw();
  if (!refusal) timer = setTimeout(beat, document.hidden ? PULSE_HIDDEN : PULSE_EVERY);
}

function signInForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.token.value.trim());
    beat();
  };
  return h("form.sign-in.card", { onsubmit },
    h("h1", "Sign in"),
    token() ? notice("failed", refusal.message) : h("p.muted", refusal.message),
    h("label.field", h("span", "Token"),
      h("input", { name: "token", type: "password", required: true, autocomplete: "off", autofocus: true })),
    h("button.primary", "Sign in"));
}

const isDark = () => (localStorage.getItem(THEME) ?? (prefersDark.matches ? "dark" : "light")) === "dark";

function switchTheme() {
  const dark = !isDark();
  if (dark === prefersDark.matches) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, dark ? "dark" : "light");
  redraw();
}

function leave() {
  signOut();
  route();
  beat();
}

function header(waiting) {
  const links = tabs().map((tab) =>
    h("a", { href: address(tab.path), "aria-current": tab === page.tab && "page" },
      tab.title, tab === TABS[0] && waiting > 0 && h("span.count", number(waiting))));
  const signedIn = pulse && !refusal;
  return h("div.bar",
    h("a.brand", { href: address("") }, h("img", { src: "icon.svg", alt: "" }), "mcp-durable"),
    signedIn && h("nav", { "aria-label": "Views" }, links),
    h("div.corner",
      signedIn && h("span.live", { "data-tone": outage ? "failed" : "completed" },
        outage ? "Offline" : `Live · ${counted(pulse.workers, "worker")}`),
      h("button.quiet.small", { onclick: switchTheme }, isDark() ? "Light" : "Dark"),
      signedIn && h("button.quiet.small", { onclick: leave, title: `Signed in as ${pulse.actor}` }, "Sign out")));
}

function content() {
  if (refusal) return signInForm();
  const { failure, loaded, view, key } = page;
  const trouble = outage ?? failure;
  if (!loaded) return trouble && empty("This cannot be shown", trouble.message);
  return [trouble && notice("failed", trouble.message), h("div.view", { key }, view.render(pulse))];
}

function redraw() {
  const { approval = 0, unknown = 0, blocked = 0 } = (!refusal && pulse?.waiting) || {};
  const waiting = approval + unknown + blocked;
  const focused = main.contains(document.activeElement);
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  document.title = `${waiting ? `(${waiting}) ` : ""}${page.tab.title} · mcp-durable`;
  draw(top, header(waiting));
  draw(main, content());
  if (page.loaded) restoreScrolling();
  if (focused && document.activeElement === document.body) main.focus({ preventScroll: true });
}

function step(by) {
  const stops = [...main.querySelectorAll("[data-stop]")];
  const at = stops.findIndex((stop) => (stop.closest("tr, article, li") ?? stop).contains(document.activeElement));
  stops[at < 0 ? 0 : at + by]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
  if (event.target.matches("input, textarea, select")) return;
  const search = main.querySelector("[type=search]");
  if (tabs()[event.key - 1]) location.hash = address(tabs()[event.key - 1].path);
  else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  else if (event.key === "/" && search) search.focus();
  else return;
  event.preventDefault();
}

async function arrive() {
  await signInFromLink().catch(() => {}); // a spent ticket leads to the sign-in form
  route();
  dialog.close();
  beginScrolling();
  redraw();
  await beat();
}

addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  arrive();
});
addEventListener("acted", beat);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => refusal || beat());
prefersDark.addEventListener("change", redraw);
arrive();

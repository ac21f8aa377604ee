// Keeps the scroll position with each entry of the history, for a reload and for Back.
// The browser would do that, but it tries before the view has been fetched, when the page is still empty.

const PATIENCE = 3000;

let wanted = null;
let saving;

history.scrollRestoration = "manual";

const save = () => wanted || history.replaceState({ scrolled: scrollY }, "");

/** For a new page: where it was left, or else its top. */
export function beginScrolling() {
  clearTimeout(saving);
  wanted = history.state?.scrolled ? { y: history.state.scrolled } : null;
  scrollTo(0, 0);
}

/** After each redraw of a view that has loaded. Its parts may come one by one, so this tries for a while. */
export function restoreScrolling() {
  if (!wanted) return;
  wanted.until ??= Date.now() + PATIENCE;
  const isOver = Date.now() > wanted.until;
  if (!isOver) scrollTo(0, wanted.y);
  if (isOver || Math.abs(scrollY - wanted.y) < 1) wanted = null;
}

addEventListener("scroll", () => {
  clearTimeout(saving);
  saving = setTimeout(save, 100); // browsers limit how often the history may be written
});
for (const leaving of ["click", "beforeunload"]) addEventListener(leaving, save, { capture: true });
for (const own of ["wheel", "touchmove", "keydown"]) addEventListener(own, () => (wanted = null), { passive: true });

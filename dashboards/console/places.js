// Back and Forward return to where the user was. A browser can't do that for a page that loads afterwards.

const SCROLLERS = "main .scrolls, main .listing";
const places = new Map();
let current = entry();

history.scrollRestoration = "manual";

function entry() {
  if (!history.state) history.replaceState(Math.random(), "");
  return history.state;
}

/** Call this when the address has changed, and the old page is still on the screen. */
export function leavePlace() {
  const next = entry();
  if (next === current) places.delete(current);
  else {
    const inner = [...document.querySelectorAll(SCROLLERS)].map((each) => [each.scrollLeft, each.scrollTop]);
    const link = document.activeElement.closest("main a");
    places.set(current, {
      top: scrollY,
      inner,
      href: link?.hash,
      linkTop: link?.getBoundingClientRect().top,
    });
  }
  current = next;
}

/** False if the user has not been here before. */
export function returnToPlace() {
  const place = places.get(current);
  if (!place) return false;
  for (const [index, each] of document.querySelectorAll(SCROLLERS).entries())
    each.scrollTo(...(place.inner[index] ?? [0, 0]));
  scrollTo(0, place.top);
  const link = [...document.querySelectorAll("main a")].find((each) => each.hash === place.href);
  link?.focus({ preventScroll: true });
  // New rows may have pushed it down.
  if (link) scrollBy(0, link.getBoundingClientRect().top - place.linkTop);
  return true;
}

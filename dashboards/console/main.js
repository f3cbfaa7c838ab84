// Shows the page that the address names, and keeps it fresh. A page has `load`, for its data, and `render`.

import { admin, ApiError, get, hasKey, setKey } from "./api.js";
import { artifacts } from "./artifacts.js";
import { calls } from "./calls.js";
import { conversations } from "./conversations.js";
import { empty, h, link } from "./dom.js";
import { evals } from "./evals.js";
import { overview } from "./overview.js";
import { leavePlace, returnToPlace } from "./places.js";
import { createElement, Fragment, render } from "./preact.js";
import { routes } from "./routes.js";
import { tools } from "./tools.js";

const PAGES = new Map([
  ["", ["Overview", overview]],
  ["calls", ["Calls", calls]],
  ["conversations", ["Conversations", conversations]],
  ["tools", ["Tools", tools]],
  ["artifacts", ["Artifacts", artifacts]],
  ["evals", ["Evals", evals]],
  ["routes", ["Routes", routes]],
]);
const THEMES = ["system", "light", "dark"];
const REFRESH_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 5000;

const main = document.querySelector("main");
const element = (id) => document.getElementById(id);
let shownPath = null;
let shownAddress = null;
let draw = () => {};
let latest = 0;
let timer;

function place() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [name, id] = path.split("/");
  return {
    path,
    name: PAGES.has(name) ? name : "",
    id,
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

/** Another `key` gets new elements. With the same, those on the screen are updated. */
function display(key, content) {
  draw = () => render(createElement(Fragment, { key }, ...content()), main);
  draw();
}

function signIn(refusal) {
  const onSubmit = (event) => {
    event.preventDefault();
    setKey(new FormData(event.target).get("key").trim());
    event.target.reset();
    refresh();
  };
  const field = h("input", {
    name: "key",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  element("notice").textContent = "";
  document.title = "Sign in · Toolweir";
  shownAddress = null;
  display("sign in", () => [
    h(
      "section.card.sign-in",
      h("h1", "Sign in"),
      h(
        "p.quiet",
        "The console shows every caller's calls and artifacts, so it needs the key of a caller with ",
        h("code", "admin: true"),
        ". The key stays in this tab.",
      ),
      h("form", { onSubmit }, h("label", "Admin key", field), h("button", "Open")),
      refusal && h("p.alert", { role: "alert" }, refusal),
    ),
  ]);
  main.querySelector("input").focus();
}

async function show(turn) {
  const { path, name, id, query } = place();
  const [title, page] = PAGES.get(name);
  const [address, moved] = [location.hash, shownAddress !== location.hash];
  const live = await admin("live");
  const isCurrent = !moved && page.isStill?.(id);
  const data = isCurrent || (await page.load(id, query));
  if (turn !== latest) return;
  element("notice").textContent = Object.values(live.problems).join(" · ");
  if (isCurrent) return;
  document.title = `${title} · Toolweir`;
  display(path, () => page.render(data, query, live));
  if (moved) {
    for (const form of main.querySelectorAll("form")) form.reset();
    const isNewPage = path !== shownPath;
    if (isNewPage && shownPath !== null) main.focus({ preventScroll: true });
    if (!returnToPlace()) {
      if (isNewPage || !id) scrollTo(0, 0);
      page.arrive?.(main);
    }
  }
  [shownPath, shownAddress] = [path, address];
}

function warnOfStaleness(fault) {
  element("notice").textContent = `Toolweir ${fault}, so this page may be stale. It will keep trying.`;
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  element("sign-out").hidden = !hasKey();
  for (const tab of document.querySelectorAll("nav a"))
    tab.ariaCurrent = tab.hash === `#/${place().name}` ? "page" : null;
  // The requests go on after the warning, since a long report may just be slow.
  const warning = setTimeout(
    () => turn === latest && warnOfStaleness("is slow to answer"),
    PATIENCE_MILLISECONDS,
  );
  try {
    const needsKey = !hasKey() && (await get(["console", "access"])).needs_key;
    if (needsKey) return turn === latest && signIn();
    await show(turn);
  } catch (error) {
    if (turn !== latest) return;
    if (error instanceof ApiError) {
      if (error.needsKey) return signIn(hasKey() && error.message);
      shownAddress = null;
      element("notice").textContent = "";
      display("error", () => [h("section.card", empty("This can't be shown", error.message))]);
    } else {
      warnOfStaleness("does not answer");
      if (error.name !== "TimeoutError") console.error(error);
    }
  } finally {
    clearTimeout(warning);
  }
  if (turn === latest) timer = setTimeout(tick, REFRESH_MILLISECONDS);
}

function tick() {
  if (document.hidden || element("pause").ariaPressed === "true")
    timer = setTimeout(tick, REFRESH_MILLISECONDS);
  else refresh();
}

function setTheme(theme) {
  localStorage.setItem("toolweir-theme", theme);
  document.documentElement.dataset.theme = theme;
  element("theme").textContent = `Theme: ${theme}`;
}

render(
  [...PAGES].map(([name, [title]]) => link(title, [name])),
  document.querySelector("nav"),
);
element("skip").addEventListener("click", () => main.focus());
element("pause").addEventListener(
  "click",
  ({ target }) => (target.ariaPressed = String(target.ariaPressed !== "true")),
);
element("theme").addEventListener("click", () =>
  setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]),
);
element("sign-out").addEventListener("click", () => {
  setKey("");
  signIn(); // at once, so that nothing stays on the screen if the proxy is slow
  refresh();
});
addEventListener("hashchange", () => {
  leavePlace();
  shownAddress = null;
  refresh();
});
addEventListener("resize", () => draw()); // Charts are drawn for the window's width.
setTheme(localStorage.getItem("toolweir-theme") ?? THEMES[0]);
refresh();

// Shows the page that the address names, and keeps it fresh. A page has `load`, for its data, and `render`.

import { admin, ApiError, hasKey, setKey } from "./api.js";
import { artifacts } from "./artifacts.js";
import { calls } from "./calls.js";
import { conversations } from "./conversations.js";
import { empty, h, link } from "./dom.js";
import { evals } from "./evals.js";
import { overview } from "./overview.js";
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

const main = document.querySelector("main");
const element = (id) => document.getElementById(id);
let shown = { address: null, path: null, data: null };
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

/** Keeps the keyboard's place, and where each listing is scrolled to. */
function replaceContent(content, samePage) {
  const identity = (node) =>
    `${node.tagName} ${node.getAttribute("name") ?? node.getAttribute("aria-label") ?? node.textContent}`;
  const focused = main.contains(document.activeElement) && identity(document.activeElement);
  const scrolled = new Map(
    [...main.querySelectorAll(".listing")].map((node) => [identity(node), node.scrollTop]),
  );
  main.replaceChildren(...content.filter(Boolean));
  if (samePage)
    [...main.querySelectorAll("a, input, select, button, .listing")]
      .find((node) => identity(node) === focused)
      ?.focus({ preventScroll: true });
  for (const listing of main.querySelectorAll(".listing")) {
    const chosen = listing.getAttribute("aria-label") === "Original" && listing.querySelector(".chosen");
    listing.scrollTop = chosen
      ? chosen.offsetTop - listing.clientHeight / 3
      : (samePage && scrolled.get(identity(listing))) || 0;
  }
}

function signIn(error) {
  const submit = (event) => {
    event.preventDefault();
    setKey(new FormData(event.target).get("key").trim());
    refresh();
  };
  const field = h("input", {
    name: "key",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  main.replaceChildren(
    h(
      "section.card.sign-in",
      h("h1", "Sign in"),
      h(
        "p.quiet",
        "The console shows every caller's calls and artifacts, so it needs the key of a caller with ",
        h("code", "admin: true"),
        ". The key stays in this tab.",
      ),
      h("form", { submit }, h("label", "Admin key", field), h("button", "Open")),
      hasKey() && h("p", { role: "alert" }, error.message),
    ),
  );
  field.focus();
}

async function show(turn) {
  const { path, name, id, query } = place();
  const [title, page] = PAGES.get(name);
  const moved = shown.address !== location.hash;
  const live = await admin("live");
  element("notice").textContent = Object.values(live.problems).join(" · ");
  const busy = document.activeElement.matches("main input, main select") || !getSelection().isCollapsed;
  if (!moved && (busy || page.isStill?.(id))) return;
  const data = await page.load(id, query);
  const fingerprint = JSON.stringify([data, name === "" && live]);
  if (turn !== latest || (!moved && fingerprint === shown.data)) return;
  document.title = `${title} · Toolweir`;
  replaceContent(page.render(data, query, live), path === shown.path);
  if (path !== shown.path && shown.path !== null) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shown = { address: location.hash, path, data: fingerprint };
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  element("sign-out").hidden = !hasKey();
  for (const tab of document.querySelectorAll("nav a"))
    tab.ariaCurrent = tab.hash === `#/${place().name}` ? "page" : null;
  try {
    await show(turn);
  } catch (error) {
    if (turn !== latest) return;
    if (!(error instanceof ApiError)) {
      element("notice").textContent = "Toolweir does not answer. The console will keep trying.";
      console.error(error);
    } else {
      shown = { ...shown, address: null, data: null };
      if (error.needsKey) return signIn(error);
      main.replaceChildren(h("section.card", empty("This can't be shown", error.message)));
    }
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

document.querySelector("nav").append(...[...PAGES].map(([name, [title]]) => link(title, [name])));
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
  refresh();
});
addEventListener("hashchange", refresh);
setTheme(localStorage.getItem("toolweir-theme") ?? THEMES[0]);
refresh();

// Builds elements. Strings only ever become text nodes, so nothing that a tool printed can become markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "circle", "rect", "text", "title"]);

/** `spec` is a tag with classes, such as "td.number". */
export function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const name of classes.filter(Boolean)) element.classList.add(name);
  for (const part of parts.flat(Infinity).filter(isPresent)) {
    if (part instanceof Node || typeof part !== "object") element.append(part);
    else setAttributes(element, part);
  }
  return element;
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isPresent(value))) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
}

export function queryOf(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

export function address(path, query = {}) {
  return `#/${path.map(encodeURIComponent).join("/")}${queryOf(query)}`;
}

export function link(content, path, query) {
  return h("a", { href: address(path, query) }, content);
}

export function heading(title, subtitle, ...controls) {
  return h("div.heading", h("div", h("h1", title), h("p.quiet", subtitle)), controls);
}

export function card(title, aside, ...content) {
  const note = typeof aside === "string" ? h("p.quiet", aside) : aside;
  return h("section.card", h("div.top", h("h2", title), note), content);
}

export function tile(label, value, note) {
  return h("div.card.tile", h("span.quiet", label), h("strong", value), h("small", note));
}

export function empty(title, ...help) {
  return h("p.empty", h("strong", title), help);
}

export function badge(text, tone = "") {
  return h(`span.badge.${tone}`, text);
}

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** `columns` maps each title to a function of a row. A title may begin with > for numbers, or ~ for long text. */
export function table(columns, rows, otherwise) {
  if (!rows.length) return otherwise;
  const style = (title) => ({ ">": "number", "~": "wraps" })[title[0]] ?? "";
  const entries = Object.entries(columns);
  const head = entries.map(([title]) =>
    h(`th.${style(title)}`, { scope: "col" }, title.replace(/^[>~]/, "")),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      entries.map(([title, cell]) => h(`td.${style(title)}`, cell(row))),
    ),
  );
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Submitting it goes to `path`, with its fields added to `query`. */
export function form(path, query, ...fields) {
  const submit = (event) => {
    event.preventDefault();
    location.hash = address(path, { ...query, ...Object.fromEntries(new FormData(event.target)) });
  };
  return h("form", { submit }, fields);
}

export function choice(label, name, options, chosen = "") {
  const change = (event) => event.target.form.requestSubmit();
  const items = Object.entries(options).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h("label", label, h("select", { name, change }, items));
}

export function periodChoice(path, query) {
  return form(
    path,
    query,
    choice(
      "Period",
      "since",
      { "": "All time", "0s": "Today (UTC)", "7d": "7 days", "30d": "30 days" },
      query.since,
    ),
  );
}

/** A link to the page that a listing's `next` names. */
export function older(page, path, query) {
  if (!page.next) return null;
  const following = Object.fromEntries(new URL(page.next, location.origin).searchParams);
  return h(
    "a.more",
    { href: address(path, { ...query, before: following.before, offset: following.offset }) },
    "Older",
  );
}

// Describes elements, which Preact then updates in place. So focus, scrolling and typing outlast an update.
// Strings only ever become text nodes, so nothing that a tool printed can become markup.

import { createElement, isValidElement } from "./preact.js";

export const PAGE_ROWS = 50;

const isAttributes = (part) => part?.constructor === Object && !isValidElement(part);

/** `spec` is a tag with classes, such as "td.number". A part that is false keeps its place among the others. */
export function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const attributes = Object.assign(
    { class: classes.join(" ").trim() || null },
    ...parts.filter(isAttributes),
  );
  return createElement(tag, attributes, ...parts.filter((part) => !isAttributes(part)));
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

/** For an empty page that is not the first. */
export function pastTheEnd({ offset, before }) {
  return Number(offset) > 0 || before ? empty("There is nothing this far back") : null;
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

/**
 * `columns` maps each title to a function of a row. A title may begin with > for numbers, or ~ for long text.
 * A row with an `id` keeps its element when others come before it.
 */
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
      { key: row.id },
      entries.map(([title, cell]) => h(`td.${style(title)}`, cell(row))),
    ),
  );
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Submitting it goes to `path`, with its fields added to `query`. */
export function form(path, query, ...fields) {
  const onSubmit = (event) => {
    event.preventDefault();
    const wanted = address(path, { ...query, ...Object.fromEntries(new FormData(event.target)) });
    if (wanted === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = wanted;
  };
  return h("form", { onSubmit }, fields);
}

export function choice(label, name, options, chosen = "") {
  const onChange = (event) => event.target.form.requestSubmit();
  const items = Object.entries(options).map(([value, text]) =>
    h("option", { value, defaultSelected: value === chosen }, text),
  );
  return h("label", label, h("select", { name, onChange }, items));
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

/** Totals come by whole days, so a list that is to match one must begin with its first day. */
export function firstDay(since) {
  const days = { "0s": 0, "7d": 7, "30d": 30 }[since];
  return days === undefined ? since : new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10);
}

/** Links to the pages before and after this one. `anchor` holds later pages still while new rows arrive. */
export function pager(page, path, query, { labels = ["Newer", "Older"], anchor = {} } = {}) {
  const offset = Number(query.offset ?? 0);
  const earlier = offset > PAGE_ROWS ? { offset: offset - PAGE_ROWS } : { offset: null, before: null };
  return (
    (offset > 0 || query.before || page.next) &&
    h(
      "div.pager",
      (offset > 0 || Boolean(query.before)) && link(labels[0], path, { ...query, ...earlier }),
      page.next && link(labels[1], path, { ...anchor, ...query, offset: offset + PAGE_ROWS }),
    )
  );
}

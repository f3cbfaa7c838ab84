import { get, request } from "./api.js";
import { address, card, empty, form, h, heading, link, older, table } from "./dom.js";
import { bytes, count, plural, time } from "./format.js";

const PAGE_LINES = 500;
const PAGE_BYTES = 2 * 2 ** 20;
const LINE_CHARACTERS = 3000;
const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const REVISIONS_SHOWN = 6;
const REVISIONS = {
  repeat: ["What the model saw, as a repeat", "with pointers to earlier results"],
  stub: ["What the model saw, once it was aged", "as a stub"],
  bare_stub: ["What the model saw, once it was aged further", "as a stub without names"],
  restored: ["What the model saw, once it was put back", "in place of a pointer to an aged result"],
};

function list(page, query) {
  const columns = {
    Artifact: (each) => link(h("code", each.id), ["artifacts", each.id]),
    Stored: (each) => time(each.created),
    Caller: (each) => each.caller,
    Tool: (each) => each.tool,
    Arguments: (each) => h("code", each.arguments),
    ">Lines": (each) => count(each.lines),
    ">Size": (each) => bytes(each.raw_size),
    ">On disk": (each) => bytes(each.stored_size),
  };
  const nothing = empty(
    "Nothing is stored yet",
    "A tool result over the threshold is kept here, in every mode but telemetry.",
  );
  return [
    heading("Artifacts", "Tool results that were oversized, repeated or aged, exactly as they arrived."),
    h("section.card", table(columns, page.items, nothing), older(page, ["artifacts"], query)),
  ];
}

async function loadOne(id, query) {
  const [meta, digests] = await Promise.all([get(["artifacts", id, "meta"]), get(["admin", "digests", id])]);
  const line = Math.min(Math.max(parseInt(query.line, 10) || 1, 1), meta.lines);
  const search =
    query.q &&
    get(["artifacts", id, "search"], { pattern: query.q }).catch((error) => ({ error: error.message }));
  const read = async (first) => {
    const range = `${first}-${first + PAGE_LINES - 1}`;
    const text = meta.text_size
      ? await (
          await request(["artifacts", id], { lines: range }, { Range: `bytes=0-${PAGE_BYTES - 1}` })
        ).text()
      : "";
    return { first, lines: text.replace(/\n$/, "").split("\n") };
  };
  let page = await read(Math.max(line - PAGE_LINES / 2, 1));
  if (page.first + page.lines.length <= line) page = await read(line); // long lines used the page up
  const digest = digests.items.find((each) => each.form === "digest");
  const revisions = digests.items.filter((each) => each.form !== "digest").slice(-REVISIONS_SHOWN);
  return { meta, digest, revisions, found: await search, ...page };
}

function clipped(text) {
  const plain = text.replace(COLOUR_CODES, "");
  return plain.length > LINE_CHARACTERS ? `${plain.slice(0, LINE_CHARACTERS)}… [clipped here]` : plain;
}

function row(place, number, text, style = "") {
  const chosen = String(number) === place.query.line;
  // Hundreds of stops would trap the keyboard in the original. The form beside it goes to any line.
  const anchor = {
    href: address(place.path, { ...place.query, line: number }),
    "aria-label": `Line ${number}`,
    tabindex: place.skipped && -1,
  };
  return h(`div.${style}.${chosen ? "chosen" : ""}`, h("a", anchor, number), h("span", clipped(text)));
}

function listing(label, rows, style = "") {
  return h(`div.listing.${style}`, { tabindex: 0, role: "region", "aria-label": label }, rows);
}

function matches(place, found) {
  if (found.error) return card("Search", null, empty("That pattern can't be used", found.error));
  const total = `${found.items.length}${found.next ? " or more" : ""} found`;
  const rows = found.items.map((hit) => row(place, hit.line, hit.text));
  return card(
    "Search",
    total,
    rows.length
      ? listing("Matches", rows, "short")
      : empty("No line matches", "The pattern is a regular expression."),
  );
}

/** Its lines have no links, since any numbers in them may be a file's and not the artifact's. */
function revisionCard({ form, shown, text }) {
  const [title, how] = REVISIONS[form];
  const rows = text.split("\n").map((line) => h("div.unnumbered", h("span", clipped(line))));
  return card(title, `${count(shown.length)} characters, ${how}`, listing(title, rows, "fitted"));
}

function whatTheModelSaw(digest, excerpts, revisions) {
  const title = "What the model saw";
  if (!digest && !revisions.length) {
    const why = "The result went whole: it was working material, the mode is advisory, or it was uploaded.";
    return card(title, null, empty("No digest was made", why));
  }
  return h(
    "div.stack",
    digest &&
      card(
        title,
        `${count(digest.shown.length)} characters, by the ${digest.handler} handler`,
        listing("Digest", excerpts, revisions.length ? "fitted" : ""),
      ),
    revisions.map(revisionCard),
  );
}

function one({ meta, digest, revisions, found, first, lines }, query) {
  const place = { path: ["artifacts", meta.id], query };
  const parsed = (digest?.text ?? "").split("\n").map((text) => [text, /^(\d+)\|(.*)$/s.exec(text)]);
  const kept = new Set(parsed.map(([, excerpt]) => Number(excerpt?.[1])));
  const excerpts = parsed.map(([text, excerpt]) =>
    excerpt ? row(place, excerpt[1], excerpt[2]) : h("div.remark", h("span", text)),
  );
  const original = lines.map((text, index) =>
    row({ ...place, skipped: true }, first + index, text, kept.has(first + index) ? "kept" : ""),
  );
  const last = first + lines.length - 1;
  const step = (text, line) => link(text, place.path, { ...query, line });
  const position = h(
    "p.quiet",
    first > 1 && [step("Earlier", first - 1), " · "],
    `lines ${count(first)}–${count(last)} of ${count(meta.lines)}`,
    last < meta.lines && [" · ", step("Later", last + 1)],
  );
  const controls = form(
    place.path,
    {},
    h("input", {
      name: "q",
      type: "search",
      value: query.q,
      placeholder: "Search the original",
      "aria-label": "Search the original",
    }),
    h("input", {
      name: "line",
      value: query.line,
      placeholder: "Line",
      "aria-label": "Go to line",
      size: 5,
      inputmode: "numeric",
    }),
    h("button", "Go"),
  );
  return [
    heading(
      meta.id,
      [
        `${meta.tool || "Uploaded"} `,
        h("code", meta.arguments.slice(0, 140)),
        ` · ${plural(meta.lines, "line")}, ${bytes(meta.raw_size)}`,
      ],
      controls,
    ),
    found && matches(place, found),
    h(
      "div.columns",
      whatTheModelSaw(digest, excerpts, revisions),
      card(
        digest ? "The original, tinted where shown" : "The original",
        position,
        listing("Original", original),
      ),
    ),
  ];
}

export const artifacts = {
  load: async (id, query) =>
    id ? loadOne(id, query) : { page: await get(["artifacts"], { ...query, limit: 50 }) },
  render: (data, query) => (data.page ? list(data.page, query) : one(data, query)),
  isStill: (id) => Boolean(id),
};

import { get, request } from "./api.js";
import { address, card, choice, empty, form, h, heading, link, PAGE_ROWS, pager, pastTheEnd, table } from "./dom.js";
import { bytes, count, plural, route, time } from "./format.js";

const PAGE_LINES = 500;
const PAGE_BYTES = 2 * 2 ** 20;
const LINE_CHARACTERS = 3000;
const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
// A match's column is counted without these, which include colour codes that a terminal spelt out.
const UNSEARCHED = /(\x1b|\^\[)\[[0-9;?]*[A-Za-z]/g;
// As people write numbers: 1208, 1,208, 1.208 or 1 208.
const WHOLE_NUMBER = /^(\d+|\d{1,3}([,.'\s]\d{3})+)$/;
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
    h("section.card", table(columns, page.items, pastTheEnd(query) ?? nothing), pager(page, ["artifacts"], query)),
  ];
}

/** The line that the user asks for, or else why there is none. */
function lineIn(typed, lines) {
  if (!typed) return {};
  if (!WHOLE_NUMBER.test(typed))
    return { fault: `“${typed.slice(0, 40)}” is no line number. Give one such as 120.` };
  const chosen = Number(typed.replace(/\D/g, ""));
  return chosen >= 1 && chosen <= lines ? { chosen } : { fault: `The lines go from 1 to ${count(lines)}.` };
}

/** Without a choice, those of the latest conversation, since two may have been shown different digests. */
async function formsOf(id, conversation) {
  const found = await get(["admin", "digests", id], { conversation });
  if (conversation || !found.conversations.length) return { ...found, conversation };
  const latest = await formsOf(id, found.conversations[0].id);
  // One that took the result over with another's history has no record of its digest.
  return latest.items.length ? latest : formsOf(id, found.conversations.at(-1).id);
}

async function loadOne(id, query) {
  const [meta, forms] = await Promise.all([get(["artifacts", id, "meta"]), formsOf(id, query.conversation)]);
  const { chosen, fault } = lineIn(query.line?.trim(), meta.lines);
  const line = chosen ?? 1;
  const [startLine, offset] = query.from?.split(":") ?? [];
  const search =
    query.q &&
    get(["artifacts", id, "search"], { pattern: query.q, start_line: startLine, offset }).catch((error) => ({
      error: error.message,
    }));
  const read = async (first) => {
    const range = `${first}-${first + PAGE_LINES - 1}`;
    if (!meta.text_size) return { first, lines: [""] };
    const response = await request(
      ["artifacts", id],
      { lines: range },
      { Range: `bytes=0-${PAGE_BYTES - 1}` },
    );
    const lines = (await response.text()).replace(/\n$/, "").split("\n");
    const isCut = Number(response.headers.get("Content-Range")?.split("/")[1]) > PAGE_BYTES;
    if (isCut && lines.length > 1) lines.pop();
    else if (isCut) lines[0] += ` [The line goes on past ${bytes(PAGE_BYTES)}. The download has all of it.]`;
    return { first, lines };
  };
  let page = await read(Math.max(line - PAGE_LINES / 2, 1));
  if (page.first + page.lines.length <= line) page = await read(line); // long lines used the page up
  return { meta, forms, chosen, fault, found: await search, ...page };
}

async function download({ target }, id) {
  try {
    const content = await (await request(["artifacts", id, "raw"])).blob();
    const saver = Object.assign(document.createElement("a"), {
      href: URL.createObjectURL(content),
      download: `${id}.txt`,
    });
    saver.click();
    setTimeout(() => URL.revokeObjectURL(saver.href));
  } catch (error) {
    target.textContent = `Download failed: ${error.message}`;
  }
}

/** A closed part costs the browser no layout, however long it is. */
function folded(text) {
  const plain = text.replace(COLOUR_CODES, "");
  if (plain.length <= LINE_CHARACTERS) return plain;
  const end = LINE_CHARACTERS - Number(plain.codePointAt(LINE_CHARACTERS - 1) > 0xffff);
  const more = `Show the other ${plural(plain.length - end, "character")}`;
  return [plain.slice(0, end), h("details", h("summary", more), plain.slice(end))];
}

function marked({ text, column, match, offset, cut }) {
  const characters = [...text.replace(UNSEARCHED, "")];
  const [before, after] = [characters.slice(0, column), characters.slice(column + [...match].length)];
  return [offset > 0 && "…", before.join(""), match && h("mark", match), after.join(""), cut && "…"];
}

function row(place, number, content, style = "") {
  // Hundreds of stops would trap the keyboard in the original. The form beside it goes to any line.
  const anchor = {
    href: address(place.path, { ...place.query, line: number }),
    "aria-label": `Line ${number}`,
    tabindex: place.skipped ? -1 : null,
  };
  const chosen = Number(number) === place.chosen ? "chosen" : "";
  return h(
    `div.${style}.${chosen}`,
    { key: place.skipped ? number : null },
    h("a", anchor, number),
    h("span", content),
  );
}

function listing(label, rows, style = "", key = null) {
  return h(`div.listing.${style}`, { key, tabindex: 0, role: "region", "aria-label": label }, rows);
}

function matches(place, found) {
  if (found.error) return card("Search", null, empty("That pattern can't be used", found.error));
  const { path, query } = place;
  const next = found.next && new URL(found.next, location.origin).searchParams;
  const start = query.from ? ` from line ${count(parseInt(query.from, 10))}` : "";
  const rows = found.items.map((hit) => row(place, hit.line, marked(hit)));
  return card(
    "Search",
    `${found.items.length} found${start}${next ? ", and the search can go on" : ""}`,
    rows.length
      ? listing("Matches", rows, "short", `${query.q} ${query.from}`)
      : empty("No line matches", "The pattern is a regular expression."),
    Boolean(query.from || next) &&
      h(
        "div.pager",
        query.from && link("First matches", path, { ...query, from: null, line: null }),
        next &&
          link("More matches", path, {
            ...query,
            line: null,
            from: `${next.get("start_line")}:${next.get("offset")}`,
          }),
      ),
  );
}

/** Its lines have no links, since any numbers in them may be a file's and not the artifact's. */
function revisionCard({ form, shown, text }) {
  const [title, how] = REVISIONS[form];
  const rows = text.split("\n").map((line) => h("div.unnumbered", h("span", folded(line))));
  return card(title, `${count(shown.length)} characters, ${how}`, listing(title, rows, "fitted"));
}

const excerptIn = (text) => /^(\d+)\|(.*)$/s.exec(text);

function digestCard(place, digest, number, isAlone) {
  const rows = digest.text.split("\n").map((text) => {
    const excerpt = excerptIn(text);
    return excerpt ? row(place, excerpt[1], folded(excerpt[2])) : h("div.remark", h("span", text));
  });
  return card(
    number ? "What the model saw, another time" : "What the model saw",
    `${count(digest.shown.length)} characters, by the ${digest.handler} handler`,
    listing(number ? `Digest ${number + 1}` : "Digest", rows, isAlone ? "" : "fitted"),
  );
}

function whatTheModelSaw(place, { items, conversation, conversations }) {
  const why = [
    "A result goes whole if it is working material or the mode is advisory, and an upload goes to no model.",
    conversations.length > 1 &&
      " If it came here with an earlier conversation's history, choose that one above.",
  ];
  const names = conversations.map((each) => [each.id, `${route(each)}, begun at ${time(each.started)}`]);
  const { conversation: _, ...query } = place.query;
  return h(
    "div.stack",
    conversation &&
      form(
        place.path,
        query,
        names.length > 1 && choice("Conversation", "conversation", Object.fromEntries(names), conversation),
        link(names.length > 1 ? "Open it" : "Open its conversation", ["conversations", conversation]),
      ),
    items.map((each, number) =>
      each.form === "digest" ? digestCard(place, each, number, items.length === 1) : revisionCard(each),
    ),
    !items.length && card("What the model saw", null, empty("No digest is on record", why)),
  );
}

function one({ meta, forms, chosen, fault, found, first, lines }, query) {
  const place = { path: ["artifacts", meta.id], query, chosen };
  const digest = forms.items.find((each) => each.form === "digest");
  const kept = new Set(digest?.text.split("\n").map((text) => Number(excerptIn(text)?.[1])));
  const original = lines.map((text, index) =>
    row({ ...place, skipped: true }, first + index, folded(text), kept.has(first + index) ? "kept" : ""),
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
    { conversation: query.conversation },
    h("input", {
      name: "q",
      type: "search",
      defaultValue: query.q ?? "",
      placeholder: "Search the original",
      "aria-label": "Search the original",
      // Or the page would scroll past the matches, to a line that was chosen before.
      onInput: ({ target }) => (target.form.elements.line.value = ""),
    }),
    h("input", {
      name: "line",
      defaultValue: query.line ?? "",
      placeholder: "Line",
      "aria-label": "Go to line",
      size: 5,
      inputmode: "numeric",
    }),
    h("button", "Go"),
    h("button", { type: "button", onClick: (event) => download(event, meta.id) }, "Download"),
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
    fault && h("p.alert", { role: "alert" }, fault),
    found && matches(place, found),
    h(
      "div.columns",
      whatTheModelSaw(place, forms),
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
    id ? loadOne(id, query) : { page: await get(["artifacts"], { ...query, limit: PAGE_ROWS }) },
  render: (data, query) => (data.page ? list(data.page, query) : one(data, query)),
  isStill: (id) => Boolean(id),
  arrive(main) {
    const original = main.querySelector(".listing[aria-label=Original]");
    const chosen = original?.querySelector(".chosen");
    original?.scrollTo(0, chosen ? chosen.offsetTop - original.clientHeight / 3 : 0);
    if (chosen) original.scrollIntoView({ block: "nearest" }); // On a phone it is below the digest.
  },
};

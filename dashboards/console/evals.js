import { admin, get } from "./api.js";
import { badge, card, empty, facts, h, heading, link, PAGE_ROWS, pager, pastTheEnd, table } from "./dom.js";
import { bytes, count, plural, route, time } from "./format.js";

const NOTE_SHOWN = 300;

function list(page, query) {
  const columns = {
    Saved: (each) => link(time(each.created), ["evals", each.id]),
    Route: route,
    Model: (each) => each.tier || each.model,
    "~Note": (each) => each.note.slice(0, NOTE_SHOWN) || "–",
    Reviewed: (each) => (each.reviewed ? time(each.reviewed) : "–"),
    ">Artifacts": (each) => count(each.artifacts.length),
  };
  const none = empty(
    "No evals yet",
    "When a reply is worth a later look, send ",
    h("code", ";;eval NOTE"),
    ".",
  );
  return [
    heading("Evals", "Moments that users marked for review."),
    h("section.card", table(columns, page.items, pastTheEnd(query) ?? none), pager(page, ["evals"], query)),
  ];
}

function turn({ role, text, calls = [], results = [] }) {
  return h(
    "div.padded",
    h("p", badge(role)),
    text && h("p.verbatim", text),
    calls.map((call) => h("pre.verbatim", `${call.tool} ${call.arguments}`)),
    results.map((result) => [
      h(
        "p.quiet",
        `${result.tool}, ${bytes(result.size)} `,
        result.artifacts.map((id) => link(id, ["artifacts", id])),
      ),
      h("pre.verbatim", result.text),
    ]),
  );
}

function one(record) {
  return [
    heading(record.id, `Saved ${time(record.created)}`),
    card("Note", "", h("div.padded", h("p.verbatim", record.note || "–"))),
    card(
      "Where",
      "",
      h(
        "div.padded",
        facts({
          Route: route(record),
          Model: record.model,
          Tier: record.tier,
          Conversation:
            record.conversation && link(record.conversation, ["conversations", record.conversation]),
          Session: record.session,
          "Kept whole": record.whole_messages ? plural(record.whole_messages, "message") : "",
          Reviewed: record.reviewed && time(record.reviewed),
          "Last trace": record.calls.at(-1)?.trace_id,
        }),
      ),
    ),
    card(
      "Recent turns",
      record.earlier_messages ? `after ${plural(record.earlier_messages, "earlier message")}` : "",
      record.turns.length ? record.turns.map(turn) : empty("None", "The request held no history."),
    ),
  ];
}

export const evals = {
  load: async (id, query) =>
    id
      ? { record: await get(["admin", "evals", id]) }
      : { page: await admin("evals", { ...query, limit: PAGE_ROWS }) },
  render: ({ page, record }, query) => (page ? list(page, query) : one(record)),
};

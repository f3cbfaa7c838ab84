import { admin, get } from "./api.js";
import { batchMarks, batchTotalsCard } from "./batches.js";
import { callsTable, NO_CALLS } from "./calls.js";
import { bar, growthChart, growthLegend, legend } from "./charts.js";
import { badge, card, empty, h, heading, link, periodChoice, table, tile } from "./dom.js";
import { bytes, compact, count, duration, percent, plural } from "./format.js";

const PARTS = [
  ["accent", "Tool output", "tool_output_tokens"],
  ["violet", "Tool schemas", "schema_tokens"],
  ["slate", "System text", "system_tokens"],
  ["amber", "Dialogue", "dialogue_tokens"],
];

export function promptSplit(prompt) {
  const whole = PARTS.reduce((sum, [, , field]) => sum + prompt[field], 0);
  return [
    bar(
      PARTS.map(([colour, , field]) => [colour, prompt[field]]),
      whole,
      "tall",
    ),
    legend(PARTS.map(([colour, name, field]) => [colour, `${name} ${percent(prompt[field], whole)}`])),
  ];
}

function tiles({ totals }, mode) {
  const digesting = mode === "handlers" || mode === "reference";
  return h(
    "div.tiles",
    digesting
      ? tile(
          "Tokens saved",
          compact(totals.saved_tokens),
          `estimated, net of ${plural(totals.retrievals, "read")}`,
        )
      : tile(
          "Tokens that digests would save",
          compact(totals.possible_tokens),
          `estimated; the mode is ${mode}`,
        ),
    tile(
      "Prefix cache hits",
      percent(totals.cached_tokens, totals.input_tokens),
      `of ${compact(totals.input_tokens)} input tokens`,
    ),
    tile("Calls", count(totals.calls), `${count(totals.errors)} failed, ${count(totals.denials)} denied`),
    tile("Left this machine", bytes(totals.bytes_that_left), plural(totals.tokens_that_left, "token")),
  );
}

function growth(conversation) {
  if (!conversation?.items.length)
    return card(
      "Context growth",
      null,
      empty("No conversation yet", "Its prompt's size will be drawn here, with and without Toolweir."),
    );
  const marks = batchMarks(conversation);
  const chart = h("div.padded", growthChart(conversation.items, marks, 740, 232), growthLegend(marks));
  return card(
    "Context growth, in tokens",
    link("Open this conversation", ["conversations", conversation.id]),
    chart,
  );
}

function contents({ totals, tools, conversations }) {
  if (!conversations.count)
    return card(
      "What fills the context",
      null,
      empty("Nothing yet", "Prompts will be split into tool output, schemas, system text and dialogue."),
    );
  const columns = {
    Tool: (tool) => tool.tool,
    "Shown, and kept out": (tool) =>
      bar(
        [
          ["accent", tool.shown_tokens],
          ["faint", tool.tokens - tool.shown_tokens],
        ],
        tools[0].tokens,
      ),
    ">Tokens": (tool) => compact(tool.tokens),
  };
  return card(
    "What fills the context",
    link("All tools", ["tools"]),
    h("div.padded", promptSplit(totals)),
    table(columns, tools.slice(0, 5)),
  );
}

function openCalls(live) {
  const state = (call) =>
    call.rounds > 1 ? "retrieving" : call.first_chunk_seconds === null ? "waiting for output" : "streaming";
  const columns = {
    Route: (call) => `${call.caller} → ${call.upstream || "…"}`,
    Request: (call) => `${call.method} ${call.path}`,
    Model: (call) => call.model,
    State: (call) => badge(state(call), "warn"),
    ">Open for": (call) => duration(call.seconds),
  };
  return (
    live.open > 0 && card("Open now", plural(live.open, "call"), table(columns, live.items.slice(0, 12)))
  );
}

export const overview = {
  async load(_id, query) {
    const [report, recent, conversations] = await Promise.all([
      admin("report", { since: query.since }),
      admin("calls", { limit: 8 }),
      admin("conversations", { limit: 20 }),
    ]);
    const latest = conversations.items.find((each) => each.calls > 3) ?? conversations.items[0];
    return { report, recent, conversation: latest && (await get(["admin", "conversations", latest.id])) };
  },
  render: ({ report, recent, conversation }, query, live) => [
    heading(
      "Overview",
      `Mode: ${live.mode}. ${live.open ? `${plural(live.open, "call")} open.` : "No call is open."}`,
      periodChoice([], query),
    ),
    tiles(report, live.mode),
    openCalls(live),
    h("div.columns.wide-left", growth(conversation), contents(report)),
    batchTotalsCard(report),
    card("Latest calls", link("All calls", ["calls"]), callsTable(recent.items, NO_CALLS())),
  ],
};

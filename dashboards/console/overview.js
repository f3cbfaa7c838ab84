import { admin, get } from "./api.js";
import { batchMarks, batchTotalsCard, turnsOf } from "./batches.js";
import { callsTable, NO_CALLS, WITHOUT_PROBES } from "./calls.js";
import { bar, growthChart, growthLegend, legend } from "./charts.js";
import { badge, card, empty, firstDay, h, heading, link, periodChoice, table, tile } from "./dom.js";
import { bytes, cachedShare, compact, count, duration, percent, plural } from "./format.js";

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

function savingsTile({ totals, avoided_prefill: saved }, mode) {
  if (mode !== "handlers" && mode !== "reference")
    return tile(
      "Tokens that digests would save",
      compact(totals.possible_tokens),
      `estimated; the mode is ${mode}`,
    );
  const sign = saved.tokens < 0 ? -1 : 1;
  const seconds = sign * saved.seconds;
  const time =
    saved.seconds === null
      ? "no rate of prefill is measured yet"
      : `${seconds < 0 ? "−" : ""}${duration(Math.abs(seconds))} at the measured rate`;
  return tile(
    sign < 0 ? "Prefill added" : "Prefill avoided",
    compact(sign * saved.tokens),
    `tokens; ${time}`,
  );
}

function tiles(report, mode, since) {
  const { totals } = report;
  const listed = (text, show) => link(text, ["calls"], { show, since: firstDay(since) });
  const known = totals.cache_reported_tokens;
  return h(
    "div.tiles",
    savingsTile(report, mode),
    tile(
      "Prefix cache hits",
      cachedShare(totals),
      known ? `of ${compact(known)} input tokens` : "no server has given a cache figure",
    ),
    tile("Calls", listed(count(totals.calls), "calls"), [
      listed(`${count(totals.errors)} failed`, "failed"),
      "; also ",
      listed(`${count(totals.denials)} denied`, "denied"),
    ]),
    tile(
      "Left this machine",
      listed(bytes(totals.bytes_that_left), "left"),
      plural(totals.tokens_that_left, "token"),
    ),
  );
}

function savingsSum({ avoided_prefill: saved }) {
  const { kept_out: keptOut, tools, reads, batches, explanation, untimed_tokens: untimed } = saved;
  if (!(keptOut || tools || saved.tokens)) return null;
  return h(
    "p.quiet.sum",
    `Against what agents would have sent, digests ${keptOut < 0 ? "added" : "kept out"} ${count(Math.abs(keptOut))} tokens. `,
    `Our tools cost ${count(tools)}, reads ${count(reads)}, and batches ${count(batches)}. `,
    `That ${saved.tokens < 0 ? "adds" : "avoids"} ${count(Math.abs(saved.tokens))} in all. `,
    saved.seconds !== null && untimed !== 0 && `No time is known for ${count(Math.abs(untimed))} tokens. `,
    explanation.join(" "),
  );
}

function growth(conversation) {
  if (!conversation || !turnsOf(conversation).length)
    return card(
      "Context growth",
      null,
      empty("No conversation yet", "Its prompt's size will be drawn here, with and without Toolweir."),
    );
  const marks = batchMarks(conversation);
  const chart = h("div.padded", growthChart(turnsOf(conversation), marks, 740, 232), growthLegend(marks));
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
    State: (call) => badge(state(call), "warn"),
    Request: (call) => `${call.method} ${call.path}`,
    Model: (call) => call.model,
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
      admin("calls", { category: WITHOUT_PROBES, limit: 8 }),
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
    tiles(report, live.mode, query.since),
    savingsSum(report),
    openCalls(live),
    h("div.columns.wide-left", growth(conversation), contents(report)),
    batchTotalsCard(report),
    card(
      "Latest calls",
      link("All calls", ["calls"]),
      callsTable(recent.items),
      !recent.items.some((call) => call.category !== "denied") && NO_CALLS(),
    ),
  ],
};

import { admin, get } from "./api.js";
import { batchesCard, batchMarks } from "./batches.js";
import { callsTable, NO_CALLS, unplannedBreaks } from "./calls.js";
import { bar, growthChart, growthLegend } from "./charts.js";
import { badge, card, empty, h, heading, link, older, table, tile } from "./dom.js";
import { bytes, compact, count, duration, percent, plural, time } from "./format.js";
import { promptSplit } from "./overview.js";

const CALLS_LISTED = 100;

function list(page, query) {
  const most = Math.max(...page.items.flatMap((each) => [each.tokens, each.unshortened_tokens]));
  const columns = {
    "Last call": (each) => link(time(each.last_call), ["conversations", each.id]),
    Route: (each) => `${each.caller} → ${each.upstream}`,
    Model: (each) => each.model,
    Session: (each) => each.session || "–",
    ">Calls": (each) => count(each.calls),
    ">Batches": (each) => count(each.batches),
    ">Re-reads": (each) => count(each.rereads),
    ">Largest prompt": (each) => count(each.tokens),
    ">Without Toolweir": (each) => count(each.unshortened_tokens),
    "Read, and kept out": (each) =>
      bar(
        [
          ["accent", each.tokens],
          ["faint", each.unshortened_tokens - each.tokens],
        ],
        most,
      ),
  };
  return [
    heading("Conversations", "Sizes are in tokens. Those without Toolweir are estimates."),
    h("section.card", table(columns, page.items, NO_CALLS()), older(page, ["conversations"], query)),
  ];
}

function firstForm({ handler, decision }) {
  if (!handler) return badge(`all of it: ${decision.replaceAll("_", " ")}`, "plain");
  return badge(handler === "repeat" ? "pointers for what it repeats" : `a digest: ${handler}`);
}

function results(rows) {
  const columns = {
    Time: (result) => time(result.started),
    Tool: (result) => result.tool,
    "The model got": firstForm,
    Artifact: (result) =>
      result.artifact ? link(h("code", result.artifact), ["artifacts", result.artifact]) : "–",
    ">Output": (result) => bytes(result.size),
    ">Shown": (result) => bytes(result.shown_size),
    ">Ran for": (result) => duration(result.seconds),
  };
  return table(
    columns,
    rows.slice(-CALLS_LISTED),
    empty("No tool has run", "Each result will be listed with what the model was shown of it."),
  );
}

function one(conversation) {
  const { items } = conversation;
  const title = heading(
    "Conversation",
    `${conversation.caller} → ${conversation.upstream}, ${conversation.model}, begun at ${time(conversation.started)}`,
  );
  if (!items.length) return [title, empty("Its calls have been pruned")];
  const sum = (field) => items.reduce((total, call) => total + (call[field] ?? 0), 0);
  const breaks = items.reduce((total, call) => total + unplannedBreaks(call), 0);
  const marks = batchMarks(conversation);
  const sent = [...items, ...conversation.latest_warm_ups].sort((one, other) => one.id - other.id);
  return [
    title,
    h(
      "div.tiles",
      tile(
        "Largest prompt",
        compact(conversation.tokens),
        `tokens; ${compact(conversation.unshortened_tokens)} without Toolweir`,
      ),
      tile(
        "Prefix cache hits",
        percent(sum("cached_tokens"), sum("input_tokens")),
        `${plural(breaks, "unplanned break")} by Toolweir`,
      ),
      tile("Digests", count(sum("digests")), `${plural(sum("retrievals"), "read")} by the model`),
      conversation.batches > 0 &&
        tile(
          "Batches",
          count(conversation.batches),
          `${plural(conversation.rereads, "re-read")} by the model`,
        ),
      tile(
        "Time in calls",
        duration(sum("seconds")),
        `${duration(sum("proxy_seconds"))} in Toolweir; tools ${duration(sum("tool_seconds"))}`,
      ),
    ),
    card("Context growth, in tokens", growthLegend(marks), h("div.padded", growthChart(items, marks))),
    batchesCard(conversation),
    card("The latest prompt", "estimated", h("div.padded", promptSplit(items.at(-1)))),
    card(
      "Tool results",
      "A tool's time is the gap between the reply that called it and the next request.",
      results(conversation.results),
    ),
    card(
      "Calls",
      link("Filter", ["calls"], { conversation: conversation.id }),
      callsTable(sent.slice(-CALLS_LISTED)),
    ),
  ];
}

export const conversations = {
  load: async (id, query) =>
    id
      ? { conversation: await get(["admin", "conversations", id]) }
      : { page: await admin("conversations", { ...query, limit: 50 }) },
  render: ({ page, conversation }, query) => (page ? list(page, query) : one(conversation)),
};

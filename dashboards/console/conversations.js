import { admin, get } from "./api.js";
import { batchesCard, batchMarks, turnsOf } from "./batches.js";
import { callsTable, NO_CALLS, unplannedBreaks } from "./calls.js";
import { bar, growthChart, growthLegend } from "./charts.js";
import { badge, card, empty, h, heading, link, PAGE_ROWS, pager, pastTheEnd, table, tile } from "./dom.js";
import { bytes, cachedShare, compact, count, duration, plural, route, time } from "./format.js";
import { promptSplit } from "./overview.js";

const CALLS_LISTED = 50;

function list(page, query) {
  const most = Math.max(...page.items.flatMap((each) => [each.tokens, each.unshortened_tokens]));
  const columns = {
    "Last call": (each) => link(time(each.last_call), ["conversations", each.id]),
    Route: route,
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
    h("section.card", table(columns, page.items, pastTheEnd(query) ?? NO_CALLS()), pager(page, ["conversations"], query)),
  ];
}

function firstForm({ handler, decision }) {
  if (!handler) return badge(`all of it: ${decision.replaceAll("_", " ")}`, "plain");
  return badge(handler === "repeat" ? "pointers for what it repeats" : `a digest: ${handler}`);
}

function results({ id, results: latest, result_count: total }, query) {
  const [rows, offset] = [latest.slice(-PAGE_ROWS).reverse(), Number(query.offset ?? 0)];
  const columns = {
    Time: (result) => time(result.started),
    Tool: (result) => result.tool,
    "The model got": firstForm,
    Artifact: (result) =>
      result.artifact
        ? link(h("code", result.artifact), ["artifacts", result.artifact], { conversation: id })
        : "–",
    ">Output": (result) => bytes(result.size),
    ">Shown": (result) => bytes(result.shown_size),
    ">Ran for": (result) => duration(result.seconds),
  };
  const place = rows.length && `${count(offset + 1)}–${count(offset + rows.length)} of ${count(total)}`;
  return card(
    "Tool results",
    place ? `${place}, the newest first. A tool's time is the gap between two calls.` : null,
    table(
      columns,
      rows,
      pastTheEnd(query) ??
        empty("No tool has run", "Each result will be listed with what the model was shown of it."),
    ),
    pager({ next: offset + rows.length < total }, ["conversations", id], query),
  );
}

function otherArtifacts({ id, other_artifacts: artifacts }) {
  const columns = {
    Artifact: (each) => link(h("code", each.id), ["artifacts", each.id], { conversation: id }),
    Arguments: (each) => each.arguments || "–",
    ">Output": (each) => bytes(each.size),
  };
  const aside = "Results that went whole and became stubs, or that came from an earlier conversation.";
  return artifacts.length > 0 && card("Stored at another time", aside, table(columns, artifacts));
}

function one(conversation, query) {
  const [{ items }, turns] = [conversation, turnsOf(conversation)];
  const title = heading(
    "Conversation",
    `${route(conversation)}, ${conversation.model}, begun at ${time(conversation.started)}`,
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
        cachedShare({
          cached_tokens: sum("cached_tokens"),
          cache_reported_tokens: sum("cache_reported_tokens"),
        }),
        `${plural(breaks, "unplanned break")} by Toolweir`,
      ),
      tile("Digests", count(sum("digests")), `${plural(sum("retrievals"), "read")} by the model`),
      conversation.batches > 0 &&
        tile(
          "Batches",
          count(conversation.batches),
          `${plural(conversation.rereads, "re-read")} by the model`,
        ),
      tile("Time in calls", duration(sum("seconds")), [
        `${duration(sum("proxy_seconds"))} in Toolweir`,
        sum("tool_seconds") > 0 && `; tools ${duration(sum("tool_seconds"))}`,
      ]),
    ),
    items.length < conversation.calls &&
      h(
        "p.quiet.sum",
        `The sums and the chart have the last ${count(items.length)} of its ${count(conversation.calls)} calls.`,
      ),
    turns.length > 0 &&
      card("Context growth, in tokens", growthLegend(marks), h("div.padded", growthChart(turns, marks))),
    batchesCard(conversation),
    card("The latest prompt", "estimated", h("div.padded", promptSplit(turns.at(-1) ?? items.at(-1)))),
    results(conversation, query),
    otherArtifacts(conversation),
    card(
      sent.length > CALLS_LISTED ? `The last ${CALLS_LISTED} calls` : "Calls",
      link("Filter and sort them all", ["calls"], { conversation: conversation.id }),
      callsTable(sent.slice(-CALLS_LISTED).reverse()),
    ),
  ];
}

export const conversations = {
  load: async (id, query) =>
    id
      ? { conversation: await get(["admin", "conversations", id], { offset: query.offset }) }
      : { page: await admin("conversations", { ...query, limit: PAGE_ROWS }) },
  render: ({ page, conversation }, query) => (page ? list(page, query) : one(conversation, query)),
};

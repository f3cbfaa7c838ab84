// Batches of aged results: what each freed, what it cost in prefill, and whether a warm-up hid that.

import { badge, card, link, table } from "./dom.js";
import { count, duration, plural, time } from "./format.js";

const HIDING = {
  hidden: ["hidden", ""],
  partly_hidden: ["partly hidden", "warn"],
  not_hidden: ["not hidden", "plain"],
};
const OCCASIONS = {
  size: "The window was nearly full",
  idle: "The turn had ended",
  overflow: "The server refused the prompt",
};

const hiding = (batch) => badge(...HIDING[batch.hiding]);
const COSTS = {
  ">Freed": (each) => count(each.freed_tokens),
  ">Prefill": (each) => count(each.prefill_tokens),
  "The wait was": hiding,
  ">Results aged": (each) => count(each.results),
};

function warmUps(batch) {
  // One is recorded when it ends, so it may be running now.
  if (!batch.warm_ups) return batch.occasion === "idle" ? "None has ended" : "–";
  return [
    duration(batch.warm_up_seconds),
    batch.warm_up_tokens > 0 && `, ${plural(batch.warm_up_tokens, "token")} read`,
    batch.warm_ups > 1 && `, in ${batch.warm_ups} tries`,
    batch.hiding === "partly_hidden" && ", cut short",
    batch.hiding === "not_hidden" && ", failed",
  ];
}

function aside(rereads) {
  return `Tokens are estimates. The model made ${plural(rereads, "re-read")} of aged results.`;
}

/** Numbered as in the whole conversation, whose first batches may have been pruned. */
function numbered({ batches, latest_batches: latest }) {
  const earlier = Math.max(batches - latest.length, 0);
  return latest.map((batch, index) => ({ ...batch, number: earlier + index + 1 }));
}

/** The calls that show its growth. A request for a title or a summary has no tools, and would be a dip. */
export function turnsOf({ items }) {
  const hasTools = items.some((call) => call.schema_tokens > 0);
  return items.filter((call) => call.category !== "failed" && (call.schema_tokens > 0 || !hasTools));
}

/** Where each stands on the chart: halfway between the last prompt without it and the first with it. */
export function batchMarks(conversation) {
  const places = new Map(turnsOf(conversation).map((call, index) => [call.id, index]));
  return numbered(conversation)
    .filter((batch) => places.has(batch.call))
    .map((batch) => ({
      at: places.get(batch.call) + (batch.follows_prompt ? 0.5 : -0.5),
      label: batch.number,
      title: `Batch ${batch.number}: ${count(batch.freed_tokens)} tokens freed, ${count(batch.prefill_tokens)} to prefill, ${HIDING[batch.hiding][0]}`,
    }));
}

export function batchesCard(conversation) {
  const columns = {
    Batch: (batch) => batch.number,
    ...COSTS,
    "Warm-up": warmUps,
    "Made when": (batch) => OCCASIONS[batch.occasion],
    Time: (batch) => (batch.call ? link(time(batch.created), ["calls", batch.call]) : time(batch.created)),
  };
  const rows = numbered(conversation);
  return rows.length > 0 && card("Batches", aside(conversation.rereads), table(columns, rows));
}

export function batchTotalsCard({ batches, totals }) {
  const { "The wait was": state, ...costs } = COSTS;
  const columns = {
    "The wait was": state,
    ">Batches": (group) => count(group.batches),
    ...costs,
    ">Warm-ups took": (group) => duration(group.warm_up_seconds || null),
  };
  return batches.length > 0 && card("Batches", aside(totals.rereads), table(columns, batches));
}

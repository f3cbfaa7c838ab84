import { admin } from "./api.js";
import { bar, legend } from "./charts.js";
import { badge, card, choice, empty, facts, form, h, heading, link, older, table } from "./dom.js";
import { bytes, count, duration, percent, plural, time } from "./format.js";

export const NO_CALLS = () =>
  empty(
    "No calls yet",
    "Set your agent's base URL to ",
    h("code", `${location.origin}/v1`),
    ", and its calls will appear here.",
  );

const FILTERS = {
  "": {},
  denied: { denied: "true" },
  left: { left_machine: "true" },
  infer: { operation: "infer" },
  warm_ups: { operation: "warm_up" },
};

const isWarmUp = (call) => call.operation === "warm_up";

/** A call's batches count as one of its breaks. */
export const unplannedBreaks = (call) => call.prefix_breaks - Math.min(call.batches, 1);

function outcome(call) {
  if (isWarmUp(call)) {
    const ending = { ok: "", cancelled: ", cut short" }[call.outcome] ?? `, failed with ${call.status}`;
    return badge(`warm-up${ending}`, "plain");
  }
  if (call.outcome === "ok") return badge(call.status);
  const harmless = call.outcome === "cancelled" || (call.operation === "discover" && !call.denied);
  return badge(`${call.status} ${call.outcome.replaceAll("_", " ")}`, harmless ? "plain" : "bad");
}

function marks(call) {
  return [
    call.digests > 0 && badge(plural(call.digests, "digest"), "plain"),
    call.retrievals > 0 && badge(plural(call.retrievals, "read"), "plain"),
    call.batches > 0 && badge(call.batches > 1 ? `${call.batches} batches` : "batch", "plain"),
    call.rereads > 0 && badge(plural(call.rereads, "re-read"), "warn"),
    unplannedBreaks(call) > 0 && badge("prefix break", "bad"),
    call.left_machine && badge("left this machine", "warn"),
  ];
}

export function callsTable(rows, otherwise) {
  const columns = {
    Time: (call) => link(time(call.started), ["calls", call.id]),
    Route: (call) => `${call.caller || "unknown"} → ${call.upstream || "Toolweir"}`,
    "Model or path": (call) => call.model || call.tool || call.rpc_method || call.path,
    Outcome: (call) => [outcome(call), marks(call)],
    ">Input tokens": (call) => (call.input_tokens ? count(call.input_tokens) : "–"),
    ">Cached": (call) => percent(call.cached_tokens, call.input_tokens),
    ">First output": (call) => duration(call.first_chunk_seconds),
    ">Took": (call) => duration(call.seconds),
  };
  return table(columns, rows, otherwise);
}

function timing(call) {
  const upstream = Math.max(call.seconds - call.proxy_seconds, 0);
  const waiting =
    call.first_chunk_seconds === null ? null : Math.max(call.first_chunk_seconds - call.proxy_seconds, 0);
  const parts = [
    ["slate", "The client's tools, before the call", call.tool_seconds],
    ["violet", "Toolweir", call.proxy_seconds],
    ["amber", "Waiting for the first output", waiting],
    ["accent", waiting === null ? "The upstream" : "Streaming", upstream - (waiting ?? 0)],
  ].filter(([, , seconds]) => seconds !== null);
  const whole = parts.reduce((sum, [, , seconds]) => sum + seconds, 0);
  const fresh = call.input_tokens - call.cached_tokens;
  return h(
    "div.padded",
    bar(
      parts.map(([colour, , seconds]) => [colour, seconds]),
      whole,
      "tall",
    ),
    legend(parts.map(([colour, name, seconds]) => [colour, `${name}: ${duration(seconds)}`])),
    call.input_tokens > 0 &&
      h(
        "p",
        `In ${plural(call.rounds, "round")}, the model read ${count(fresh)} tokens afresh, found ${count(call.cached_tokens)} in its cache, and wrote ${count(call.output_tokens)}.`,
      ),
  );
}

function details(call) {
  return facts({
    Request: `${call.method} ${call.path}`,
    Outcome: [outcome(call), marks(call)],
    Reason: call.error,
    Model:
      call.model === call.resolved_model
        ? call.model
        : [call.model, call.resolved_model].filter(Boolean).join(" → "),
    Host: call.host,
    Sizes: `${bytes(call.received_bytes)} received, ${bytes(call.sent_bytes)} sent on, ${bytes(call.reply_bytes)} in reply`,
    Conversation: call.conversation && link(call.conversation, ["conversations", call.conversation]),
    Trace: link(call.trace_id, ["calls"], { trace_id: call.trace_id }),
    Session: call.session,
    Run: call.run && link(call.run, ["calls"], { run: call.run }),
    Lineage:
      call.hop !== null &&
      link(`hop ${call.hop} of ${call.lineage_trace}`, ["calls"], { lineage_trace: call.lineage_trace }),
    Task: call.task,
  });
}

function oneCall(call) {
  if (!call) return [heading("No such call", "It may have been pruned.")];
  return [
    heading(
      `${isWarmUp(call) ? "Warm-up" : "Call"} ${call.id}`,
      `${call.caller || "unknown"} → ${call.upstream || "Toolweir"}, at ${time(call.started)}`,
    ),
    call.rounds > 0 &&
      card("Where the time went", duration(call.seconds + (call.tool_seconds ?? 0)), timing(call)),
    card("Details", null, h("div.padded", details(call))),
  ];
}

export const calls = {
  async load(id, { show, ...query }) {
    if (!id) return { page: await admin("calls", { ...query, ...FILTERS[show ?? ""], limit: 50 }) };
    const { items } = await admin("calls", { before: Number(id) + 1, limit: 1 });
    return { call: items.find((call) => call.id === Number(id)) };
  },
  render({ page, call }, query) {
    if (!page) return oneCall(call);
    const { before, show, caller, ...fixed } = query;
    const filters = form(
      ["calls"],
      fixed,
      h("label", "Caller", h("input", { name: "caller", value: caller, size: 12 })),
      choice(
        "Show",
        "show",
        {
          "": "All calls",
          infer: "Model calls",
          warm_ups: "Warm-ups",
          denied: "Denials",
          left: "What left this machine",
        },
        show,
      ),
      h("button", "Filter"),
    );
    const narrowed = Object.entries(fixed)
      .map(([name, value]) => `${name} is ${value}`)
      .join(", ");
    const nothing = Object.keys(query).length
      ? empty("No call matches", link("Show all calls", ["calls"]))
      : NO_CALLS();
    return [
      heading(
        "Calls",
        narrowed
          ? `Only those whose ${narrowed}.`
          : "Every call, warm-up and denial. Open one to see where its time went.",
        filters,
      ),
      h("section.card", callsTable(page.items, nothing), older(page, ["calls"], query)),
    ];
  },
};

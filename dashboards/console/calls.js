import { admin } from "./api.js";
import { bar, legend } from "./charts.js";
import { badge, card, choice, empty, facts, form, h, heading, link, PAGE_ROWS, pager, table } from "./dom.js";
import { bytes, cachedShare, count, duration, plural, route, time } from "./format.js";

export const NO_CALLS = () =>
  empty(
    "No calls yet",
    "Run ",
    h("code", "toolweir run claude"),
    " (or codex, opencode, pi) or ",
    h("code", "toolweir setup hermes"),
    ", or set a client's base URL to ",
    h("code", `${location.origin}/v1`),
    ".",
  );

export const CALLS = "ok,failed,cancelled";
export const WITHOUT_PROBES = `${CALLS},denied,warm_up`;
const FILTERS = {
  "": ["All but probes", { category: WITHOUT_PROBES }],
  calls: ["Calls", { category: CALLS }],
  infer: ["Model calls", { operation: "infer" }],
  failed: ["Failed", { category: "failed" }],
  denied: ["Denials", { category: "denied" }],
  warm_ups: ["Warm-ups", { category: "warm_up" }],
  probes: ["Probes", { category: "probe" }],
  left: ["What left this machine", { left_machine: "true" }],
};
const ORDERS = {
  "": ["Newest first", ["Newer", "Older"]],
  oldest: ["Oldest first", ["Older", "Newer"]],
  slowest: ["Slowest first", ["Slower", "Faster"]],
};
const UNKNOWN = "unknown";

const isWarmUp = (call) => call.operation === "warm_up";

/** A call's batches count as one of its breaks. */
export const unplannedBreaks = (call) => call.prefix_breaks - Math.min(call.batches, 1);

function outcome(call) {
  if (isWarmUp(call)) {
    const ending = { ok: "", cancelled: ", cut short" }[call.outcome] ?? `, failed with ${call.status}`;
    return badge(`warm-up${ending}`, "plain");
  }
  if (call.outcome === "ok") return badge(call.status);
  const harmless = ["cancelled", "probe"].includes(call.category);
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
    "~Outcome": (call) => [outcome(call), marks(call), call.error && h("p.reason", call.error)],
    Route: route,
    "Model or path": (call) => call.model || call.tool || call.rpc_method || call.path,
    ">Input tokens": (call) => (call.input_tokens ? count(call.input_tokens) : "–"),
    ">Cached": cachedShare,
    ">First output": (call) => duration(call.first_chunk_seconds),
    ">Took": (call) => duration(call.seconds),
  };
  return table(columns, rows, otherwise);
}

function timing(call) {
  const before = call.proxy_seconds + call.wait_seconds;
  const upstream = Math.max(call.seconds - before, 0);
  const waiting = call.first_chunk_seconds === null ? null : Math.max(call.first_chunk_seconds - before, 0);
  const parts = [
    ["slate", "The client's tools, before the call", call.tool_seconds],
    ["violet", "Toolweir", call.proxy_seconds],
    ["red", "Waiting for a slot", call.wait_seconds || null],
    ["amber", "Waiting for the first output", waiting],
    ["accent", waiting === null ? "The upstream" : "Streaming", upstream - (waiting ?? 0)],
  ].filter(([, , seconds]) => seconds !== null);
  const whole = parts.reduce((sum, [, , seconds]) => sum + seconds, 0);
  const read = call.cache_reported_tokens
    ? `${count(call.input_tokens - call.cached_tokens)} tokens afresh, found ${count(call.cached_tokens)} in its cache,`
    : `${count(call.input_tokens)} tokens, with no word on its cache,`;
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
        `In ${plural(call.rounds, "round")}, the model read ${read} and wrote ${count(call.output_tokens)}.`,
      ),
  );
}

function details(call) {
  return facts({
    Request: `${call.method} ${call.path}`,
    Outcome: [outcome(call), marks(call)],
    Model:
      call.model === call.resolved_model
        ? call.model
        : [call.model, call.resolved_model].filter(Boolean).join(" → "),
    Host: call.host,
    "Fallback for": call.fallback_from,
    Masked: call.masks > 0 && plural(call.masks, "secret"),
    Sizes: `${bytes(call.received_bytes)} received, ${bytes(call.sent_bytes)} sent on, ${bytes(call.reply_bytes)} in reply`,
    Conversation: call.conversation && link(call.conversation, ["conversations", call.conversation]),
    Trace: link(call.trace_id, ["calls"], { trace_id: call.trace_id }),
    Session: call.session,
    Run: call.run && link(call.run, ["calls"], { run: call.run }),
    Lineage: call.hop !== null && [
      `hop ${call.hop}`,
      call.lineage_trace && [
        " of ",
        link(call.lineage_trace, ["calls"], { lineage_trace: call.lineage_trace }),
      ],
    ],
    Task: call.task,
  });
}

function oneCall(call) {
  if (!call) return [heading("No such call", "It may have been pruned.")];
  return [
    heading(`${isWarmUp(call) ? "Warm-up" : "Call"} ${call.id}`, `${route(call)}, at ${time(call.started)}`),
    call.error && card("The reason", outcome(call), h("div.padded", h("p.verbatim", call.error))),
    (call.rounds > 0 || call.wait_seconds > 0) &&
      card("Where the time went", duration(call.seconds + (call.tool_seconds ?? 0)), timing(call)),
    card("Details", null, h("div.padded", details(call))),
  ];
}

/** Anyone can cause these, so Toolweir counts them and remembers only the last few. */
export function keylessCard(keyless) {
  if (!keyless?.denials) return null;
  const columns = {
    Time: (call) => time(call.started),
    "~Outcome": (call) => [outcome(call), h("p.reason", call.error)],
    Request: (call) => `${call.method} ${call.path}`,
  };
  return card(
    `${plural(keyless.denials, "denial")} of unknown callers`,
    "They are counted. Only the last 20 are kept, until a restart.",
    table(columns, keyless.items, empty("None since Toolweir started", "Its log has a line for each.")),
  );
}

async function loadPage({ show = "", caller = "", ...query }) {
  const [name, filter] = [caller.trim(), FILTERS[show]?.[1]];
  const isNarrowed = Object.keys(query).some(
    (each) => !["since", "order", "before", "offset"].includes(each),
  );
  const mayBeKeyless = !isNarrowed && (name === UNKNOWN || (!name && show === "denied"));
  const [page, keyless] = await Promise.all([
    admin("calls", { ...query, ...filter, caller: name, limit: PAGE_ROWS }),
    mayBeKeyless && ["", "denied"].includes(show) && admin("keyless", { since: query.since }),
  ]);
  return { page, keyless };
}

function controls({ before, offset, show, caller, order, ...fixed }) {
  const labels = (options) =>
    Object.fromEntries(Object.entries(options).map(([name, [text]]) => [name, text]));
  return form(
    ["calls"],
    fixed,
    h("label", "Caller", h("input", { name: "caller", defaultValue: caller ?? "", size: 12 })),
    choice("Show", "show", labels(FILTERS), show),
    choice("Order", "order", labels(ORDERS), order),
    h("button", "Filter"),
  );
}

export const calls = {
  async load(id, query) {
    if (!id) return loadPage(query);
    const { items } = await admin("calls", { before: Number(id) + 1, limit: 1 });
    return { call: items.find((call) => call.id === Number(id)) };
  },
  render({ page, keyless, call }, query) {
    if (!page) return oneCall(call);
    const { before, offset, show, caller, order, since, ...fixed } = query;
    const narrowed = [
      ...Object.entries(fixed).map(([name, value]) => `whose ${name} is ${value}`),
      ...(since ? [`since ${since}`] : []),
    ].join(", ");
    const nothing = Object.keys(query).length
      ? empty("No call matches", link("Show all calls", ["calls"]))
      : NO_CALLS();
    const anchor = order || !page.items.length ? {} : { before: page.items[0].id + 1 };
    const paging = pager(page, ["calls"], query, { labels: ORDERS[order ?? ""]?.[1], anchor });
    return [
      heading(
        "Calls",
        narrowed
          ? [`Only those ${narrowed}. `, link("Show all", ["calls"])]
          : "Open one to see why it failed, or where its time went.",
        controls(query),
      ),
      (page.items.length > 0 || !keyless?.denials) &&
        h("section.card", callsTable(page.items, nothing), paging),
      keylessCard(keyless),
    ];
  },
};

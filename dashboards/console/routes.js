import { admin } from "./api.js";
import { keylessCard } from "./calls.js";
import { callGraph, GRAPH_LEGEND, legend } from "./charts.js";
import { badge, card, empty, facts, firstDay, h, heading, link, periodChoice, table } from "./dom.js";
import { bytes, count, route, time } from "./format.js";

function policyStatus(policy) {
  if (!policy.file)
    return empty(
      "No policy file",
      "One trusted user may call everything. ",
      h("code", "toolweir policy init"),
      " writes a policy to start from.",
    );
  const findings = (texts, name, tone) =>
    texts.map((text) =>
      h(
        "p",
        badge(name, tone),
        " ",
        text
          .slice(policy.file.length)
          .replace(/^(?::(\d+))?: (?:error|warning): /, (_, line) => (line ? `Line ${line}: ` : "")),
      ),
    );
  return h(
    "div.padded",
    facts({
      State: policy.ok
        ? badge("in force")
        : badge("the file is refused; the last good policy is in force", "bad"),
      File: h("code", policy.file),
      Loaded: time(policy.loaded),
    }),
    findings(policy.errors, "error", "bad"),
    findings(policy.warnings, "warning", "warn"),
  );
}

function grants({ configured, upstream }) {
  if (!upstream) return "–";
  if (!configured) return badge("no route", "bad");
  const { capabilities = ["everything"], models, tools } = configured;
  return [
    capabilities.map((name) => badge(name, "plain")),
    " ",
    [...(models ?? []), ...(tools ?? [])].join(", "),
  ];
}

function edges(items, since) {
  const seen = (field, format) => (edge) => (edge.observed ? format(edge.observed[field]) : "–");
  const listed = (text, edge, show) =>
    link(text, ["calls"], {
      caller: edge.caller || "unknown",
      upstream: edge.caller && edge.upstream,
      show,
      since,
    });
  const counted = (field, show) => (edge) =>
    edge.observed?.[field] ? listed(count(edge.observed[field]), edge, show) : seen(field, count)(edge);
  const columns = {
    Route: (edge) => listed(route(edge), edge),
    ">Calls": counted("calls", "calls"),
    ">Failed": counted("errors", "failed"),
    ">Denied": counted("denials", "denied"),
    Grants: grants,
    ">Tokens": seen("charged_tokens", count),
    ">Left this machine": seen("bytes_that_left", bytes),
    ">Last call": seen("last_call", time),
  };
  const rows = items.map((edge) => ({ ...edge, id: route(edge) }));
  return table(columns, rows, empty("No routes", "Give a caller some in the policy."));
}

function denials(items) {
  const columns = {
    Time: (call) => link(time(call.started), ["calls", call.id]),
    "~What the caller was told": (call) => [
      badge(call.outcome.replaceAll("_", " "), "bad"),
      h("p.reason", call.error),
    ],
  };
  return table(
    columns,
    items,
    empty("Nothing has been denied", "A refused call is listed here with the rule that refused it."),
  );
}

export const routes = {
  load: (_id, query) =>
    Promise.all([
      admin("topology", { since: query.since }),
      admin("policy"),
      admin("calls", { category: "denied", since: firstDay(query.since), limit: 15 }),
      admin("keyless", { since: firstDay(query.since) }),
    ]),
  render: ([topology, policy, denied, keyless], query) => [
    heading("Routes and policy", "Who may call whom, and who did.", periodChoice(["routes"], query)),
    h(
      "div.columns.wide-left",
      card("Call graph", legend(GRAPH_LEGEND), h("div.padded", callGraph(topology))),
      card("Policy", null, policyStatus(policy)),
    ),
    card("Routes", null, edges(topology.items, firstDay(query.since))),
    (denied.items.length > 0 || !keyless.denials) &&
      card("Latest denials", link("All denials", ["calls"], { show: "denied" }), denials(denied.items)),
    keylessCard(keyless),
  ],
};

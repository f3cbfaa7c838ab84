import { admin } from "./api.js";
import { callGraph, GRAPH_LEGEND, legend } from "./charts.js";
import { badge, card, empty, facts, h, heading, link, periodChoice, table } from "./dom.js";
import { bytes, count, time } from "./format.js";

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
        text.replace(`${policy.file}:`, "Line ").replace(/^Line {2}|(?<=: )(error|warning): /, ""),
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

function grants({ configured }) {
  if (!configured) return badge("no route", "bad");
  const { capabilities = ["everything"], models, tools } = configured;
  return [
    capabilities.map((name) => badge(name, "plain")),
    " ",
    [...(models ?? []), ...(tools ?? [])].join(", "),
  ];
}

function edges(items) {
  const seen = (field, format) => (edge) => (edge.observed ? format(edge.observed[field]) : "–");
  const columns = {
    Route: (edge) =>
      link(`${edge.caller} → ${edge.upstream}`, ["calls"], { caller: edge.caller, upstream: edge.upstream }),
    Grants: grants,
    ">Calls": seen("calls", count),
    ">Failed": seen("errors", count),
    ">Denied": seen("denials", count),
    ">Tokens": seen("charged_tokens", count),
    ">Left this machine": seen("bytes_that_left", bytes),
    ">Last call": seen("last_call", time),
  };
  return table(columns, items, empty("No routes", "Give a caller some in the policy."));
}

function denials(items) {
  const columns = {
    Time: (call) => link(time(call.started), ["calls", call.id]),
    Reason: (call) => badge(call.outcome.replaceAll("_", " "), "bad"),
    "~What the caller was told": (call) => call.error,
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
      admin("calls", {
        denied: "true",
        since: query.since === "0s" ? new Date().toISOString().slice(0, 10) : query.since,
        limit: 15,
      }),
    ]),
  render: ([topology, policy, denied], query) => [
    heading("Routes and policy", "Who may call whom, and who did.", periodChoice(["routes"], query)),
    h(
      "div.columns.wide-left",
      card("Call graph", legend(GRAPH_LEGEND), h("div.padded", callGraph(topology))),
      card("Policy", null, policyStatus(policy)),
    ),
    card("Routes", null, edges(topology.items)),
    card("Latest denials", link("All denials", ["calls"], { show: "denied" }), denials(denied.items)),
  ],
};

import { admin } from "./api.js";
import { bar, legend } from "./charts.js";
import { card, empty, h, heading, periodChoice, table } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";
import { promptSplit } from "./overview.js";

function ranking(tools) {
  const most = Math.max(...tools.map((tool) => tool.tokens));
  const parts = (tool) => [
    ["accent", tool.shown_tokens - tool.possible_tokens],
    ["amber", tool.possible_tokens],
    ["faint", tool.tokens - tool.shown_tokens],
  ];
  const columns = {
    Tool: (tool) => tool.tool,
    Share: (tool) => bar(parts(tool), most),
    ">Results": (tool) => count(tool.results),
    ">Digests": (tool) => count(tool.digests),
    ">Output": (tool) => bytes(tool.size),
    ">Largest": (tool) => bytes(tool.largest),
    ">Tokens": (tool) => count(tool.tokens),
    ">Shown": (tool) => count(tool.shown_tokens),
    ">Mean time": (tool) => duration(tool.timed ? tool.seconds / tool.timed : null),
  };
  return table(
    columns,
    tools,
    empty("No tool results yet", "They are measured in every mode, when they first reach a model."),
  );
}

function sizes({ count: total, tokens, unshortened_tokens: unshortened }) {
  const columns = { "Largest prompt": (row) => row.name };
  for (const name of Object.keys(tokens)) columns[`>${name}`] = (row) => count(row[name]);
  const rows = [
    { name: "As the model read it", ...tokens },
    { name: "Without Toolweir", ...unshortened },
  ];
  return table(columns, total ? rows : [], empty("No conversation yet"));
}

export const tools = {
  load: (_id, query) => admin("report", { since: query.since }),
  render: (report, query) => [
    heading(
      "Tools",
      "Token counts are estimates, calibrated against what each model reports.",
      periodChoice(["tools"], query),
    ),
    card(
      "Most output",
      legend([
        ["accent", "Shown"],
        ["amber", "A digest would keep out"],
        ["faint", "Kept out"],
      ]),
      ranking(report.tools),
    ),
    h(
      "div.columns",
      card(
        "What prompts are made of",
        "by caller",
        report.prompts.length
          ? report.prompts.map((prompt) => h("div.padded", h("p", prompt.caller), promptSplit(prompt)))
          : empty("No prompts yet"),
      ),
      card(
        "Conversation sizes",
        `in tokens, over ${plural(report.conversations.count, "conversation")}`,
        sizes(report.conversations),
      ),
    ),
    card(
      "Offered and never used",
      "Their schemas are in every prompt.",
      table(
        { Tool: (tool) => tool.tool, Caller: (tool) => tool.caller, ">Schema": (tool) => bytes(tool.size) },
        report.unused_tools,
        empty("None", "Tools that a model is offered and never calls will be listed here."),
      ),
    ),
  ],
};

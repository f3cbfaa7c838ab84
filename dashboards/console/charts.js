// Bars, the growth chart and the call graph. Each has a table or a legend beside it with the same facts.

import { h } from "./dom.js";
import { compact, count, plural } from "./format.js";

/** `parts` are [colour, amount] pairs. The bar is as long as their sum is of `whole`. */
export function bar(parts, whole, style = "") {
  const shown = parts.filter(([, amount]) => amount > 0);
  const spans = shown.map(([colour, amount]) =>
    h(`span.${colour}`, { style: { width: `${(100 * amount) / whole}%` } }),
  );
  return h(`div.bar.${style}`, { "aria-hidden": "true" }, spans);
}

export function legend(entries) {
  return h(
    "div.legend",
    entries.map(([colour, text]) => h("span", h(`i.${colour}`), text)),
  );
}

/** Drawn at full width and then scaled down to a phone's, a chart's text could not be read. */
function widthFor(fullWidth) {
  const share = innerWidth > 900 && fullWidth < 900 ? 0.55 : 1; // It stands beside another card.
  return Math.min(fullWidth, Math.max(share * innerWidth - 62, 300));
}

function ticks(most) {
  const rough = Math.max(most, 4) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  return Array.from({ length: Math.ceil(Math.max(most, 1) / step) + 1 }, (_, number) => number * step);
}

export function growthLegend(marks) {
  return legend([
    ["accent", "As the model read it"],
    ["amber", "Without Toolweir (estimate)"],
    ...(marks.length ? [["violet", "A batch of stubs"]] : []),
  ]);
}

/** Each of `marks` has a `label`, a `title`, and its place among the calls' indices in `at`. */
export function growthChart(calls, marks, fullWidth = 1270, height = 300) {
  const width = widthFor(fullWidth);
  const [left, right, top, bottom] = [48, 62, marks.length ? 24 : 14, 30];
  const levels = ticks(Math.max(...calls.flatMap((call) => [call.context_tokens, call.unshortened_tokens])));
  const x = (index) => left + (width - left - right) * (calls.length > 1 ? index / (calls.length - 1) : 0.5);
  const y = (tokens) => height - bottom - ((height - top - bottom) * tokens) / levels.at(-1);
  const last = calls.length - 1;

  function series(field, colour, style, labelY) {
    const points = calls.map((call, index) => `${x(index)},${y(call[field])}`).join("L");
    const dots = calls.map((call, index) =>
      h(
        "circle",
        { cx: x(index), cy: y(call[field]), r: 3.2 },
        h("title", `Call ${index + 1}: ${count(call[field])} tokens`),
      ),
    );
    return h(
      `g.${colour}`,
      h("path.area", { d: `M${x(0)},${y(0)}L${points}L${x(last)},${y(0)}Z` }),
      h(`path.curve.${style}`, { d: `M${points}` }),
      calls.length <= Math.min(width / 14, 80) && dots,
      h("text.value", { x: x(last) + 10, y: labelY + 4 }, compact(calls[last][field])),
    );
  }

  function mark({ at, label, title }, index) {
    const place = x(Math.min(Math.max(at, 0), last));
    const hasRoom = !index || x(at) - x(marks[index - 1].at) >= 18;
    return h(
      "g.violet.mark",
      h("title", title),
      h("line", { x1: place, x2: place, y1: top - 6, y2: y(0) }),
      hasRoom && h("text.value", { x: place, y: top - 11, "text-anchor": "middle" }, label),
    );
  }

  const { context_tokens: read, unshortened_tokens: whole } = calls[last];
  const every = Math.ceil(calls.length / Math.min(Math.floor((width - left - right) / 38), 16));
  const summary = `Over ${plural(calls.length, "call")} the prompt grew to ${count(read)} tokens, against ${count(whole)} without Toolweir.`;
  return h(
    "svg.chart",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
    levels.map((level) => [
      h("line.grid", { x1: left, x2: width - right, y1: y(level), y2: y(level) }),
      h("text", { x: left - 9, y: y(level) + 4, "text-anchor": "end" }, compact(level)),
    ]),
    calls.map(
      (_, index) =>
        index % every === 0 &&
        h("text", { x: x(index), y: height - 9, "text-anchor": "middle" }, index ? index + 1 : "Call 1"),
    ),
    series("unshortened_tokens", "amber", "dashed", Math.min(y(whole), y(read) - 15)),
    series("context_tokens", "accent", "", y(read)),
    marks.map(mark),
  );
}

export const GRAPH_LEGEND = [
  ["accent", "Used"],
  ["amber", "Leaves this machine"],
  ["slate", "Allowed, not used"],
  ["red", "Only denied"],
];

function edgeStyle({ observed }) {
  if (observed?.calls) return observed.bytes_that_left ? ["amber", ""] : ["accent", ""];
  return observed?.denials ? ["red", "dashed"] : ["slate", "dashed"];
}

export function callGraph({ items, upstreams }) {
  const edges = items.filter((edge) => edge.upstream);
  const width = widthFor(760);
  const [row, boxWidth, boxHeight] = [62, Math.min(190, 0.37 * width), 46];
  const callers = [...new Set(edges.map((edge) => edge.caller))];
  const targets = [
    ...new Set([...upstreams.map((each) => each.name), ...edges.map((edge) => edge.upstream)]),
  ];
  const height = row * Math.max(callers.length, targets.length);
  const y = (names, name) => (height * (names.indexOf(name) + 0.5)) / names.length;
  const most = Math.max(1, ...edges.map((edge) => edge.observed?.calls ?? 0));
  const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

  function node(x, middle, name, note) {
    return [
      h("rect.node", { x, y: middle - boxHeight / 2, width: boxWidth, height: boxHeight, rx: 8 }),
      h("text.name", { x: x + 12, y: middle - 3 }, clip(name, Math.floor((boxWidth - 16) / 8.2))),
      h("text", { x: x + 12, y: middle + 14 }, clip(note, Math.floor((boxWidth - 16) / 6.4))),
    ];
  }

  function curve(edge) {
    const [start, end, from, to] = [
      boxWidth + 1,
      width - boxWidth - 1,
      y(callers, edge.caller),
      y(targets, edge.upstream),
    ];
    const [colour, style] = edgeStyle(edge);
    const { calls = 0, denials = 0 } = edge.observed ?? {};
    const d = `M${start},${from}C${width / 2},${from} ${width / 2},${to} ${end},${to}`;
    const label = [calls && plural(calls, "call"), denials && `${count(denials)} denied`]
      .filter(Boolean)
      .join(", ");
    const shared = edges.filter((other) => other.upstream === edge.upstream && other.observed).length > 1;
    return h(
      `g.${colour}`,
      h(
        `path.curve.${style}`,
        { d, style: { strokeWidth: 1.5 + 3.5 * Math.sqrt(calls / most) } },
        h("title", label || "No calls"),
      ),
      !shared &&
        width > 560 &&
        h("text.halo", { x: end - 10, y: to + (to > from ? 20 : -10), "text-anchor": "end" }, label),
    );
  }

  function describe(name) {
    const upstream = upstreams.find((each) => each.name === name);
    return upstream ? `${upstream.kind}, ${upstream.host}` : "no longer in the policy";
  }

  return h(
    "svg.chart",
    {
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": "Who calls whom. The table below has the same routes.",
    },
    edges.map(curve),
    callers.map((name) => node(1, y(callers, name), name, "caller")),
    targets.map((name) => node(width - boxWidth - 1, y(targets, name), name, describe(name))),
  );
}

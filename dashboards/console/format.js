// Numbers and times as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => COMPACT.format(number);
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export const cachedShare = ({ cached_tokens: cached, cache_reported_tokens: known }) =>
  percent(cached, known);
export const route = ({ caller, upstream }) => `${caller || "unknown"} → ${upstream || "Toolweir"}`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 3);
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds < 0.00995 ? 1 : 0)} ms`;
  if (seconds < 119.95) return `${seconds.toFixed(1)} s`;
  const [whole, large, small] = seconds < 7200 ? [seconds, "min", "s"] : [seconds / 60, "h", "min"];
  return `${Math.floor(Math.round(whole) / 60)} ${large} ${Math.round(whole) % 60} ${small}`;
}

export function time(stamp) {
  const moment = new Date(stamp);
  const clock = moment.toLocaleTimeString("en-GB");
  const today = moment.toDateString() === new Date().toDateString();
  return today ? clock : `${moment.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock}`;
}

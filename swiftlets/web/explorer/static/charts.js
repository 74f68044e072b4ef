// Charts of the history that the router keeps.
import { button, card, h, svg } from "./dom.js";
import { duration, number } from "./format.js";

const FIELDS = ["ready", "unacknowledged", "in_per_second", "out_per_second"];

// This says whether charts show the day or the hour. It holds for every page.
export const period = { day: false };

// Returns a function that takes a counter's value, and gives its rate since the call before.
export function rateMeter() {
  let before, rate;
  return (count, at = performance.now()) => {
    if (before && at - before.at < 500) return rate;
    rate = before && Math.max(0, (1000 * (count - before.count)) / (at - before.at));
    before = { count, at };
    return rate;
  };
}

// Routers sample at different moments, so each point of the longest history gets the others' latest before it.
export function summed(histories) {
  const longest = histories.reduce((best, each) => (each[0]?.ago_ms > (best[0]?.ago_ms ?? -1) ? each : best), []);
  return longest.map(({ ago_ms: ago }) => {
    const points = histories.map((rows) => rows.findLast((row) => row.ago_ms >= ago));
    return { ago_ms: ago, ...Object.fromEntries(FIELDS.map((name) => [name, points.reduce((sum, each) => sum + (each?.[name] ?? 0), 0)])) };
  });
}

function chart(title, rows, series) {
  const values = (field) => rows.map((row) => Number(row[field]));
  const most = Math.max(1, ...Object.values(series).flatMap(values));
  const step = 10 ** Math.floor(Math.log10(most));
  const top = Math.ceil(most / step) * step;
  const span = Math.max(1000, rows[0]?.ago_ms ?? 0);
  const points = (field) => rows.map((row) => `${(100 - (100 * row.ago_ms) / span).toFixed(2)},${(100 - (100 * row[field]) / top).toFixed(2)}`);
  const legend = Object.entries(series).map(([name, field], index) =>
    h("span", { class: `key series-${index}` }, `${name} `, h("strong", {}, rows.length ? number(values(field).at(-1)) : "–"),
      rows.length > 0 && h("small", {}, ` peak ${number(Math.max(...values(field)))}`)));
  return card(title,
    h("div", { class: "legend" }, legend),
    h("div", { class: "chart" },
      h("div", { class: "scale" }, h("span", {}, number(top)), h("span", {}, "0")),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y })),
        Object.values(series).map((field, index) => svg("polyline", { class: `series-${index}`, points: points(field).join(" ") }))),
      h("div", { class: "times" }, h("span", {}, `${duration(span)} ago`), h("span", {}, "now"))));
}

// `now` has the depths of this moment, with which the lines end.
export function trafficCharts(history, now, depths = { Ready: "ready", Unacknowledged: "unacknowledged" }) {
  const rows = [...history, { in_per_second: 0, out_per_second: 0, ...history.at(-1), ...now, ago_ms: 0 }];
  const choice = (text, day) => button(text, () => {
    period.day = day;
    dispatchEvent(new Event("changed"));
  }, { class: "small", "aria-pressed": String(period.day === day) });
  return h("div", { class: "charts" },
    h("div", { class: "actions" }, choice("Last hour", false), choice("Last day", true)),
    h("div", { class: "columns" },
      chart("Depth", rows, depths), chart("Messages per second", rows, { In: "in_per_second", Out: "out_per_second" })));
}

// Metrics over the last minutes, gathered while the page is open.
import { card, h, svg } from "./dom.js";
import { number } from "./format.js";

const SPAN_MS = 120_000;

export class History {
  samples = [];

  add(metrics) {
    const at = performance.now();
    this.samples = [...this.samples.filter((sample) => at - sample.at < SPAN_MS), { at, metrics }];
  }

  levels(name) {
    return this.samples.map(({ at, metrics }) => [at, metrics[name]]);
  }

  rates(name) {
    const levels = this.levels(name);
    return levels.slice(1).map(([at, count], index) => {
      const [before, earlier] = levels[index];
      return [at, Math.max(0, (1000 * (count - earlier)) / (at - before))];
    });
  }

  rate(name) {
    return this.rates(name).at(-1)?.[1];
  }
}

function chart(title, series) {
  const all = Object.values(series).flat();
  const most = Math.max(1, ...all.map(([, value]) => value));
  const step = 10 ** Math.floor(Math.log10(most));
  const top = Math.ceil(most / step) * step;
  const end = Math.max(0, ...all.map(([at]) => at));
  const span = Math.max(10_000, end - Math.min(end, ...all.map(([at]) => at)));
  const point = ([at, value]) => `${100 - (100 * (end - at)) / span},${100 - (100 * value) / top}`;
  const lines = Object.values(series).map((points, index) =>
    svg("polyline", { class: `series-${index}`, points: points.map(point).join(" ") }));
  const legend = Object.entries(series).map(([name, points], index) =>
    h("span", { class: `key series-${index}` },
      `${name} `, h("strong", {}, points.length ? number(points.at(-1)[1]) : "–")));
  return card(title,
    h("div", { class: "legend" }, legend),
    h("div", { class: "chart" },
      h("div", { class: "scale" }, h("span", {}, number(top)), h("span", {}, "0")),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y })), lines),
      h("div", { class: "times" }, h("span", {}, `${Math.round(span / 1000)} s ago`), h("span", {}, "now"))));
}

export const trafficCharts = (history) =>
  h("div", { class: "columns" },
    chart("Depth", { Ready: history.levels("ready"), Unacknowledged: history.levels("unacknowledged") }),
    chart("Messages per second", { In: history.rates("published"), Out: history.rates("delivered") }));

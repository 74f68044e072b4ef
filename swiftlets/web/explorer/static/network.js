// The whole network: a map, totals, and a line for each router.
import { Scope } from "./api.js";
import { History, trafficCharts } from "./charts.js";
import { badge, card, h, heading, table, tiles, update } from "./dom.js";
import { bytes, number } from "./format.js";
import { drawMap } from "./map.js";
import { Survey } from "./survey.js";

const METRICS = ["queues", "ready", "unacknowledged", "published", "delivered"];
const sum = (rows, name) => rows.reduce((total, row) => total + row[name], 0);

async function question(scope) {
  const [router, group, vhosts, links, others] = await Promise.all([
    scope.ask("get", "/router"),
    scope.ask("get", "/ha"),
    scope.rows("/vhosts", METRICS),
    scope.rows("/links", ["neighbour", "state", "stack", "sent_bytes", "received_bytes"]),
    scope.rows("/routers", ["release"]),
  ]);
  const metrics = Object.fromEntries(METRICS.map((name) => [name, sum(vhosts, name)]));
  return { ...router, ...metrics, group, links, others, at: performance.now() };
}

function stateOf(report) {
  if (!report) return ["unreachable", "bad"];
  if (report.error) return [report.error.status === 401 ? "login needed" : "no answer", "warn"];
  return report.answer ? ["up", "good"] : ["asking…", ""];
}

const role = ({ group, active, copies }) => (group ? `${active} active, ${copies} in sync` : "single");

export function network({ scope, session }) {
  const [body, survey, history] = [h("div", { class: "stack" }), new Survey(question), new History()];
  // An accepted link is not listed while it is down, so the page remembers what it has seen.
  const edges = new Map();
  const totals = { published: 0, delivered: 0 };
  let earlier = new Map();

  function followLinks(answers) {
    const live = new Set();
    for (const [name, answer] of answers) {
      for (const link of answer.links.filter(({ neighbour }) => neighbour)) {
        const ends = [name, link.neighbour].sort();
        const key = JSON.stringify(ends);
        const edge = edges.get(key) ?? { ends, traffic: new History() };
        edges.set(key, edge);
        if (link.state !== "up" || live.has(key)) continue;
        live.add(key);
        if (edge.at !== answer.at) edge.traffic.add({ bytes: link.sent_bytes + link.received_bytes });
        const rate = edge.traffic.rate("bytes");
        Object.assign(edge, { at: answer.at, title: link.stack, detail: rate == null ? "" : `${bytes(rate)}/s` });
      }
    }
    for (const [key, edge] of edges) {
      edge.up = live.has(key);
      if (!edge.up) Object.assign(edge, { title: "down", detail: "" });
    }
  }

  // The totals grow by differences, so that a router that comes or goes makes no spike.
  function followTraffic(answers) {
    for (const [name, answer] of answers) {
      for (const key of Object.keys(totals)) {
        totals[key] += Math.max(0, answer[key] - (earlier.get(name) ?? answer)[key]);
      }
    }
    earlier = new Map(answers);
    const all = [...earlier.values()];
    history.add({ ...totals, ready: sum(all, "ready"), unacknowledged: sum(all, "unacknowledged") });
  }

  function node(name, others) {
    const report = survey.reports.get(name);
    const [state, tone] = stateOf(report);
    const answer = report?.answer;
    const release = answer?.release ?? others.find((other) => other.name === name)?.release;
    const detail = !answer ? state : answer.group.group ? `HA: ${answer.group.copies} in sync` : `${number(answer.ready)} ready`;
    const href = new Scope(name, scope.vhost).link("queues");
    return { name, href, tone, state, answer, release, lines: [release ? `Release ${release}` : "Release unknown", detail] };
  }

  async function load() {
    await survey.refresh(session.routers, scope.vhost);
    const answers = survey.answers();
    followLinks(answers);
    followTraffic(answers);
    const all = answers.map(([, answer]) => answer);
    const others = all.flatMap((answer) => answer.others);
    const linked = [...edges.values()].flatMap(({ ends }) => ends);
    const names = new Set([session.router, ...[...session.routers, ...others.map(({ name }) => name), ...linked].sort()]);
    const nodes = [...names].map((name) => node(name, others));
    const metrics = ["connections", "queues", "ready", "unacknowledged"];
    update(body,
      tiles([
        ["Routers up", `${all.length} of ${nodes.length}`],
        ["Connections", number(sum(all, "connections"))],
        ["Queues", number(sum(all, "queues"))],
        ["Ready messages", number(sum(all, "ready"))],
      ]),
      card("Map", drawMap(nodes, [...edges.values()])),
      trafficCharts(history),
      h("div", { class: "card flush" }, table(
        ["Router", "State", "Release", "HA", "Connections", "Queues", "Ready", "Unacknowledged"],
        nodes.map(({ name, href, state, tone, release, answer }) => [
          h("a", { href }, name), badge(state, tone), release ?? "–", answer ? role(answer.group) : "–",
          ...metrics.map((metric) => (answer ? number(answer[metric]) : "–")),
        ]))));
  }

  return { content: [heading("Network", `Every router that ${session.router} knows.`), body], load };
}

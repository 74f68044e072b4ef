// The first page: what needs attention, totals, a map, and a line for each router.
import { attention } from "./attention.js";
import { period, rateMeter, summed, trafficCharts } from "./charts.js";
import { badge, card, h, heading, stack, table, tiles, update } from "./dom.js";
import { bytes, number } from "./format.js";
import { drawMap } from "./map.js";
import { Scope, hasCommand } from "./scope.js";
import { Survey } from "./survey.js";

const TOTALS = ["queues", "ready", "unacknowledged"];
const COLUMNS = { connections: "Connections", queues: "Queues", ready: "Ready", unacknowledged: "Unacknowledged" };
const sum = (rows, name) => rows.reduce((total, row) => total + row[name], 0);

// Another router's requests would queue up in the browser, so a refused login must end them early.
async function question(scope) {
  const [described] = await scope.ask("describe", "/router");
  const run = (command, values) => hasCommand(described, command) && scope.run("/router", command, values);
  const [router, group, instances, vhosts, links, routes, others, problems, history] = await Promise.all([
    scope.ask("get", "/router"),
    scope.ask("get", "/ha"),
    scope.rows("/instances", ["role", "state", "in_sync"]),
    scope.rows("/vhosts", TOTALS),
    scope.rows("/links", ["neighbour", "state", "stack", "sent_bytes", "received_bytes"]),
    scope.rows("/routes", ["path", "active"]),
    scope.rows("/routers", ["release"]),
    run("attention"),
    run("history", period),
  ]);
  const totals = Object.fromEntries(TOTALS.map((name) => [name, sum(vhosts, name)]));
  const [release, connections] = [router.release, router.clients ?? router.connections];
  return { release, connections, ...totals, group, instances, links, routes, others, problems, history, at: performance.now() };
}

function stateOf(report) {
  if (!report) return { state: "away", tone: "bad" };
  if (report.error?.status === 401) return { state: "login needed", tone: "warn", isUp: true };
  if (report.error) return { state: "no answer", tone: "bad" };
  return report.answer ? { state: "up", tone: "good", isUp: true } : { state: "asking…", tone: "" };
}

function instanceLine({ name, role, state, in_sync: isInSync }) {
  if (state === "down" || role === "absent") return { name, text: "down", tone: "bad" };
  return isInSync ? { name, text: role, tone: "good" } : { name, text: "catching up", tone: "warn" };
}

const roleOf = ({ group, copies, min_copies: least }) => (group ? `${copies} in sync, ${least} needed` : "single");

export function overview({ scope, session }) {
  const [body, survey] = [stack(), new Survey(question)];
  // An accepted link is not listed while it is down, so the page remembers what it has seen.
  const edges = new Map();

  function edgeBetween(...ends) {
    const key = JSON.stringify(ends.sort());
    if (!edges.has(key)) edges.set(key, { ends, meter: rateMeter() });
    return edges.get(key);
  }

  function followLinks(answers) {
    for (const edge of edges.values()) Object.assign(edge, { up: false, title: "down", detail: "" });
    for (const [name, { links, at }] of answers) {
      for (const link of links.filter(({ neighbour }) => neighbour)) {
        const edge = edgeBetween(name, link.neighbour);
        if (edge.up) continue;
        const rate = link.state === "up" ? edge.meter(link.sent_bytes + link.received_bytes, at) : null;
        const up = link.state === "up";
        Object.assign(edge, { up, title: up ? link.stack : "down", detail: rate == null ? "" : `${bytes(rate)}/s` });
      }
    }
    // The routes show the links between routers that need a login.
    const answered = new Set(answers.map(([name]) => name));
    for (const { path } of answers.flatMap(([, { routes }]) => routes)) {
      for (const ends of path.slice(1).map((name, index) => [path[index], name])) {
        if (!ends.some((name) => answered.has(name))) Object.assign(edgeBetween(...ends), { up: true, title: "" });
      }
    }
  }

  function node(name, others) {
    const report = survey.reports.get(name);
    const [answer, state] = [report?.answer, stateOf(report)];
    const release = answer?.release ?? others.find((other) => other.name === name)?.release;
    const lines = [release ? `Release ${release}` : "Release unknown", answer ? `${number(answer.ready)} ready` : state.state];
    const href = report ? new Scope(name, scope.vhost).url("queues") : new Scope(session.router, scope.vhost).url("routers", name);
    return { name, href, answer, release, lines, instances: (answer?.instances ?? []).map(instanceLine), ...state };
  }

  async function load() {
    await survey.refresh(session.routers, scope.vhost);
    const all = survey.answers().map(([, answer]) => answer);
    const others = all.flatMap((answer) => answer.others);
    const names = new Set([session.router, ...[...session.routers, ...others.map(({ name }) => name)].sort()]);
    const nodes = [...names].map((name) => node(name, others));
    followLinks(survey.answers());
    const totals = Object.fromEntries(Object.keys(COLUMNS).map((name) => [name, sum(all, name)]));
    const sampled = all.filter(({ history }) => history);
    const depths = Object.fromEntries(["ready", "unacknowledged"].map((name) => [name, sum(sampled, name)]));
    const hasMap = nodes.length > 1 || nodes[0].instances.length > 0;
    update(body,
      attention(survey.reports, scope.vhost),
      tiles([
        ["Routers up", `${nodes.filter(({ isUp }) => isUp).length} of ${nodes.length}`],
        ["Connections", number(totals.connections), "Those of clients, without links and tools."],
        ["Queues", number(totals.queues)],
        ["Ready messages", number(totals.ready)],
      ]),
      trafficCharts(summed(sampled.map(({ history }) => history)), depths),
      hasMap && card("Map", drawMap(nodes, [...edges.values()].filter(({ ends }) => ends.every((name) => names.has(name))))),
      h("div", { class: "card flush" }, table(
        ["Router", "State", "Release", "HA", ...Object.values(COLUMNS).map((title) => ({ title, isMetric: true }))],
        nodes.map(({ name, href, state, tone, release, answer }) => [
          h("a", { href }, name), badge(state, tone), release ?? "–", answer ? roleOf(answer.group) : "–",
          ...Object.keys(COLUMNS).map((metric) => (answer ? number(answer[metric]) : "–")),
        ]))));
  }

  return { content: [heading("Overview", `Every router that ${session.router} knows.`), body], load };
}

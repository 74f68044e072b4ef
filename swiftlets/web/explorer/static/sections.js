// What an entity's page shows of the things that it works with. Each function returns cards, or promises of them.
import { period, trafficCharts } from "./charts.js";
import { card, faint, h, table } from "./dom.js";
import { sentence, shown } from "./format.js";
import { bindings, causes, deadLetters, delivery, rules } from "./queue.js";
import { related } from "./rows.js";
import { Scope, hasCommand, pathOf } from "./scope.js";

export const isStream = (row) => row.arguments?.["x-queue-type"] === "stream";

// Gives nothing where the router is too old to have the command.
async function drawn(scope, collection, name, command, draw, values) {
  return hasCommand(scope.collections.get(collection), command) && draw(await scope.run(pathOf(collection, name), command, values));
}

const state = (scope, collection, name) => drawn(scope, collection, name, "why", (rows) => causes(scope, rows));

const problems = (...texts) =>
  texts.some(Boolean) && card("State", texts.filter(Boolean).map((text) => h("p", { class: "problem" }, sentence(text))));

const charts = (scope, name, now, depths) => drawn(scope, "queues", name, "history", (rows) => trafficCharts(rows, now, depths), period);

const bindingsOf = (scope, name) => drawn(scope, "queues", name, "bindings", (rows) =>
  bindings(scope, rows, { destination: name }, "None. It gets only the messages that are sent to its name."));

const rulesOf = (scope, name) => drawn(scope, "queues", name, "rules", (rows) => rows.length > 0 && rules(scope, rows));

// A subscription and a backlog each have a queue behind them.
function ofQueue(scope, row, collection) {
  const name = row.queue ?? row.name;
  return [
    isStream(row) && card("", h("p", {}, "This queue is a stream. ", scope.link("streams", name, "Its offsets and readers"))),
    state(scope, collection, row.name),
    charts(scope, name, row),
    collection !== "backlogs" && [
      related(scope, "consumers", { queue: name }, "Nothing consumes from it."),
      collection === "queues" ? delivery(row) : scope.ask("get", pathOf("queues", name)).then(delivery),
      bindingsOf(scope, name),
      !isStream(row) && drawn(scope, "queues", name, "dead_letters", (path) => deadLetters(scope, path)),
      rulesOf(scope, name),
    ],
  ].flat();
}

const ofStream = (scope, { name, messages }) => [
  charts(scope, name, { ready: messages }, { Kept: "ready" }),
  related(scope, "stream_consumers", { stream: name }, "Nobody reads it, or has stored an offset."),
  bindingsOf(scope, name),
  rulesOf(scope, name),
];

const ofExchange = (scope, { name }) => [
  drawn(scope, "exchanges", name, "bindings", (rows) => (name === "amq.default"
    ? bindings(scope, rows, null, "It sends each message to the queue that its key names.")
    : bindings(scope, rows, { source: name }, "None, so no queue gets what is published here."))),
];

const ofConnection = (scope, { name, vhost }) => [
  related(scope, "channels", { connection: name }),
  vhost && related(scope.inVhost(vhost), "consumers", { host: name }, "It consumes nothing."),
];

async function permissionsOf(scope, { name, vhosts }) {
  const rights = ["configure", "write", "read"];
  const rows = await Promise.all(vhosts.slice(0, 20).map(async (vhost) => {
    const granted = await scope.inVhost(vhost).ask("get", pathOf("permissions", name));
    return [scope.inVhost(vhost).link("permissions", name, shown("vhost", vhost)), ...rights.map((each) => shown(each, granted[each]))];
  }));
  return card("Permissions", rows.length
    ? table(["Virtual host", "Configure", "Write", "Read"], rows)
    : faint("It has none, so it cannot connect as a client. ", scope.link("permissions", "", "Grant some")));
}

export const SECTIONS = new Map(Object.entries({
  queues: ofQueue,
  subscriptions: ofQueue,
  backlogs: ofQueue,
  streams: ofStream,
  exchanges: ofExchange,
  connections: ofConnection,
  mqtt_sessions: (scope, { name }) => [state(scope, "mqtt_sessions", name)],
  policies: (scope, { name }) => [related(scope, "queues", { policy: name }, "It applies to no queue.")],
  operator_policies: (scope, { name }) => [related(scope, "queues", { operator_policy: name }, "It applies to no queue.")],
  users: (scope, row) => [
    row.manages && card("In the Explorer and the admin tool", h("p", {}, row.manages)),
    permissionsOf(scope, row),
    related(scope, "connections", { user: row.name }),
  ],
  vhosts: (scope, { name }) => [card("", scope.inVhost(name).link("queues", "", "Its queues")), related(scope, "connections", { vhost: name })],
  routers: (scope, { name, reachable }) => [reachable && card("", new Scope(name, scope.vhost).link("queues", "", "Manage this router"))],
  shovels: (scope, row) => [
    problems(row.problem),
    card("Route", h("p", {}, "From ", shovelEnd(scope, row, "source"), " to ", shovelEnd(scope, row, "destination"), ".")),
  ],
  store: (_, { blocked, backup_problem: backupProblem }) => [
    problems(blocked && `publishers are blocked: ${blocked}`, backupProblem && `backups fail: ${backupProblem}`),
  ],
  ha: (scope, { group }) => [group ? related(scope, "instances", {}) : card("State", faint("This router runs alone, and is in no HA group."))],
}));

function shovelEnd(scope, row, end) {
  const [local, queue, exchange] = [scope.inVhost(row[`${end}_vhost`]), row[`${end}_queue`], row[`${end}_exchange`]];
  if (row[`shown_${end}_url`] !== "" || queue.includes("@")) return row[end];
  return queue ? local.link("queues", queue) : exchange ? local.link("exchanges", exchange) : row[end];
}

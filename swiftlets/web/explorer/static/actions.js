// Create, change, delete and run, for any collection.
import { dialog } from "./dialog.js";
import { h, toast } from "./dom.js";
import { field, form } from "./fields.js";
import { isBlank, label, shown, visible } from "./format.js";
import { outcome } from "./outcomes.js";
import { Scope, pathOf } from "./scope.js";

const DESTRUCTIVE = ["purge", "close", "forget", "retire", "take", "switchover", "raise_format"];
// These are for scripts: a shovel in RabbitMQ's words, a hashed password, and one message's ref.
const UNOFFERED = ["parameter", "password_hash", "hashing_algorithm", "ref"];
const MAIN = ["source_queue", "source_url", "destination_queue", "destination_url", "arguments", "max_age"];
const DEAD_LETTER_RULES = ["dead_letter_exchange", "dead_letter_key"];
const NAMES = new Map(Object.entries({
  permissions: { title: "User", suggested: "users" },
  topic_permissions: { summary: "As USER/EXCHANGE." },
  routes: { title: "Router", suggested: "routers" },
}));
const LOSSES = new Map(Object.entries({
  queues: "The queue is deleted, with its messages and bindings.",
  streams: "The stream is deleted, with its messages and stored offsets.",
  subscriptions: "The subscription is deleted, with its messages.",
  exchanges: "The exchange is deleted, with its bindings. Queues keep their messages.",
  bindings: "The binding is deleted. Its exchange and its destination stay.",
  users: "The user is deleted, with its permissions, and its connections are closed.",
  permissions: "The user loses its permissions in this virtual host. The user itself stays.",
  topic_permissions: "The user may again use every routing key that its permissions allow. The user itself stays.",
  vhosts: "The virtual host is deleted, with all its queues and their messages.",
  shovels: "The shovel stops, and is deleted. Its queues stay.",
  mqtt_sessions: "The session is deleted, with its subscriptions and messages, and its client is disconnected.",
  stream_consumers: "Its stored offset is forgotten. The stream keeps its messages.",
}));

const where = (scope, collection) => (collection.scoped ? scope.where : `on ${scope.router}`);

// Dead letters can go anywhere, so only those who may write policies may redirect them.
const isOffered = (scope, { name }) =>
  !UNOFFERED.includes(name) && !(DEAD_LETTER_RULES.includes(name) && scope.collections?.get("policies")?.may_change === false);

export const settable = (scope, collection) =>
  collection.properties.filter((each) => each.given === "any time" && isOffered(scope, each));

export function create(scope, collection, given = {}) {
  const declared = collection.properties.filter((each) => each.given !== "never" && isOffered(scope, each));
  const isMain = ({ name, listed, required }) => listed || required || MAIN.includes(name) || declared.length < 8;
  const naming = collection.named && field(scope, { name: "name", type: "text", required: true, ...NAMES.get(collection.name) });
  const { content, changed } = form(scope, declared, given, isMain);
  dialog({
    title: `New in ${label(collection.name)} ${where(scope, collection)}`,
    content: [naming?.element, content],
    verb: "Create",
    async submit() {
      const name = await scope.ask("create", pathOf(collection.name, naming && naming.read()), { ...given, ...await changed() });
      toast(`Created ${visible(name)}.`);
    },
  });
}

// A queue's form holds only the rules that are set on the queue, and hints at the others.
function editable(declared, row) {
  const { name } = declared;
  if (declared.type === "password") return [{ ...declared, unset: "Unchanged", summary: "Leave it empty to keep the present one." }];
  if (!row.own_rules || !declared.clearable) return [declared, row[`shown_${name}`] ?? row[name]];
  const isInherited = !(name in row.own_rules) && !isBlank(row[name]) && row[name] !== false;
  return [{ ...declared, unset: isInherited ? `Not set here; ${shown(name, row[name])} applies` : "Not set" }, row.own_rules[name]];
}

export function edit(scope, collection, name, row) {
  const pairs = settable(scope, collection).map((each) => editable(each, row));
  const values = Object.fromEntries(pairs.map(([each, value]) => [each.name, value]));
  const isMain = (each) => pairs.length < 20 || MAIN.includes(each.name) || !(isBlank(values[each.name]) || !values[each.name]);
  const { content, changed } = form(scope, pairs.map(([each]) => each), values, isMain);
  dialog({
    title: `Change ${visible(name || collection.name)} ${where(scope, collection)}`,
    content,
    verb: "Save",
    async submit() {
      const given = await changed();
      if (!Object.keys(given).length) return;
      await scope.ask("update", pathOf(collection.name, name), given);
      toast("Saved.");
    },
  });
}

export function remove(scope, collection, name) {
  const what = `${collection.name.endsWith("permissions") ? "the permissions of " : ""}${visible(name)}`;
  const page = location.hash;
  dialog({
    title: `Delete ${what} ${where(scope, collection)}?`,
    content: h("p", {}, `${LOSSES.get(collection.name) ?? ""} This cannot be undone.`),
    verb: "Delete",
    danger: true,
    async submit() {
      await scope.ask("delete", pathOf(collection.name, name));
      toast(`Deleted ${what}.`);
      const isVhostGone = collection.name === "vhosts" && name === scope.vhost;
      if (location.hash === page) location.replace(scope.inVhost(isVhostGone && "/").url(collection.name));
    },
  });
}

export function run(scope, collection, name, command) {
  const parameters = command.parameters.filter((each) => isOffered(scope, each))
    .map((each) => (each.name === "document" ? { ...each, type: "file" } : each));
  const { content, changed } = form(scope, parameters);
  dialog({
    title: `${label(command.name)} ${visible(name)} ${where(scope, collection)}`,
    content: [h("p", {}, command.summary), content],
    verb: command.name === "close" ? "Close it" : label(command.name),
    danger: DESTRUCTIVE.includes(command.name),
    async submit() {
      const result = await scope.run(pathOf(collection.name, name), command.name, await changed());
      return outcome(scope, `${collection.name}.${command.name}`, name, result);
    },
  });
}

export function logInElsewhere(router) {
  const [user, password] = [{ name: "user", type: "text" }, { name: "password", type: "password" }]
    .map((each) => field(null, { ...each, required: true }));
  dialog({
    title: `Log in to ${router}`,
    content: [h("p", {}, "Each router has its own users."), user.element, password.element],
    verb: "Log in",
    async submit() {
      await new Scope(router, "/").ask("login", "/", { user: user.read(), password: password.read() });
    },
  });
}

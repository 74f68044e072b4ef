// Says what a command has done: in a sentence if it is built in, and otherwise as a table.
import { download, facts, h, table } from "./dom.js";
import { caption, counted, number, shown, visible } from "./format.js";
import { stringify } from "./json.js";
import { messageView } from "./message.js";

const WHAT_STAYS = "Only a dead letter goes back, and only if the queue in which it died is still there and you may write to it.";
const OF_QUEUES = {
  purge: ({ purged }) => `Discarded ${counted(purged, "message")}.`,
  move: ({ moved }) => `Moved ${counted(moved, "message")}.`,
  requeue: ({ requeued, left }) => `Sent ${counted(requeued, "message")} back. ${number(left)} still ready here.${left ? ` ${WHAT_STAYS}` : ""}`,
  take: (rows, _, scope) =>
    (rows.length ? rows.map(({ left: _left, ...row }, index) => messageView(scope, `Message ${index + 1}`, row)) : "No message could be taken. If some are ready, the queue's state says what holds them."),
};
const reinstated = (_, name) => `${name.replace("/", " ")} is served again.`;
const SENTENCES = new Map(Object.entries({
  ...Object.fromEntries(["queues", "subscriptions", "backlogs"].flatMap((collection) =>
    Object.entries(OF_QUEUES).map(([command, say]) => [`${collection}.${command}`, say]))),
  "stacks.retire": ({ cut_off: cutOff }, name) =>
    `${name.replace("/", " ")} is no longer served. ${cutOff.length ? `Cut off: ${cutOff.join("; ")}.` : "Nobody was cut off."}`,
  "stacks.reinstate": reinstated,
  "stacks.restore": reinstated,
  "connections.close": (_, name) => `The connection from ${name} is closed.`,
  "routers.forget": (_, name) => `Router ${name} is forgotten.`,
  "shovels.restart": (_, name) => `Shovel ${name} is starting anew.`,
  "ha.switchover": () => "The active is handing over to a standby. Open the Explorer of the new active.",
  "router.check_release": (rows) => (rows.length ? generic(rows) : "Going back to that release would affect nobody."),
  "router.export"(definitions, _, scope) {
    download(`${scope.router}-definitions.json`, stringify(definitions, 2));
    return "The definitions are downloaded. The file holds password verifiers, so keep it private.";
  },
}));

const isMap = (value) => value?.constructor === Object;

function generic(result) {
  if (result == null) return "Done.";
  if (isMap(result)) return facts(Object.entries(result).map(([name, value]) => [caption(name), shown(name, value)]));
  if (!Array.isArray(result)) return String(result);
  if (!result.length) return "There is nothing to show.";
  if (!result.every(isMap)) return h("p", {}, shown("", result));
  const names = [...new Set(result.flatMap(Object.keys))];
  return table(names.map(caption), result.map((row) => names.map((name) => shown(name, row[name]))));
}

// `command` is COLLECTION.COMMAND.
export function outcome(scope, command, name, result) {
  const said = (SENTENCES.get(command) ?? generic)(result, visible(name), scope);
  return typeof said === "string" ? h("p", { role: "status" }, said) : said;
}

// One entity of any collection: its metrics, what it works with, its messages and its properties.
import { edit, remove, run, settable } from "./actions.js";
import { MessageBrowser } from "./browse.js";
import { button, card, empty, facts, fill, h, heading, stack, tiles, update } from "./dom.js";
import { caption, isBlank, label, shown, visible } from "./format.js";
import { listUrl } from "./listing.js";
import { publish, routeFinder } from "./publish.js";
import { cell } from "./rows.js";
import { hasCommand, pathOf } from "./scope.js";
import { SECTIONS, isStream } from "./sections.js";

const OF_QUEUES = ["view", "forms", "why", "discard", "history", "rules", "bindings", "dead_letters"];
// These commands get no button. The page has parts of its own for them, or they are steps that the command line takes.
const WITHOUT_BUTTON = new Map(Object.entries({
  queues: OF_QUEUES,
  subscriptions: OF_QUEUES,
  backlogs: OF_QUEUES,
  streams: ["view", "consumers", "load", "loaded"],
  exchanges: ["publish", "route", "bindings"],
  mqtt_sessions: ["why"],
  mqtt_retained: ["view"],
  router: ["attention", "history"],
  store: ["snapshot", "read_snapshot", "end_snapshot"],
  ha: ["take_set_aside", "compare_set_aside"],
}));
const QUEUE_LIKE = ["queues", "subscriptions", "backlogs", "streams"];
const NOT_FOR_STREAMS = ["purge", "move", "requeue", "take", "discard"];
// Each of these gives the commands, or "delete", that the entity's state rules out.
const RULED_OUT = new Map(Object.entries({
  ha: ({ group }) => (group ? [] : ["switchover"]),
  routers: ({ reachable }) => (reachable ? ["forget"] : []),
  routes: (row) => (row.static ? [] : ["delete"]),
  stacks: ({ retired }) => (retired ? ["retire"] : ["reinstate", "restore"]),
  store: ({ format, newest_format: newest }) => (format < newest ? [] : ["raise_format"]),
}));
const UNSHOWN = ["own_rules", "manages"];
const ABSENT = new Map(Object.entries({
  connections: "The connection has ended.",
  users: "It was deleted, or it is guest, or it logs in with single sign-on or LDAP.",
}));

export function entity({ scope, collection, name }) {
  const [path, own] = [pathOf(collection.name, name), WITHOUT_BUTTON.get(collection.name) ?? []];
  const [title, top, tools, bottom] = [h("div"), stack(), stack(), stack()];
  const back = collection.single ? collection.summary : h("a", { href: listUrl(scope, collection.name) }, `← ${label(collection.name)}`);
  const head = (...actions) => update(title, heading(visible(name) || label(collection.name), collection.single ? back : back.cloneNode(true), actions));
  const mayChange = collection.may_change ?? true;
  let may, browser;

  // The router decides. This only hides what it would refuse.
  async function findRights(row) {
    if (collection.name === "exchanges") return scope.rights("exchanges", name);
    if (!QUEUE_LIKE.includes(collection.name)) return ["configure", "write", "read"];
    const [ofQueue, ofExchange] = await Promise.all([scope.rights("queues", row.queue ?? name), scope.rights("exchanges", "amq.default")]);
    return [...ofQueue, ...ofExchange.filter((each) => each === "write")];
  }

  const runnable = (row) =>
    collection.commands.filter((each) => (each.may_run ?? true) && may.has("read") && !(isStream(row) && NOT_FOR_STREAMS.includes(each.name)));

  function actions(row) {
    const isFixed = collection.name === "settings" && !row.live;
    const hidden = [...own, ...RULED_OUT.get(collection.name)?.(row) ?? []];
    const commands = runnable(row).filter((each) => !hidden.includes(each.name) && !each.superseded && !isFixed);
    const target = collection.name === "exchanges" ? [name] : ["queues", "streams"].includes(collection.name) && ["amq.default", name];
    const mayConfigure = mayChange && may.has("configure") && !isFixed;
    const isPermanent = hidden.includes("delete") || hasCommand(collection, "close") || (collection.name === "exchanges" && name.startsWith("amq."));
    return [
      mayChange && may.has("write") && target && button("Publish", () => publish(scope, ...target), { class: "primary" }),
      mayConfigure && settable(scope, collection).length > 0 && button("Change", () => edit(scope, collection, name, row)),
      commands.map((each) => button(label(each.name), () => run(scope, collection, name, each), { title: each.summary })),
      mayConfigure && collection.deletes && !isPermanent && button("Delete", () => remove(scope, collection, name), { class: "danger" }),
    ];
  }

  function addTools(commands) {
    if (own.includes("view") && commands.some((each) => each.name === "view")) browser = new MessageBrowser(scope, name, collection, commands);
    fill(tools, browser?.element, own.includes("route") && hasCommand(collection, "route") && routeFinder(scope, name));
  }

  function showAbsence(error) {
    if (error.status !== 404) throw error;
    head();
    update(top, card("", empty("It is not there", ABSENT.get(collection.name) ?? "It was deleted, or has not been made yet.")));
    tools.hidden = bottom.hidden = true;
  }

  async function show() {
    const row = await scope.ask("get", path);
    const sections = SECTIONS.get(collection.name)?.(scope, row, collection.name) ?? [];
    const [rights, ...cards] = await Promise.all([may ?? findRights(row), ...sections]);
    if (!may) {
      may = new Set(rights);
      addTools(runnable(row));
    }
    const declared = collection.properties.filter((each) => !each.secret && !UNSHOWN.includes(each.name));
    const metrics = declared.filter((each) => each.figure && each.listed);
    // Where there are many properties, those that are not set are left out.
    const others = declared.filter((each) => !metrics.includes(each) && (declared.length < 20 || (!isBlank(row[each.name]) && row[each.name] !== false)));
    const pair = (each) => [caption(each.name.replace(/^shown_/, "")), cell(scope, collection.name, row, each.name), each.summary];
    head(actions(row));
    update(top, metrics.length > 0 && tiles(metrics.map((each) => [caption(each.name), shown(each.name, row[each.name]), each.summary])), cards);
    update(bottom, others.length > 0 && card("Properties", h("div", { class: "spread" }, facts(others.map(pair)))));
    tools.hidden = bottom.hidden = false;
    browser?.follow(row);
  }

  head();
  return { content: [title, top, tools, bottom], load: () => show().catch(showAbsence) };
}

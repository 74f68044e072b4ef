// One entity of any collection. One that holds messages also gets charts and a browser.
import { edit, pathOf, remove, run, settable } from "./actions.js";
import { History, trafficCharts } from "./charts.js";
import { badge, button, card, facts, h, heading, tiles, update } from "./dom.js";
import { caption, label, shown } from "./format.js";
import { browser, publish } from "./messages.js";

// These commands get no generic button, since the page has parts of its own for them.
const BUILT_IN = ["view", "forms", "why", "publish"];

export function entity({ scope, collection, name, canChange }) {
  const path = pathOf(collection, name);
  const has = (wanted) => collection.commands.some((command) => command.name === wanted);
  const holdsMessages = has("view") && has("why");
  const isOwn = (command) => (holdsMessages || collection.name === "exchanges") && BUILT_IN.includes(command.name);
  // These commands are the steps of a backup or of a recovery, which the command line takes.
  const isStep = (command) => collection.name === "store" || (collection.name === "ha" && command.name.endsWith("_set_aside"));
  const commands = collection.commands.filter((each) => !isOwn(each) && !isStep(each) && (canChange || !each.changes));
  const declared = collection.properties.filter((each) => !each.secret);
  const isTile = (each) => each.figure && each.listed;
  const [top, bottom, history] = [h("div", { class: "stack" }), h("div"), new History()];
  let row = {};

  async function load() {
    let causes;
    [row, causes] = await Promise.all([scope.ask("get", path), holdsMessages && scope.run(path, "why")]);
    history.add(row);
    const pair = (each) => [caption(each.name), shown(each.name, row[each.name]), each.summary];
    const others = declared.filter((each) => !isTile(each));
    update(top,
      declared.some(isTile) && tiles(declared.filter(isTile).map(pair)),
      causes && card("", causes.map(({ cause, detail }) =>
        h("p", { class: "cause" }, badge(cause, ["empty", "draining", "duplicates"].includes(cause) ? "good" : "warn"), detail))),
      collection.name === "queues" && trafficCharts(history));
    update(bottom, others.length > 0 && card("Properties", h("div", { class: "spread" }, facts(others.map(pair)))));
  }

  const primary = { class: "primary" };
  const actions = [
    canChange && collection.name === "queues" && button("Publish", () => publish(scope, "amq.default", name), primary),
    canChange && collection.name === "exchanges" && button("Publish", () => publish(scope, name), primary),
    canChange && settable(collection).length > 0 && button("Change", () => edit(scope, collection, name, row)),
    commands.map((each) => button(label(each.name), () => run(scope, collection, name, each), { title: each.summary })),
    canChange && collection.deletes && button("Delete", () => remove(scope, collection, name), { class: "danger" }),
  ];
  const summary = collection.single ? collection.summary : h("a", { href: scope.link(collection.name) }, `← ${label(collection.name)}`);
  return {
    content: [heading(name || label(collection.name), summary, actions), top, holdsMessages && browser(scope, path), bottom],
    load,
  };
}

// One entity of any collection. One that holds messages also gets charts and a browser.
import { edit, pathOf, remove, run, settable } from "./actions.js";
import { History, trafficCharts } from "./charts.js";
import { badge, button, card, facts, h, heading, tiles, update } from "./dom.js";
import { caption, label, shown } from "./format.js";
import { browser, publish } from "./messages.js";

// The page has parts of its own for these.
const BUILT_IN = ["view", "forms", "why", "publish"];

export function entity({ place, kind, name, may }) {
  const path = pathOf(kind, name);
  const has = (wanted) => kind.commands.some((command) => command.name === wanted);
  const holdsMessages = has("view") && has("why");
  const isOwn = (command) => (holdsMessages || kind.name === "exchanges") && BUILT_IN.includes(command.name);
  // These commands are the steps of a backup or of a recovery, which the command line takes.
  const isStep = (command) => kind.name === "store" || (kind.name === "ha" && command.name.endsWith("_set_aside"));
  const commands = kind.commands.filter((each) => !isOwn(each) && !isStep(each) && (may || !each.changes));
  const declared = kind.properties.filter((each) => !each.secret);
  const isTile = (each) => each.figure && each.listed;
  const [top, bottom, history] = [h("div", { class: "stack" }), h("div"), new History()];
  let row = {};

  async function load() {
    let causes;
    [row, causes] = await Promise.all([place.ask("get", path), holdsMessages && place.run(path, "why")]);
    history.add(row);
    const pair = (each) => [caption(each.name), shown(each.name, row[each.name]), each.summary];
    const others = declared.filter((each) => !isTile(each));
    update(top,
      declared.some(isTile) && tiles(declared.filter(isTile).map(pair)),
      causes && card("", causes.map(({ cause, detail }) =>
        h("p", { class: "cause" }, badge(cause, ["empty", "draining"].includes(cause) ? "good" : "warn"), detail))),
      kind.name === "queues" && trafficCharts(history));
    update(bottom, others.length > 0 && card("Properties", h("div", { class: "spread" }, facts(others.map(pair)))));
  }

  const primary = { class: "primary" };
  const actions = [
    may && kind.name === "queues" && button("Publish", () => publish(place, "amq.default", name), primary),
    may && kind.name === "exchanges" && button("Publish", () => publish(place, name), primary),
    may && settable(kind).length > 0 && button("Change", () => edit(place, kind, name, row)),
    commands.map((each) => button(label(each.name), () => run(place, kind, name, each), { title: each.summary })),
    may && kind.deletes && button("Delete", () => remove(place, kind, name), { class: "danger" }),
  ];
  const summary = kind.single ? kind.summary : h("a", { href: place.link(kind.name) }, `← ${label(kind.name)}`);
  return {
    content: [heading(name || label(kind.name), summary, actions), top, holdsMessages && browser(place, path), bottom],
    load,
  };
}

// Entities as the rows of a table, in which every name is a link.
import { card, faint, h, table } from "./dom.js";
import { caption, number, shown } from "./format.js";

const RELATED_ROWS = 20;

export const listedProperties = (collection) => collection.properties.filter((each) => each.listed && !each.secret);

// On the wire, a property that is a metric has the flag `figure`.
export const columnOf = ({ name, figure }) => ({ title: caption(name), isMetric: figure });

export function cell(scope, collection, row, name) {
  if (name === "name") return scope.link(collection, row.name);
  if (collection === "bindings" && name === "source") return scope.link("exchanges", row.source || "amq.default");
  if (collection === "bindings" && name === "destination") return scope.link(row.to_exchange ? "exchanges" : "queues", row.destination);
  if (name === "problem" && row.problem) return h("span", { class: "bad" }, row.problem);
  return shown(name, row[name], collection === "traces" ? undefined : scope);
}

// Returns a card of the entities that have the values in `where`, or nothing if the user may not see them.
export async function related(scope, collection, where, none) {
  const declared = scope.collections.get(collection);
  if (!Object.keys(where).every((key) => declared?.properties.some(({ name }) => name === key))) return null;
  const columns = [{ name: "name" }, ...listedProperties(declared).filter(({ name }) => !(name in where))];
  const properties = columns.map(({ name }) => name);
  const { total, rows } = await scope.ask("list", `/${collection}`, { properties, where, count: RELATED_ROWS });
  if (!total) return none && card(caption(collection), faint(none));
  return card(caption(collection),
    table(columns.map(columnOf), rows.map((row) => properties.map((name) => cell(scope, collection, row, name)))),
    total > rows.length && h("p", {}, scope.link(collection, "", `${number(total - rows.length)} more are in the whole list`)));
}

// Any collection as a table. The router searches, sorts and pages, and the URL keeps what was chosen.
import { create } from "./actions.js";
import { rateMeter } from "./charts.js";
import { button, empty, h, heading, select, table, update } from "./dom.js";
import { caption, label, number, shown } from "./format.js";
import { cell, columnOf, listedProperties } from "./rows.js";
import { hasProperty } from "./scope.js";

const PAGE_ROWS = 50;
const RATES = { published: "In/s", delivered: "Out/s" };
const KINDS = [["", "Clients"], ["link", "Links"], ["outgoing", "Shovels"], ["replication", "Replication"], ["tool", "Tools"], ["all", "All"]];
const latestUrls = new Map();

// This leads back to a list as it was left.
export const listUrl = (scope, collection) => latestUrls.get(scope.url(collection)) ?? scope.url(collection);

export function listing({ scope, collection, query, refresh }) {
  const hasKinds = collection.name === "connections" && hasProperty(collection, "kind");
  const columns = [{ name: "name" }, ...listedProperties(collection)];
  const rated = ["queues", "streams"].includes(collection.name) ? Object.keys(RATES) : [];
  const properties = [...columns.map(({ name }) => name), ...rated];
  const body = h("div", { class: "card flush" });
  const mayCreate = collection.creates && (collection.may_change ?? true);
  const chosen = (name) => query.get(name) ?? "";
  let meters = new Map();

  function choose(changes) {
    for (const [name, value] of Object.entries({ start: 0, ...changes })) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.replaceState(null, "", `#/${collection.name}?${query}`);
    refresh();
  }

  function wanted() {
    const sort = columns.some(({ name }) => name === chosen("sort")) ? chosen("sort") : "name";
    const where = hasKinds && chosen("kind") !== "all" ? { kind: chosen("kind") || "client" } : {};
    const start = Math.max(0, parseInt(chosen("start")) || 0);
    return { search: chosen("search"), sort, reverse: query.has("reverse"), start, count: PAGE_ROWS, properties, where };
  }

  function sortable(declared, { sort, reverse }) {
    const { name, summary, figure: isMetric } = declared;
    const head = button(caption(name), () => choose({ sort: name, reverse: sort === name ? !reverse : isMetric }), { title: summary });
    return { ...columnOf(declared), head, order: sort === name && (reverse ? "descending" : "ascending") };
  }

  function pager(total, { start }) {
    const end = Math.min(total, start + PAGE_ROWS);
    const turn = (text, by, isLast) => button(text, () => isLast || choose({ start: start + by }), { "aria-disabled": String(isLast) });
    return h("div", { class: "pager" },
      h("span", {}, `${number(start + 1)}–${number(end)} of ${number(total)}`),
      total > PAGE_ROWS && [turn("Previous", -PAGE_ROWS, !start), turn("Next", PAGE_ROWS, end === total)]);
  }

  async function load() {
    const asked = wanted();
    latestUrls.set(scope.url(collection.name), `#/${collection.name}?${query}`);
    const { total, rows } = await scope.ask("list", `/${collection.name}`, asked);
    if (!rows.length && asked.start && body.isConnected) return choose({});
    if (!rows.length) {
      return update(body, asked.search
        ? empty("Nothing matches", "No name contains that text.")
        : empty("Nothing here yet", mayCreate ? "Choose New to add the first." : "This list updates by itself."));
    }
    meters = new Map(rows.map(({ name }) => [name, meters.get(name) ?? rated.map(rateMeter)]));
    const cells = (row) => [
      ...columns.map(({ name }) => cell(scope, collection.name, row, name)),
      ...rated.map((name, index) => shown(name, meters.get(row.name)[index](row[name]))),
    ];
    const titles = [...columns.map((each) => sortable(each, asked)), ...rated.map((name) => ({ title: RATES[name], isMetric: true }))];
    update(body, table(titles, rows.map(cells)), pager(total, asked));
  }

  const controls = [
    hasKinds && select({ "aria-label": "Kind", onchange: ({ target }) => choose({ kind: target.value }) }, KINDS, chosen("kind")),
    h("input", {
      type: "search", placeholder: "Search names  /", "aria-label": "Search names", maxlength: 200, value: chosen("search"),
      oninput: ({ target }) => choose({ search: target.value }),
    }),
    mayCreate && button("New", () => create(scope, collection), { class: "primary" }),
  ];
  return { content: [heading(label(collection.name), collection.summary, controls), body], load };
}

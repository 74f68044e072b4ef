// Any collection as a table. The router searches, sorts and pages.
import { create } from "./actions.js";
import { History } from "./charts.js";
import { button, empty, h, heading, update } from "./dom.js";
import { caption, label, number, shown } from "./format.js";

const PAGE_ROWS = 50;
const RATES = { published: "In/s", delivered: "Out/s" };

export function listing({ scope, collection, canChange, refresh }) {
  const columns = [{ name: "name" }, ...collection.properties.filter((each) => each.listed && !each.secret)];
  const rated = collection.name === "queues" ? Object.keys(RATES) : [];
  const properties = [...columns.map(({ name }) => name), ...rated];
  const wanted = { search: "", sort: "name", reverse: false, start: 0, count: PAGE_ROWS, properties };
  const body = h("div", { class: "card flush" });
  let histories = new Map();

  function want(changes) {
    Object.assign(wanted, { start: 0 }, changes);
    refresh();
  }

  // On the wire, a property that is a metric has the flag `figure`.
  function title({ name, summary, figure: isMetric }) {
    const order = wanted.sort === name && (wanted.reverse ? "descending" : "ascending");
    const sort = () => want({ sort: name, reverse: wanted.sort === name ? !wanted.reverse : !!isMetric });
    return h("th", { scope: "col", "aria-sort": order, class: isMetric && "metric" },
      button(caption(name), sort, { title: summary, "aria-label": caption(name) }));
  }

  function tableRow(row) {
    const rate = (name) => histories.get(row.name).rate(name);
    return h("tr", {},
      h("td", {}, h("a", { href: scope.link(collection.name, row.name) }, row.name)),
      columns.slice(1).map(({ name, figure: isMetric }) => h("td", { class: isMetric && "metric" }, shown(name, row[name]))),
      rated.map((name) => h("td", { class: "metric" }, shown(name, rate(name)))));
  }

  function pager(total) {
    const end = Math.min(total, wanted.start + PAGE_ROWS);
    const turn = (text, by, disabled) => button(text, () => want({ start: wanted.start + by }), { disabled });
    return h("div", { class: "pager" },
      h("span", {}, `${number(wanted.start + 1)}–${number(end)} of ${number(total)}`),
      total > PAGE_ROWS && [turn("Previous", -PAGE_ROWS, !wanted.start), turn("Next", PAGE_ROWS, end === total)]);
  }

  async function load() {
    const { total, rows } = await scope.ask("list", `/${collection.name}`, wanted);
    if (!rows.length && wanted.start) return want({});
    histories = new Map(rows.map(({ name }) => [name, histories.get(name) ?? new History()]));
    for (const row of rows) histories.get(row.name).add(row);
    if (!rows.length) {
      return update(body, wanted.search
        ? empty("Nothing matches", "No name contains that text.")
        : empty("Nothing here yet", collection.creates && canChange ? "Choose New to add the first." : "This list updates by itself."));
    }
    const rates = rated.map((name) => h("th", { scope: "col", class: "metric" }, RATES[name]));
    update(body,
      h("div", { class: "scroll" }, h("table", {},
        h("thead", {}, h("tr", {}, columns.map(title), rates)), h("tbody", {}, rows.map(tableRow)))),
      pager(total));
  }

  const search = h("input", {
    type: "search", placeholder: "Search names  /", "aria-label": "Search names",
    oninput: () => want({ search: search.value }),
  });
  const add = collection.creates && canChange && button("New", () => create(scope, collection), { class: "primary" });
  return { content: [heading(label(collection.name), collection.summary, search, add), body], load };
}

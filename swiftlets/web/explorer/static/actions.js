// Create, change, delete and run, for any collection.
import { facts, h, table, toast } from "./dom.js";
import { label, shown } from "./format.js";
import { changed, dialog, field } from "./forms.js";
import { isCompound, stringify } from "./json.js";

const DESTRUCTIVE = ["purge", "close", "forget", "retire", "take", "switchover"];

const where = (place, kind) => `on ${place.router}${kind.scoped ? `, in virtual host ${place.vhost}` : ""}`;
export const pathOf = (kind, name) => (name ? `/${kind.name}/${name}` : `/${kind.name}`);
export const settable = (kind) => kind.properties.filter(({ given }) => given === "any time");

export function create(place, kind) {
  const declared = kind.properties.filter(({ given }) => given !== "never");
  const isMain = (each) => each.listed || each.required || kind.name === "shovels";
  const more = declared.filter((each) => !isMain(each));
  dialog({
    title: `New in ${label(kind.name)} ${where(place, kind)}`,
    content: [
      kind.named && field({ name: "name", required: true }),
      declared.filter(isMain).map((each) => field(each)),
      more.length > 0 && h("details", {}, h("summary", {}, "More options"), more.map((each) => field(each))),
    ],
    verb: "Create",
    async submit(form) {
      const path = pathOf(kind, new FormData(form).get("name"));
      toast(`Created ${await place.ask("create", path, await changed(place, declared, form))}`);
    },
  });
}

export function edit(place, kind, name, row) {
  dialog({
    title: `Change ${name || kind.name} on ${place.router}`,
    content: settable(kind).map((each) => field(each, row[each.name])),
    verb: "Save",
    async submit(form) {
      const values = await changed(place, settable(kind), form);
      if (!Object.keys(values).length) return;
      await place.ask("update", pathOf(kind, name), values);
      toast("Saved");
    },
  });
}

export function remove(place, kind, name) {
  dialog({
    title: `Delete ${name}?`,
    content: h("p", {}, `It is deleted ${where(place, kind)}, with all that it holds. This cannot be undone.`),
    verb: "Delete",
    danger: true,
    async submit() {
      await place.ask("delete", pathOf(kind, name));
      toast(`Deleted ${name}`);
      location.hash = place.link(kind.name);
    },
  });
}

function showResult(title, result) {
  const isFlat = (row) => row && Object.values(row).every((value) => value !== null && !isCompound(value));
  if (result == null) return toast(`${title}: done`);
  let content = h("pre", {}, stringify(result, 2));
  if (Array.isArray(result) && result.length && result.every((row) => row?.constructor === Object)) {
    const names = [...new Set(result.flatMap(Object.keys))];
    content = table(names.map(label), result.map((row) => names.map((name) => shown(name, row[name]))));
  } else if (result.constructor === Object && isFlat(result)) {
    content = facts(Object.entries(result).map(([name, value]) => [label(name), shown(name, value)]));
  }
  dialog({ title, content, wide: Array.isArray(result) });
}

export function run(place, kind, name, command) {
  const title = `${label(command.name)} ${name}`;
  dialog({
    title,
    content: [
      h("p", {}, `${command.summary} It runs ${where(place, kind)}.`),
      command.parameters.map((each) => field(each)),
    ],
    verb: label(command.name),
    danger: DESTRUCTIVE.includes(command.name),
    async submit(form) {
      const values = await changed(place, command.parameters, form);
      showResult(title, await place.run(pathOf(kind, name), command.name, values));
    },
  });
}

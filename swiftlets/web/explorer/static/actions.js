// Create, change, delete and run, for any collection.
import { facts, h, table, toast } from "./dom.js";
import { label, shown } from "./format.js";
import { changed, dialog, field } from "./forms.js";
import { isCompound, stringify } from "./json.js";

const DESTRUCTIVE = ["purge", "close", "forget", "retire", "take", "switchover"];

const where = (scope, collection) => `on ${scope.router}${collection.scoped ? `, in virtual host ${scope.vhost}` : ""}`;
export const pathOf = (collection, name) => (name ? `/${collection.name}/${name}` : `/${collection.name}`);
export const settable = (collection) => collection.properties.filter(({ given }) => given === "any time");

export function create(scope, collection) {
  const declared = collection.properties.filter(({ given }) => given !== "never");
  const isMain = (each) => each.listed || each.required || collection.name === "shovels";
  const more = declared.filter((each) => !isMain(each));
  dialog({
    title: `New in ${label(collection.name)} ${where(scope, collection)}`,
    content: [
      collection.named && field({ name: "name", required: true }),
      declared.filter(isMain).map((each) => field(each)),
      more.length > 0 && h("details", {}, h("summary", {}, "More options"), more.map((each) => field(each))),
    ],
    verb: "Create",
    async submit(form) {
      const path = pathOf(collection, new FormData(form).get("name"));
      toast(`Created ${await scope.ask("create", path, await changed(scope, declared, form))}`);
    },
  });
}

export function edit(scope, collection, name, row) {
  dialog({
    title: `Change ${name || collection.name} on ${scope.router}`,
    content: settable(collection).map((each) => field(each, row[each.name])),
    verb: "Save",
    async submit(form) {
      const values = await changed(scope, settable(collection), form);
      if (!Object.keys(values).length) return;
      await scope.ask("update", pathOf(collection, name), values);
      toast("Saved");
    },
  });
}

export function remove(scope, collection, name) {
  dialog({
    title: `Delete ${name}?`,
    content: h("p", {}, `It is deleted ${where(scope, collection)}, with all that it holds. This cannot be undone.`),
    verb: "Delete",
    danger: true,
    async submit() {
      await scope.ask("delete", pathOf(collection, name));
      toast(`Deleted ${name}`);
      location.hash = scope.link(collection.name);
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

export function run(scope, collection, name, command) {
  const title = `${label(command.name)} ${name}`;
  dialog({
    title,
    content: [
      h("p", {}, `${command.summary} It runs ${where(scope, collection)}.`),
      command.parameters.map((each) => field(each)),
    ],
    verb: label(command.name),
    danger: DESTRUCTIVE.includes(command.name),
    async submit(form) {
      const values = await changed(scope, command.parameters, form);
      showResult(title, await scope.run(pathOf(collection, name), command.name, values));
    },
  });
}

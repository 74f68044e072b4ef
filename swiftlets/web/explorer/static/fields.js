// Form fields, built from what the router declares. Each has an `element`, and `read` gives its value.
import { button, fill, h, select } from "./dom.js";
import { label } from "./format.js";
import { isCompound, parse, stringify } from "./json.js";

const PLAIN = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
const YES_OR_NO = [["true", "yes"], ["false", "no"]];
// A router of 0.1.0 can clear these too, but does not send the flag `clearable`.
const CLEARABLE = ["overflow", "dead_letter_exchange", "dead_letter_key"];
// While one of these is typed, the names in that collection are offered.
const SUGGESTED = new Map(Object.entries({
  to: "queues", destination: "queues", source_queue: "queues", destination_queue: "queues", via: "routers",
  source: "exchanges", source_exchange: "exchanges", destination_exchange: "exchanges", dead_letter_exchange: "exchanges",
  "dead-letter-exchange": "exchanges", "x-dead-letter-exchange": "exchanges", "alternate-exchange": "exchanges",
}));
let made = 0;

const asText = (value) => (value == null ? "" : isCompound(value) ? stringify(value) : String(value));
const explained = (choices = {}) => Object.entries(choices).map(([value, meaning]) => [value, meaning ? `${value}: ${meaning}` : value]);

function suggestions(scope, collection, input) {
  if (!scope?.collections?.has(collection)) return null;
  const list = h("datalist", { id: `names-${made++}` });
  input.setAttribute("list", list.id);
  // The field works as well without them, so a failure is not reported.
  input.onfocus = input.oninput = () => scope.rows(`/${collection}`, ["name"], { search: input.value, count: 20 })
    .then((rows) => fill(list, rows.map(({ name }) => h("option", { value: name }))), () => {});
  return list;
}

// Returns the control for one value, which it holds as text, and then what belongs to the control.
function control(scope, declared, value) {
  const { name, type, required, unset, suggested = SUGGESTED.get(name) } = declared;
  const attributes = { ...PLAIN, name, required, "aria-label": declared.title ?? label(name), placeholder: unset };
  const [choices, text] = [type === "boolean" ? YES_OR_NO : explained(declared.choices), asText(value)];
  if (choices.length) {
    const other = text && !choices.some(([each]) => each === text) ? [[text, text]] : [];
    return [select(attributes, [...(unset ? [["", unset]] : []), ...choices, ...other], text)];
  }
  if (type === "password") return [h("input", { ...attributes, type, autocomplete: "new-password" })];
  const input = type === "lines" ? h("textarea", { ...attributes, rows: 6 }) : h("input", attributes);
  const isWords = Array.isArray(value) && value.every((each) => /^[^,[]+$/.test(each));
  input.value = isWords ? value.join(", ") : text;
  return [input, suggestions(scope, suggested, input)];
}

const labelled = ({ name, title = label(name), summary, required }, ...controls) =>
  h("label", { class: "field" }, h("span", {}, title, required && " *"), controls, summary && h("small", {}, summary));

const group = ({ name, summary }, ...children) =>
  h("fieldset", { class: "field", name }, h("legend", {}, label(name)), children, summary && h("small", {}, summary));

function plainField(scope, declared, value) {
  const { name, type, clearable = CLEARABLE.includes(name) } = declared;
  const isChoice = type === "boolean" || explained(declared.choices).length > 0;
  const unset = declared.unset ?? (clearable ? "Not set" : isChoice && value == null && "Default");
  const [input, list] = control(scope, { ...declared, unset }, value);
  const element = labelled(declared, input, list);
  if (!clearable || type !== "text" || isChoice) {
    return { element, read: () => input.value || (!clearable && ["text", "lines", "list", "any", "password"].includes(type) ? "" : null) };
  }
  const isEmpty = h("input", { type: "checkbox", name: `${name}_is_empty`, checked: value === "" });
  const meaning = name.endsWith("exchange") ? "Use the default exchange" : `Set ${label(name).toLowerCase()} to empty text`;
  (isEmpty.onchange = () => (input.disabled = isEmpty.checked))();
  return {
    element: h("div", {}, element, h("label", { class: "option" }, isEmpty, h("small", {}, meaning))),
    read: () => (isEmpty.checked ? "" : input.value || null),
  };
}

function checklist(declared, held = []) {
  const choices = Object.entries({ ...declared.choices, ...Object.fromEntries(held.map((each) => [each, declared.choices[each]])) });
  const element = group({ name: declared.name }, choices.map(([value, meaning]) =>
    h("label", { class: "option" },
      h("input", { type: "checkbox", value, checked: held.includes(value) }), h("span", {}, value, " ", h("small", {}, meaning)))));
  return { element, read: () => [...element.querySelectorAll(":checked")].map(({ value }) => value) };
}

function fromJson(name, text) {
  try {
    return parse(text);
  } catch {
    throw new Error(`The value of ${name} must be a number, true, false or JSON, unless it is marked as text.`);
  }
}

function offeredEntry(scope, key, value) {
  const [input, list] = control(scope, { ...key, title: key.name, required: key.type !== "text" }, value);
  const read = () => [key.name, key.type === "text" ? input.value : fromJson(key.name, input.value)];
  return { parts: labelled({ ...key, title: key.name }, input, list), read };
}

function freeEntry(name = "", value = "") {
  const key = h("input", { ...PLAIN, "aria-label": "Key", placeholder: "Key", required: true, value: name });
  const input = h("input", { ...PLAIN, "aria-label": "Value", placeholder: "Value", value: typeof value === "string" ? value : stringify(value) });
  const kind = select({ "aria-label": "Kind" }, [["text", "text"], ["json", "number or JSON"]], typeof value === "string" ? "text" : "json");
  const read = () => [key.value, kind.value === "text" ? input.value : fromJson(key.value, input.value)];
  return { parts: h("div", { class: "free" }, key, input, kind), read };
}

// A key that has a row is set, even if its value is empty text.
function mapField(scope, declared, values) {
  const [keys, entries, list] = [declared.keys ?? [], new Set(), h("div", { class: "stack" })];

  function add(name, value) {
    const key = keys.find((each) => each.name === name);
    const entry = key ? offeredEntry(scope, key, value) : freeEntry(name, value);
    const row = h("div", { class: "entry" }, entry.parts, button("Remove", () => {
      entries.delete(entry);
      row.remove();
      adder.focus();
    }, { "aria-label": `Remove ${name ?? "this key"}` }));
    entries.add(entry);
    list.append(row);
    return row.querySelector("input, select");
  }

  // The key is added by a button, since the arrow keys change a closed list's choice.
  const offered = keys.length > 0 && select({ "aria-label": `Key to add to ${declared.name}` },
    [...keys.map(({ name, summary }) => [name, `${name}: ${summary}`]), ["", "Another key"]]);
  const adder = button("Add", () => add(offered.value || undefined).focus(), { "aria-label": `Add to ${declared.name}` });
  for (const [name, value] of Object.entries(values ?? {})) add(name, value);

  function read() {
    const pairs = [...entries].map((entry) => entry.read());
    const [repeated] = pairs.find(([name], index) => pairs.findIndex(([other]) => other === name) < index) ?? [];
    if (repeated) throw new Error(`The key ${repeated} is given twice.`);
    return Object.fromEntries(pairs);
  }
  return { element: group(declared, list, h("div", { class: "entry" }, offered, adder)), read };
}

export function field(scope, declared, value) {
  if (declared.type === "file") {
    const input = h("input", { type: "file", name: declared.name, required: declared.required });
    return { element: labelled(declared, input), read: () => input.files[0] };
  }
  if (declared.type === "map") return mapField(scope, declared, value);
  return declared.type === "list" && explained(declared.choices).length ? checklist(declared, value) : plainField(scope, declared, value);
}

// Those that are not `isMain` are folded away. `changed` gives only the values that the user has
// changed, mostly as text, which the router converts to the declared type.
export function form(scope, declared, values = {}, isMain = () => true) {
  const fields = declared.map((each) => ({ ...each, ...field(scope, each, values[each.name]) }));
  const before = fields.map(({ read }) => stringify([read()]));
  const elements = (main) => fields.filter((each) => !!isMain(each) === main).map(({ element }) => element);

  async function changed() {
    const found = {};
    for (const [index, { name, type, read }] of fields.entries()) {
      const value = read();
      if (stringify([value]) === before[index]) continue;
      if (type === "password") found[name] = await scope.ask("verifier", "/", { password: value });
      else found[name] = type === "file" ? await value.text() : value;
    }
    return found;
  }

  const more = elements(false).length > 0 && h("details", {}, h("summary", {}, "More options"), elements(false));
  return { content: [elements(true), more], changed };
}

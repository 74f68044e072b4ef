// Dialogs, with fields built from what the router declares.
import { button, fill, h } from "./dom.js";
import { label } from "./format.js";
import { isCompound, stringify } from "./json.js";

// Emptying a field clears a clearable value, so empty text needs a spelling of its own.
const EMPTY_TEXT = '""';
// These can be cleared on an older router, which does not send the flag `clearable`.
const CLEARABLE = ["overflow", "dead_letter_exchange", "dead_letter_key"];
const isOptionalText = ({ name, type, clearable }) => type === "text" && (clearable ?? CLEARABLE.includes(name));

function asText(value) {
  if (value == null) return "";
  const isWords = Array.isArray(value) && value.every((each) => /^[^,[]+$/.test(each));
  return isCompound(value) && !isWords ? stringify(value) : String(value);
}

export function field(declared, value) {
  const { name, type, summary, required } = declared;
  const attributes = { name, required, autocomplete: "off", spellcheck: "false", "aria-label": label(name) };
  let input;
  if (type === "boolean") {
    const choices = [["", "default"], ["true", "yes"], ["false", "no"]];
    input = h("select", attributes, choices.map(([value, text]) => h("option", { value }, text)));
  } else if (type === "map" || type === "lines") {
    input = h("textarea", { ...attributes, rows: type === "map" ? 2 : 5, placeholder: type === "map" && "JSON" });
  } else {
    input = h("input", type === "password" ? { ...attributes, type, autocomplete: "new-password" } : attributes);
  }
  input.value = value === "" && isOptionalText(declared) ? EMPTY_TEXT : asText(value);
  input.dataset.was = input.value;
  return h("label", { class: "field" },
    h("span", {}, label(name), required && " *"), input, summary && h("small", {}, summary));
}

// Returns only the fields that were changed, as text. The router converts each to its declared type.
export async function changed(scope, declared, form) {
  const values = {};
  for (const each of declared) {
    const { name, type } = each;
    const input = form.querySelector(`[name="${CSS.escape(name)}"]`);
    if (input.value === input.dataset.was) continue;
    if (type === "password") values[name] = await scope.ask("verifier", "/", { password: input.value });
    else if (type === "map") values[name] = input.value || "{}";
    else if (isOptionalText(each)) values[name] = input.value === EMPTY_TEXT ? "" : input.value || null;
    else values[name] = input.value || (["text", "list", "any"].includes(type) ? "" : null);
  }
  return values;
}

// Without `submit` it only shows its content. An error keeps it open, with what was typed.
export function dialog({ title, content, verb, submit, danger = false, wide = false }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const confirm = submit && h("button", { class: danger ? "danger solid" : "primary" }, verb);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(form);
      box.close();
      dispatchEvent(new Event("changed"));
    } catch (error) {
      fill(problem, error.message);
      problem.scrollIntoView({ block: "nearest" });
    }
    confirm.disabled = false;
  }
  const cancel = button(submit ? "Cancel" : "Close", () => box.close(), { autofocus: danger });
  const form = h("form", { onsubmit },
    h("h2", {}, title), h("div", { class: "content" }, content, problem),
    h("div", { class: "actions" }, cancel, confirm));
  const box = h("dialog", { class: wide && "wide", "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}

export function logInElsewhere(scope) {
  const declared = [{ name: "user", required: true }, { name: "password", type: "password", required: true }];
  dialog({
    title: `Log in to ${scope.router}`,
    content: [h("p", {}, "Each router has its own users."), declared.map((each) => field(each))],
    verb: "Log in",
    submit: (form) => scope.ask("login", "/", Object.fromEntries(new FormData(form))),
  });
}

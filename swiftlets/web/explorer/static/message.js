// One message, as people read it.
import { facts, faint, h, table } from "./dom.js";
import { bytes, caption, isBlank, shown, time, visible } from "./format.js";
import { isCompound, stringify } from "./json.js";

const HEX_COLUMNS = 16;
const UNLISTED = ["body", "bytes", "is_base64", "ref", "properties", "headers"];
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;

// Returns the body as text, or else as bytes.
export function bodyOf({ body, is_base64: isBase64 }) {
  if (isBase64) return Uint8Array.from(atob(body), (each) => each.charCodeAt(0));
  return typeof body === "string" ? body : stringify(body ?? null);
}

function asText(data) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(data);
    return /[^\P{Cc}\t\n\r]/u.test(text) ? null : text;
  } catch {
    return null;
  }
}

function hexDump(data) {
  const hex = (value, digits) => value.toString(16).padStart(digits, "0");
  return Array.from({ length: Math.ceil(data.length / HEX_COLUMNS) }, (_, line) => {
    const some = [...data.subarray(line * HEX_COLUMNS, (line + 1) * HEX_COLUMNS)];
    const letters = some.map((code) => (code > 31 && code < 127 ? String.fromCharCode(code) : ".")).join("");
    return `${hex(line * HEX_COLUMNS, 4)}  ${some.map((code) => hex(code, 2)).join(" ").padEnd(HEX_COLUMNS * 3)} ${letters}`;
  }).join("\n");
}

function isJson(text, isCut) {
  if (isCut) return /^[\s[]*\{\s*"/.test(text);
  try {
    return isCompound(JSON.parse(text));
  } catch {
    return false;
  }
}

// This changes only the spaces, so numbers stay exact, and a text that was cut short works too.
function indented(json) {
  let depth = 0;
  const line = (change) => `\n${"  ".repeat(Math.min(32, Math.max(0, (depth += change))))}`;
  return json.replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token.trimStart();
  });
}

export function bodyView(row, mostBytes = Infinity) {
  const [body, isCut] = [bodyOf(row), row.bytes > mostBytes];
  if (!body.length) return faint("The body is empty.");
  const text = row.is_base64 ? asText(body) : body;
  const kind = text === null ? "binary, in hex" : isJson(text, isCut) ? "JSON" : "text";
  const content = text === null ? hexDump(body) : kind === "JSON" ? indented(text) : text;
  const notes = [bytes(row.bytes ?? body.length), kind, isCut && `cut to the first ${bytes(mostBytes)}`];
  return [h("pre", { class: text === null && "hex", tabindex: 0 }, content), h("small", {}, notes.filter(Boolean).join(", "))];
}

const isHistory = (deaths) => Array.isArray(deaths) && deaths.length > 0 && deaths.every((each) => typeof each?.queue === "string");

// AMQP 0-9-1 gives the time of a death in seconds, and the others in milliseconds.
const timeOf = (when) => (when == null ? faint("–") : time(typeof when === "number" && when < 1e11 ? when * 1000 : when));

const history = (scope, deaths) =>
  table(["Died in", "Reason", "Times", "First at", "Exchange", "Routing keys"], deaths.map((death) => [
    shown("queue", death.queue, scope), shown("reason", death.reason), shown("count", death.count), timeOf(death.time),
    shown("exchange", death.exchange || "amq.default", scope), shown("keys", death["routing-keys"]),
  ]));

// `take` and AMQP 0-9-1 nest the headers in the properties. Elsewhere the properties are the headers.
export function fieldsOf(scope, row) {
  const fields = "redelivered" in row ? { ...row, properties: null, ...row.properties } : row;
  const headers = { ...fields.properties, ...fields.headers };
  const deaths = isHistory(headers["x-death"]) && headers["x-death"];
  const own = Object.entries(headers).filter(([name]) => !deaths || !/^x-(first-|last-)?death/.test(name));
  const listed = Object.entries(fields).filter(([name, value]) => !UNLISTED.includes(name) && !isBlank(value));
  const list = facts([
    ...listed.map(([name, value]) => [caption(name), shown(name, value, scope)]),
    ...own.map(([name, value]) => [h("code", {}, visible(name)), h("code", {}, stringify(value))]),
  ]);
  return [list, deaths && history(scope, deaths)];
}

export function messageView(scope, title, row, mostBytes, ...actions) {
  const [fields, deaths] = fieldsOf(scope, row);
  return h("article", { class: "message" },
    h("div", { class: "heading" }, h("h3", {}, title), h("div", { class: "actions" }, actions)),
    h("div", { class: "columns" }, h("div", {}, bodyView(row, mostBytes)), fields), deaths);
}

// Values as people read them.
import { badge, faint, h } from "./dom.js";
import { Exact, isCompound, stringify } from "./json.js";

const LABELS = new Map(Object.entries({
  ha: "HA group", jndi: "JNDI names", vhosts: "Virtual hosts", vhost: "Virtual host", sign_on: "Single sign-on",
  mqtt_sessions: "MQTT sessions", mqtt_retained: "Retained messages", qos: "QoS", oldest_ms: "Oldest message",
}));
const VERBATIM = ["timestamp_ms", "timestamp", "value", "message_id", "correlation_id", "body", "release"];
const TIMES = ["opened", "started", "last_used", "last_backup"];
const TONES = new Map(Object.entries({
  up: "good", running: "good", active: "good", down: "bad", absent: "bad", retrying: "bad", away: "warn",
}));
// The value of each of these properties names an entity of that collection.
const TARGETS = new Map(Object.entries({
  queue: "queues", stream: "streams", exchange: "exchanges", dead_letter_exchange: "exchanges",
  host: "connections", connection: "connections", peer: "connections", user: "users", vhost: "vhosts", vhosts: "vhosts",
  policy: "policies", operator_policy: "operator_policies", neighbour: "routers", via: "routers",
}));

export function label(name) {
  const words = name.replaceAll("_", " ").replace(/\b(url|tls|ttl|jms|amqp10)\b/g, (word) => word.toUpperCase());
  return LABELS.get(name) ?? words.charAt(0).toUpperCase() + words.slice(1);
}

// A caption drops `_ms`, since `shown` gives a duration its own unit.
export const caption = (name) => LABELS.get(name) ?? label(name.replace(/_ms$/, ""));

// Spells out the characters that a page would hide, so that different names never look alike.
export const visible = (name) =>
  name.replace(/[^\S ]|[\p{Cc}\p{Cf}␣]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`)
    .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length));

export const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

export const commas = (parts) => parts.flatMap((part, index) => (index ? [", ", part] : [part]));

function scaled(value, units) {
  for (const [unit, next] of units) {
    if (!next || value < next) return `${number(value)} ${unit}`;
    value /= next;
  }
}

export const bytes = (value) => scaled(value, [["B", 1024], ["KiB", 1024], ["MiB", 1024], ["GiB"]]);
export const duration = (ms) => scaled(ms, [["ms", 1000], ["s", 60], ["min", 60], ["h", 24], ["d"]]);

export function time(when) {
  const date = new Date(when);
  if (Number.isNaN(date.getTime())) return String(when);
  const datetime = date.toISOString();
  return h("time", { datetime, title: datetime }, date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }));
}

export const isBlank = (value) => value == null || value === "" || (isCompound(value) && !Object.keys(value).length);

function shownNumber(name, value) {
  if (VERBATIM.includes(name) || name.endsWith("offset") || value instanceof Exact || value > Number.MAX_SAFE_INTEGER) return String(value);
  if (name.endsWith("_at_ms")) return time(value);
  return name.endsWith("bytes") ? bytes(value) : name.endsWith("_ms") ? duration(value) : number(value);
}

// With a scope, a value that names an entity is a link to it.
export function shown(name, value, scope) {
  if (isBlank(value)) return faint("–");
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number" || value instanceof Exact) return shownNumber(name, value);
  if (Array.isArray(value) && value.every((each) => typeof each === "string")) return commas(value.map((each) => shown(name, each, scope)));
  if (Array.isArray(value)) return h("code", {}, stringify(value));
  if (isCompound(value)) {
    return h("ul", { class: "pairs" }, Object.entries(value).map(([key, each]) =>
      h("li", {}, faint(`${visible(key)}: `), h("code", {}, stringify(each)))));
  }
  if (scope && TARGETS.has(name)) return scope.link(TARGETS.get(name), value);
  if (TIMES.includes(name)) return time(value);
  return name === "state" || name === "role" ? badge(value, TONES.get(value)) : value;
}

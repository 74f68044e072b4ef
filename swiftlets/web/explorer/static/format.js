// Values as people read them.
import { badge, h } from "./dom.js";
import { Exact, isCompound, stringify } from "./json.js";

const LABELS = { ha: "HA group", jndi: "JNDI names", vhosts: "Virtual hosts", tls: "TLS", url: "URL" };
const TIMESTAMPS = ["opened", "started", "last_used"];
const VERBATIM = ["timestamp_ms", "timestamp", "value", "message_id", "correlation_id", "body"];
const TONES = new Map(Object.entries({
  up: "good", running: "good", active: "good", down: "bad", absent: "bad", retrying: "bad",
}));

export function label(name) {
  const words = name.replaceAll("_", " ");
  return Object.hasOwn(LABELS, name) ? LABELS[name] : words.charAt(0).toUpperCase() + words.slice(1);
}

// A caption drops `_ms`, since `shown` gives a duration its own unit.
export const caption = (name) => label(name.replace(/_ms$/, ""));

export const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });

function scaled(value, units) {
  for (const [unit, next] of units) {
    if (!next || value < next) return `${number(value)} ${unit}`;
    value /= next;
  }
}

export const bytes = (value) => scaled(value, [["B", 1024], ["KiB", 1024], ["MiB", 1024], ["GiB"]]);
const duration = (ms) => scaled(ms, [["ms", 1000], ["s", 60], ["min", 60], ["h", 24], ["d"]]);

export function shown(name, value) {
  if (value == null || value === "" || (isCompound(value) && !Object.keys(value).length)) {
    return h("span", { class: "faint" }, "–");
  }
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number" || value instanceof Exact) {
    if (VERBATIM.includes(name) || value instanceof Exact || value > Number.MAX_SAFE_INTEGER) return String(value);
    return name.endsWith("bytes") ? bytes(value) : name.endsWith("_ms") ? duration(value) : number(value);
  }
  if (Array.isArray(value) && value.every((each) => typeof each === "string")) return value.join(", ");
  if (isCompound(value)) return h("code", {}, stringify(value));
  if (TIMESTAMPS.includes(name) && !Number.isNaN(Date.parse(value))) {
    const local = new Date(value).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    return h("time", { datetime: value, title: value }, local);
  }
  return name === "state" || name === "role" ? badge(value, TONES.get(value)) : value;
}

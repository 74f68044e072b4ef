// What a queue's page explains: why it holds messages, its bindings, its dead letters and its rules.
import { create } from "./actions.js";
import { badge, button, card, faint, h, table } from "./dom.js";
import { bytes, commas, counted, duration, number, sentence, shown } from "./format.js";
import { cell } from "./rows.js";

const DURATIONS = ["message-ttl", "expires", "consumer-timeout", "delayed-retry-min", "delayed-retry-max", "deduplication-window"];
const WHO_WAITS = { all: "A message that comes back", failed: "A message that fails", returned: "A message that is given back without failing" };
const REASONS = { rejected: "are rejected", expired: "expire", maxlen: "overflow", delivery_limit: "fail too often" };

// A router of 0.1.0 does not send `fault`.
const isFault = ({ cause, fault = !["empty", "draining"].includes(cause) }) => fault;

export function causes(scope, rows) {
  const see = (path) => scope.linkToPath(path, path.startsWith("/connections/") ? "Its connection" : "Look into it");
  return card("State", rows.map((row) =>
    h("p", { class: "cause" }, badge(row.cause, isFault(row) ? "warn" : rows.some(isFault) ? "" : "good"),
      h("span", {}, sentence(row.detail), " ", row.see && see(row.see)))));
}

export function bindings(scope, rows, given, none) {
  const [collection, names] = [scope.collections.get("bindings"), ["source", "key", "destination", "arguments"]];
  const cells = (row) => [...names.map((name) => cell(scope, "bindings", row, name)), scope.link("bindings", row.name, "Open")];
  return card("Bindings",
    rows.length ? table(["From", "Key", "To", "Arguments", ""], rows.map(cells)) : h("p", { class: "faint" }, none),
    given && collection.may_change && button("Add a binding", () => create(scope, collection, given), { class: "small" }));
}

export function deadLetters(scope, { exchange, key, queues, problem, reasons }) {
  const targets = commas((queues ?? []).map((name) => scope.link("queues", name)));
  const some = reasons.map((each) => REASONS[each] ?? each).join(" or ");
  let path = "Messages that are rejected, expire or overflow are dropped, since it has no dead-letter exchange.";
  if (exchange !== null) {
    path = [
      "They go to the exchange ", scope.link("exchanges", exchange),
      key === null ? ", each with its own key" : [", with the key ", h("code", {}, key || '""')],
      targets.length ? [", and so to ", targets, "."] : ".",
    ];
  } else if (targets.length) {
    path = [`Messages that ${some} go to `, targets, ". Others that are given up are dropped."];
  }
  return card("Dead letters", h("p", {}, path), problem && h("p", { class: "problem" }, sentence(problem)));
}

function ruleValue(scope, { rule, value }) {
  if (rule === "dead-letter-exchange") return scope.link("exchanges", value || "amq.default");
  if (value === "") return faint("empty text");
  if (typeof value !== "number") return shown(rule, value);
  return DURATIONS.includes(rule) ? duration(value) : rule.endsWith("bytes") ? bytes(value) : number(value);
}

export const rules = (scope, rows) =>
  card("Rules in force", table(["Rule", "Value", "From", "Overrides"], rows.map((row) =>
    [row.rule, ruleValue(scope, row), row.see ? scope.linkToPath(row.see, row.origin) : row.origin, shown("overrides", row.overrides)])));

function retries(row) {
  const { retry_type: type, retry_min_ms: least, retry_max_ms: most } = row;
  if (!(type in WHO_WAITS) && !row.retrying) return null;
  const wait = most > least ? `${duration(least)} longer with each failure, up to ${duration(most)}` : duration(least ?? 0);
  const rule = type in WHO_WAITS ? `${WHO_WAITS[type]} waits before it is delivered again: ${wait}.` : "A consumer has named the time of a retry.";
  const later = row.message_groups ? "Only messages outside its group" : "Later messages";
  return ["Retries", `${rule} ${later} overtake it, and it counts as delayed. Waiting now: ${number(row.retrying)}.`];
}

const groups = (row) => row.message_groups && ["Message groups",
  "A group's next message goes out only once the one before is acknowledged, so messages can be ready while consumers are idle."
  + ` Now: ${counted(row.busy_groups, "busy group")}, with ${counted(row.waiting_for_group, "message")} behind them.`];

const duplicates = (row) => row.deduplication && ["Duplicate detection",
  `A message whose x-deduplication-header, or else id, came within the last ${duration(row.deduplication_window_ms)} is confirmed and not stored.`
  + ` Dropped so far: ${number(row.duplicates)}.`];

export function delivery(row) {
  const parts = [retries(row), groups(row), duplicates(row)].filter(Boolean);
  return parts.length > 0 && card("How it delivers", parts.map(([title, text]) => h("p", {}, h("strong", {}, `${title}. `), text)));
}

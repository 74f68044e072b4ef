// The menu has one entry for each kind of work, and that entry's pages are tabs.
import { button, h } from "./dom.js";
import { label } from "./format.js";

const SECTIONS = {
  Overview: ["overview"],
  Queues: ["queues", "subscriptions"],
  Streams: ["streams", "stream_consumers"],
  Exchanges: ["exchanges", "bindings"],
  Connections: ["connections", "channels", "consumers"],
  MQTT: ["mqtt_sessions", "mqtt_retained"],
  Policies: ["policies", "operator_policies"],
  Shovels: ["shovels"],
  Access: ["users", "permissions", "topic_permissions", "vhosts", "limits", "sign_on"],
  Network: ["routers", "links", "routes", "backlogs"],
  "HA group": ["ha", "instances"],
  Versions: ["versions", "stacks"],
  Router: ["router", "store", "memory", "settings", "jndi", "traces", "global_parameters"],
};
// Each of these is hidden while all its collections are empty.
const OPTIONAL = {
  Streams: ["streams"], MQTT: ["mqtt_sessions", "mqtt_retained"], Shovels: ["shovels"], Network: ["routers", "links"], "HA group": ["instances"],
};
const RECHECK_MS = 15_000;

// For each scope, this has the optional sections that are used, and when the others were last checked.
const usage = new Map();
let showsUnused = false;

function usageOf(scope) {
  const key = scope.url("");
  if (!usage.has(key)) usage.set(key, { used: new Set(), checkedAt: -Infinity });
  return usage.get(key);
}

export async function findUsedSections(scope) {
  const known = usageOf(scope);
  if (performance.now() - known.checkedAt < RECHECK_MS) return;
  known.checkedAt = performance.now();
  await Promise.all(Object.entries(OPTIONAL).filter(([title]) => !known.used.has(title)).map(async ([title, collections]) => {
    for (const name of collections.filter((each) => scope.collections.has(each))) {
      // A listing may be refused because it is too long.
      const { total } = await scope.ask("list", `/${name}`, { properties: ["name"], count: 0 }).catch((error) => ({ total: error.status === 400 }));
      if (total) known.used.add(title);
    }
  }));
}

// A collection that no section names, such as a plugin's, is a section of its own.
function sectionsOf(pages) {
  const named = Object.values(SECTIONS).flat();
  const others = pages.filter((name) => !named.includes(name)).map((name) => [label(name), [name]]);
  return [...Object.entries(SECTIONS), ...others]
    .map(([title, members]) => [title, members.filter((name) => pages.includes(name))]).filter(([, members]) => members.length);
}

const entry = (scope, page, text, isCurrent) => h("a", { href: scope.url(page), "data-key": text, "aria-current": isCurrent && "page" }, text);

export function menu(scope, pages, current, redraw) {
  const isUnused = ([title, members]) => title in OPTIONAL && !usageOf(scope).used.has(title) && !members.includes(current);
  const sections = sectionsOf(pages);
  const toggle = button(showsUnused ? "Hide unused" : "Show unused", () => {
    showsUnused = !showsUnused;
    redraw();
  }, { "aria-expanded": String(showsUnused) });
  return [
    h("div", {}, sections.filter((each) => showsUnused || !isUnused(each))
      .map(([title, members]) => entry(scope, members[0], title, members.includes(current)))),
    sections.some(isUnused) && toggle,
  ];
}

export function tabs(scope, pages, current) {
  const [, members = []] = sectionsOf(pages).find(([, each]) => each.includes(current)) ?? [];
  return members.length > 1 && members.map((name) => entry(scope, name, label(name), name === current));
}

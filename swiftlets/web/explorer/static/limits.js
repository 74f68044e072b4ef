// How near each virtual host, each user and the router's memory are to their limits.
import { card, faint, h, heading, stack, table, update } from "./dom.js";
import { bytes, number } from "./format.js";
import { hasProperty } from "./scope.js";

function usage(used, limit, format = number) {
  if (limit == null || limit < 0) return h("span", {}, format(used), faint(" with no limit"));
  const text = `${format(used)} of ${format(limit)}`;
  return h("span", { class: "usage" }, h("meter", { value: used, max: limit, high: 0.8 * limit, optimum: 0, "aria-label": text }), text);
}

export function limits({ scope }) {
  const body = stack();
  const rows = (collection, ...names) =>
    (names.every((name) => hasProperty(scope.collections.get(collection), name)) ? scope.rows(`/${collection}`, names) : []);

  async function load() {
    const [vhosts, users, memory, connections, channels] = await Promise.all([
      rows("vhosts", "queues", "max_queues", "max_connections"), rows("users", "max_connections", "max_channels"),
      rows("memory", "used_bytes", "limit_bytes", "summary"), rows("connections", "vhost", "user"), rows("channels", "user"),
    ]);
    const counter = (all, key) => {
      const groups = Map.groupBy(all, (row) => row[key]);
      return (name) => groups.get(name)?.length ?? 0;
    };
    const clients = connections.filter(({ vhost }) => vhost !== null);
    const [inVhost, ofUser, channelsOf] = [counter(clients, "vhost"), counter(clients, "user"), counter(channels, "user")];
    const limited = users.filter((user) => user.max_connections != null || user.max_channels != null);
    update(body,
      vhosts.length > 0 && card("Virtual hosts", table(["Virtual host", "Connections", "Queues"], vhosts.map((row) =>
        [scope.link("vhosts", row.name), usage(inVhost(row.name), row.max_connections), usage(row.queues, row.max_queues)]))),
      scope.collections.has("users") && card("Users", limited.length
        ? table(["User", "Connections", "Channels"], limited.map((row) =>
          [scope.link("users", row.name), usage(ofUser(row.name), row.max_connections), usage(channelsOf(row.name), row.max_channels)]))
        : faint("No user has a limit.")),
      memory.length > 0 && card("Memory", table(["Part", "Used", "For"], memory.map((row) =>
        [row.name, usage(row.used_bytes, row.limit_bytes || null, bytes), row.summary]))));
  }

  return { content: [heading("Limits", "Open a virtual host or a user to change its limits."), body], load };
}

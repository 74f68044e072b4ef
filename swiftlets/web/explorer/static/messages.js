// Publishing, and looking at a queue's messages without disturbing it.
import { badge, button, card, empty, facts, fill, h, toast } from "./dom.js";
import { bytes, caption, shown } from "./format.js";
import { dialog, field } from "./forms.js";
import { parse, stringify } from "./json.js";

const BODY_BYTES = 2048;

function body(row, mostBytes) {
  const text = typeof row.body === "string" ? row.body : stringify(row.body, 2);
  const notes = [bytes(row.bytes), row.is_base64 && "shown in base64", row.bytes > mostBytes && "cut short"];
  return [h("pre", {}, text), h("small", {}, notes.filter(Boolean).join(", "))];
}

const fields = (values) =>
  facts(Object.entries(values).filter(([, value]) => value != null && value !== "")
    .map(([name, value]) => [caption(name), shown(name, value)]));

export function publish(scope, exchange, queue) {
  const declared = [
    !queue && { name: "key", summary: "The routing key." },
    { name: "body", type: "lines" },
    { name: "content_type" },
    { name: "headers", type: "map" },
    { name: "persistent", type: "boolean" },
  ].filter(Boolean);
  const initial = { content_type: "text/plain", persistent: true };
  dialog({
    title: `Publish to ${queue ?? exchange} on ${scope.router}`,
    content: declared.map((each) => field(each, initial[each.name])),
    verb: "Publish",
    async submit(form) {
      const given = Object.fromEntries(new FormData(form));
      const properties = {
        content_type: given.content_type || null,
        headers: given.headers ? parse(given.headers) : null,
        delivery_mode: given.persistent === "false" ? 1 : 2,
      };
      const values = { key: queue ?? given.key, body: form.querySelector("[name=body]").value, properties };
      const { routed } = await scope.run(`/exchanges/${exchange}`, "publish", values);
      if (!routed) throw new Error("No queue is bound for this key, so the message went nowhere.");
      toast("Published");
    },
  });
}

async function compare(scope, path, position, selector) {
  const forms = await scope.run(path, "forms", { position, selector });
  dialog({
    title: `The message now at position ${position}, as each consumer gets it`,
    wide: true,
    content: h("div", { class: "columns narrow" }, forms.map((form) =>
      card([form.protocol, " ", badge(form.converted ? "converted" : "as published", !form.converted && "good")],
        fields({ ...form.fields, body_kind: form.kind }), body(form, 65536)))),
  });
}

export function browser(scope, path) {
  const list = h("div", {}, empty("Browsing leaves the messages in the queue"));
  const selector = h("input", { placeholder: "Selector, as in region = 'EU'", "aria-label": "Selector" });
  const count = h("select", { "aria-label": "How many" }, [10, 100, 1000].map((n) => h("option", {}, n)));
  const showError = (error) => fill(list, h("p", { class: "problem", role: "alert" }, error.message));

  async function browse() {
    const values = { count: count.value, selector: selector.value, body_bytes: BODY_BYTES };
    const rows = await scope.run(path, "view", values);
    fill(list, !rows.length && empty("No ready message", values.selector && "None matches the selector."),
      rows.map((row, index) => {
        const { body: _body, bytes: _bytes, is_base64: _isBase64, ...about } = row;
        const open = () => compare(scope, path, index + 1, values.selector).catch(showError);
        return h("article", { class: "message" },
          h("div", { class: "heading" }, h("h3", {}, `Message ${index + 1}`), button("As each protocol", open)),
          h("div", { class: "columns" }, h("div", {}, body(row, BODY_BYTES)), fields(about)));
      }));
  }

  function onsubmit(event) {
    event.preventDefault();
    browse().catch(showError);
  }
  return card("Messages", h("form", { class: "actions", onsubmit }, selector, count, h("button", {}, "Browse")), list);
}

// Publishes one message, and shows where an exchange would send one.
import { dialog } from "./dialog.js";
import { card, fill, h, toast } from "./dom.js";
import { field } from "./fields.js";
import { commas, number, sentence, visible } from "./format.js";

const FORMATS = { text: "The body as it is typed.", hex: "Bytes, as in 00 ff 10.", base64: "Bytes in base64.", file: "The bytes of a file." };
const KEY = { name: "key", title: "Routing key", type: "text" };
const HEADERS = { name: "headers", type: "map" };

const base64Of = (data) => btoa(Array.from(data, (code) => String.fromCharCode(code)).join(""));

async function encoded(format, text, file) {
  if (format === "file" && !file) throw new Error("choose a file");
  if (format === "file") return base64Of(new Uint8Array(await file.arrayBuffer()));
  if (format !== "hex") return text;
  const digits = text.replace(/\s/g, "");
  if (/[^\da-f]/i.test(digits) || digits.length % 2) throw new Error("the body is not hex: it takes two digits for each byte");
  return base64Of((digits.match(/../g) ?? []).map((pair) => parseInt(pair, 16)));
}

export function publish(scope, exchange, queue) {
  const fields = [
    [KEY],
    [{ name: "format", type: "text", choices: FORMATS }, "text"],
    [{ name: "body", type: "lines" }],
    [{ name: "file", type: "file" }],
    [{ name: "content_type", type: "text", unset: "text/plain for text, and otherwise none" }],
    [HEADERS],
    [{ name: "persistent", type: "boolean" }, true],
  ].map(([declared, value]) => field(scope, declared, value));
  const [key, format, body, file, type, headers, persistent] = fields;
  key.element.hidden = queue !== undefined;
  (format.element.onchange = () => {
    body.element.hidden = format.read() === "file";
    file.element.hidden = !body.element.hidden;
  })();
  dialog({
    title: `Publish to ${visible(queue ?? exchange)} ${scope.where}`,
    content: fields.map(({ element }) => element),
    verb: "Publish",
    async submit() {
      const isText = format.read() === "text";
      const { routed } = await scope.run(`/exchanges/${exchange}`, "publish", {
        key: queue ?? key.read(),
        body: await encoded(format.read(), body.read(), file.read()),
        is_base64: !isText,
        properties: {
          content_type: type.read() || (isText ? "text/plain" : null),
          headers: Object.keys(headers.read()).length ? headers.read() : null,
          delivery_mode: persistent.read() === "true" ? 2 : 1,
        },
      });
      if (!routed) throw new Error(`${queue ? "the queue is no longer there" : "no queue is bound for this key"}, so the message went nowhere`);
      toast("Published.");
    },
  });
}

export function routeFinder(scope, exchange) {
  const [key, headers, answer] = [field(scope, KEY), field(scope, HEADERS), h("p", { role: "status" })];

  async function find() {
    const { count, queues } = await scope.run(`/exchanges/${exchange}`, "route", { key: key.read(), headers: headers.read() });
    if (!count) return "No queue would get it.";
    const more = count > queues.length ? ` and ${number(count - queues.length)} more.` : ".";
    return ["It would go to ", commas(queues.map((name) => scope.link("queues", name))), more];
  }

  async function onsubmit(event) {
    event.preventDefault();
    fill(answer, await find().catch((error) => h("span", { class: "bad" }, sentence(error.message))));
  }
  return card("Where would a message go?",
    h("form", { class: "stack narrow", onsubmit }, key.element, headers.element, h("div", {}, h("button", {}, "Find its queues")), answer));
}

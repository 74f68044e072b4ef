// Looks at messages without disturbing them. An action names its message by a ref, never by its place.
import { dialog } from "./dialog.js";
import { badge, button, card, download, empty, fill, h, select, toast } from "./dom.js";
import { bytes, sentence, visible } from "./format.js";
import { bodyOf, bodyView, fieldsOf, messageView } from "./message.js";
import { pathOf } from "./scope.js";

const BODY_BYTES = 4096;
const FORM_BODY_BYTES = 65_536;
const MAX_DOWNLOAD_BYTES = 15 * 2 ** 20;

const offsetOf = ({ ref }) => ref.split("-")[0];

export class MessageBrowser {
  #list = h("div", {}, empty("Browsing leaves the messages where they are"));
  #note = h("p", { class: "note", role: "status" });
  #isOfStream;
  #asked;
  #state;
  #listedState;

  constructor(scope, name, collection, commands) {
    Object.assign(this, { scope, name, path: pathOf(collection.name, name) });
    this.commands = new Map(commands.map((each) => [each.name, each]));
    const takes = (wanted) => this.commands.get("view").parameters.some((each) => each.name === wanted);
    this.#isOfStream = takes("start");
    const inputs = [
      this.#isOfStream && h("input", { name: "start", placeholder: "From: first, last, an offset, a time or 1h", "aria-label": "From" }),
      takes("selector") && h("input", { name: "selector", placeholder: "Selector, as in region = 'EU'", "aria-label": "Selector" }),
      takes("count") && select({ name: "count", "aria-label": "How many" }, ["10", "100", "1000"].map((each) => [each, each])),
    ];
    const onsubmit = (event) => {
      event.preventDefault();
      this.#asked = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
      this.#browse();
    };
    this.element = card("Messages", h("form", { class: "actions", onsubmit }, inputs, h("button", {}, "Browse")), this.#note, this.#list);
  }

  // The list never changes by itself, since a click could then land on another message.
  follow({ ready, published, delivered }) {
    this.#state = `${ready} ${published} ${delivered}`;
    if (!this.#asked || this.#state === (this.#listedState ??= this.#state) || ready === undefined) return;
    if (ready === 0) fill(this.#list, empty("No message is ready"));
    fill(this.#note, ready > 0 && "The queue has changed since this list was read. Browse again to see it as it is now.");
  }

  async #browse() {
    const [asked, { scope }] = [this.#asked, this];
    const rows = await scope.run(this.path, "view", { ...asked, body_bytes: BODY_BYTES }).catch((error) => error);
    if (asked !== this.#asked) return;
    this.#listedState = undefined;
    fill(this.#note);
    dispatchEvent(new Event("changed"));
    if (rows instanceof Error) return void fill(this.#list, h("p", { class: "problem", role: "alert" }, sentence(rows.message)));
    const none = this.#isOfStream ? "The stream has no message from there on" : "No message is ready";
    fill(this.#list, !rows.length && empty(none, asked.selector && "None matches the selector."),
      rows.map((row, index) => messageView(scope, this.#isOfStream ? `Offset ${offsetOf(row)}` : `Message ${index + 1}`, row, BODY_BYTES, this.#actions(row))));
  }

  #actions(row) {
    const offers = (command) => row.ref && this.commands.has(command);
    const reporting = (action) => () => action().catch((error) => {
      dialog({ title: "That message cannot be read", content: h("p", {}, sentence(error.message)) });
      this.#browse();
    });
    return [
      offers("forms") && button("As each protocol", reporting(() => this.#compare(row))),
      button("Download", reporting(() => this.#download(row))),
      offers("requeue") && row.properties?.["x-death"]
        && button("Requeue", () => this.#confirm(row, "requeue", "Requeue", "It goes back to the queue in which it died.", "Requeued the message.")),
      offers("discard")
        && button("Delete", () => this.#confirm(row, "discard", "Delete", "This cannot be undone.", "Deleted the message."), { class: "danger" }),
    ];
  }

  #confirm(row, command, verb, effect, done) {
    dialog({
      title: `${verb} this message of ${visible(this.name)} ${this.scope.where}?`,
      content: [h("p", {}, effect), bodyView(row, BODY_BYTES)],
      verb,
      danger: command === "discard",
      submit: async () => {
        await this.scope.run(this.path, command, { ref: row.ref }).finally(() => this.#browse());
        toast(done);
      },
    });
  }

  // A retained message needs no ref, since its topic has only one.
  #again(row) {
    if (this.#isOfStream) return { start: offsetOf(row), count: 1 };
    if (row.ref) return { ref: row.ref };
    if (this.commands.has("forms")) throw new Error(`router ${this.scope.router} is too old to give a whole body`);
    return {};
  }

  async #download(row) {
    if (row.bytes > MAX_DOWNLOAD_BYTES) throw new Error(`a download is limited to ${bytes(MAX_DOWNLOAD_BYTES)}`);
    const [whole] = row.bytes <= BODY_BYTES ? [row] : await this.scope.run(this.path, "view", { ...this.#again(row), body_bytes: row.bytes });
    if (whole?.bytes !== row.bytes || whole.ref !== row.ref) throw new Error("it is no longer there");
    download(`${this.name}-message.${whole.is_base64 ? "bin" : "txt"}`, bodyOf(whole));
  }

  async #compare({ ref }) {
    const forms = await this.scope.run(this.path, "forms", { ref });
    dialog({
      title: "The message, as each consumer gets it",
      wide: true,
      content: h("div", { class: "columns narrow" }, forms.map((form) =>
        card([form.protocol, " ", badge(form.converted ? "converted" : "as published", !form.converted && "good")],
          fieldsOf(this.scope, { ...form.fields, body_kind: form.kind }), bodyView(form, FORM_BODY_BYTES)))),
    });
  }
}

// Each line of input is a call, and gets one line of JSON.
const { once } = require("node:events");
const readline = require("node:readline");
const rhea = require("rhea");

const TEXT = "Grüße, 世界";
const BYTES = Buffer.from([0, 1, 0xfe, 0xff]);
const LIST = ["a", 1, true];
const DATA = 0x75;
const BODIES = {
  text: TEXT,
  bytes: rhea.message.data_section(BYTES),
  binary: BYTES,
  map: { name: TEXT, count: 3 },
  list: LIST,
  sequence: rhea.message.sequence_section(LIST),
  "several data": rhea.message.data_sections([BYTES.subarray(0, 1), BYTES.subarray(1)]),
  "several sequences": rhea.message.sequence_sections([LIST.slice(0, 1), LIST.slice(1)]),
  empty: null,
};

const port = Number(process.argv[2]);
const connection = rhea.connect({ host: "127.0.0.1", port, username: "guest", password: "guest" });
let receiver;

function plain(body) {
  if (!body || body.typecode === undefined) return body;
  if (!body.multiple) return body.content;
  return body.typecode === DATA ? Buffer.concat(body.content) : body.content.flat();
}

const calls = {
  async send(destination, kind, label) {
    const sender = connection.open_sender(destination);
    await once(sender, "sendable");
    sender.send({ body: BODIES[kind], application_properties: { label, number: 7 } });
    await once(sender, "accepted");
    sender.close();
    await once(sender, "sender_close");
  },
  async subscribe(destination) {
    receiver = connection.open_receiver({ source: destination, credit_window: 0 });
    await once(receiver, "receiver_open");
  },
  async receive() {
    receiver.add_credit(1);
    const [{ message }] = await once(receiver, "message");
    const body = plain(message.body);
    const shown = Buffer.isBuffer(body) ? { hex: body.toString("hex") } : { body };
    return { ...message.application_properties, ...shown };
  },
  async unsubscribe() {
    receiver.close();
    await once(receiver, "receiver_close");
  },
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [, name, ...values] = JSON.parse(line);
    console.log(JSON.stringify((await calls[name](...values)) ?? {}));
  }
  process.exit(0);
})();

// The scenarios of test_amqp091_clients.py, with amqplib.
const amqp = require("amqplib");
const { once, EventEmitter } = require("node:events");

const REPLY_TO = "amq.rabbitmq.reply-to";

async function shareOut(connection, label, queues, publish) {
  const shares = queues.map(() => []);
  const events = new EventEmitter();
  for (const [index, queue] of queues.entries()) {
    const channel = await connection.createChannel();
    await channel.consume(queue, (message) => {
      shares[index].push(message.content);
      channel.ack(message);
      if (shares.flat().length === 6) events.emit("all");
    });
  }
  publish();
  await once(events, "all");
  console.log(label, ...shares.map((share) => share.join("")));
}

async function run(url) {
  const connection = await amqp.connect(url);
  const main = await connection.createConfirmChannel();
  const sender = (exchange, key, bodies) => () => {
    for (const body of bodies) main.publish(exchange, key, Buffer.from(body), { persistent: true });
  };

  await main.assertQueue("work");
  await shareOut(connection, "competing", ["work", "work"], sender("", "work", "123456"));

  await main.assertExchange("news", "fanout");
  const subscribers = [];
  while (subscribers.length < 2) {
    const { queue } = await main.assertQueue("", { exclusive: true });
    await main.bindQueue(queue, "news", "");
    subscribers.push(queue);
  }
  await shareOut(connection, "subscribers", subscribers, sender("news", "", "abc"));

  const server = await connection.createChannel();
  await server.consume("requests", (request) => {
    const { replyTo, correlationId, headers } = request.properties;
    const answer = Buffer.from(request.content.toString().toUpperCase());
    server.publish("amq.topic", "served.request", request.content);
    server.sendToQueue(replyTo, answer, { correlationId, headers });
    server.ack(request);
  });
  const replies = new EventEmitter();
  await main.consume(REPLY_TO, (reply) => replies.emit("reply", reply), { noAck: true });
  for (const queue of ["requests", "native-requests"]) {
    main.sendToQueue(queue, Buffer.from("ping"), { replyTo: REPLY_TO, correlationId: "7" });
    const [reply] = await once(replies, "reply");
    console.log("reply", reply.properties.correlationId, reply.content.toString());
  }
  await main.waitForConfirms();
  await connection.close();
}

run(process.argv[2]);

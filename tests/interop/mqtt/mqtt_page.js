// Connects once in each version. Each client publishes at each QoS, and tells all that it heard.
async (url) => {
  const levels = [3, 4, 5];
  const connect = (protocolVersion) => {
    const protocolId = protocolVersion === 3 ? "MQIsdp" : "MQTT";
    return mqtt.connectAsync(url, { protocolId, protocolVersion, reconnectPeriod: 0 }, false);
  };
  const clients = await Promise.all(levels.map(connect));
  const hearing = (client) =>
    new Promise((resolve, reject) => {
      const heard = [];
      client.on("close", () => reject(new Error("the WebSocket was closed")));
      client.on("message", (topic, body, { qos }) => {
        if (heard.push(`${topic} ${qos} ${body.length}`) === 10) resolve(heard.sort());
      });
    });
  const heard = Promise.all(clients.map(hearing));
  for (const client of clients) await client.subscribeAsync("page/#", { qos: 2 });
  for (const [index, client] of clients.entries()) {
    for (const qos of [0, 1, 2]) {
      await client.publishAsync(`page/${levels[index]}`, "ü".repeat(50000), { qos });
    }
  }
  const result = await heard;
  await Promise.all(clients.map((client) => client.endAsync()));
  return result;
};

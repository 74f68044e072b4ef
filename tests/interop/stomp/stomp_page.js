// Serves the queue `requests` for one message, and asks a question of its own.
async ([url, version]) => {
  const stompVersions = new StompJs.Versions([version]);
  const client = new StompJs.Client({ brokerURL: url, stompVersions, reconnectDelay: 0 });
  const until = (start) =>
    new Promise((resolve, reject) => {
      client.onStompError = (frame) => reject(new Error(frame.headers.message));
      client.onWebSocketClose = () => reject(new Error("the WebSocket was closed"));
      start(resolve);
    });
  await until((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });
  const request = await until((got) => client.subscribe("/queue/requests", got, { ack: "client" }));
  const transaction = client.begin();
  const inside = { transaction: transaction.id };
  const binaryBody = request.binaryBody.reverse();
  client.publish({ destination: request.headers["reply-to"], binaryBody, headers: inside });
  request.ack(inside);
  transaction.commit();

  const question = until((got) => client.subscribe("/topic/chat.*", got));
  const headers = { "reply-to": "/temp-queue/mine", at: "12:30" };
  client.publish({ destination: "/topic/chat.eu", body: "grüße", headers });
  const { body, headers: heard } = await question;
  const answer = await until((got) => {
    client.onUnhandledMessage = got;
    client.publish({ destination: heard["reply-to"], body: body.toUpperCase() });
  });
  const seen = [client.webSocket.protocol, client.connectedVersion, heard.at, answer.body];
  await client.deactivate();
  return seen;
};

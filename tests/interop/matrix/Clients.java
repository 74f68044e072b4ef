import com.google.gson.*;
import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.swiftmq.amqp.AMQPContext;
import com.swiftmq.amqp.v100.client.Consumer;
import com.swiftmq.amqp.v100.client.Producer;
import com.swiftmq.amqp.v100.client.QoS;
import com.swiftmq.amqp.v100.generated.messaging.message_format.*;
import com.swiftmq.amqp.v100.messaging.AMQPMessage;
import com.swiftmq.amqp.v100.types.*;
import jakarta.jms.*;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.proton.amqp.UnsignedInteger;

/** Three Java clients in one process. Each line of input is a call, and gets one line of JSON. */
public class Clients {
  static final String TEXT = "Grüße, 世界";
  static final byte[] BYTES = {0, 1, (byte) 0xfe, (byte) 0xff};
  static final int WAIT_MS = 30_000;
  static final JsonSerializer<UnsignedInteger> UNSIGNED =
      (number, type, context) -> new JsonPrimitive(number.longValue());
  static final Gson JSON =
      new GsonBuilder().registerTypeAdapter(UnsignedInteger.class, UNSIGNED).create();

  interface Client {
    void send(String destination, String kind, String label) throws Exception;

    void subscribe(String destination) throws Exception;

    Map<String, Object> receive() throws Exception;

    void unsubscribe() throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    int port = Integer.parseInt(arguments[0]);
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    Rabbit rabbit = new Rabbit(port);
    Map<String, Client> clients =
        Map.of("qpid-jms", new Jms(port), "rabbitmq-java", rabbit, "swiftmq", new Swift(port));
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = in.readLine()) != null; ) {
      String[] call = JSON.fromJson(line, String[].class);
      Client client = clients.get(call[0]);
      Object result = Map.of();
      try {
        switch (call[1]) {
          case "send" -> client.send(call[2], call[3], call[4]);
          case "subscribe" -> client.subscribe(call[2]);
          case "receive" -> result = client.receive();
          case "relay" -> rabbit.relay(call[2]);
          default -> client.unsubscribe();
        }
      } catch (Exception error) {
        error.printStackTrace();
        result = Map.of("error", error.toString());
      }
      out.println(JSON.toJson(result));
    }
    System.exit(0);
  }

  static Map<String, Object> seen(Object body, Object label, Object number) {
    Map<String, Object> seen = new HashMap<>(Map.of("label", label.toString(), "number", number));
    if (body instanceof byte[] bytes) seen.put("hex", HexFormat.of().formatHex(bytes));
    else seen.put("body", body);
    return seen;
  }

  static String topicOf(String destination) {
    return destination.startsWith("topic:") ? destination.substring(6) : null;
  }

  static class Jms implements Client {
    final Session session;
    MessageConsumer consumer;

    Jms(int port) throws Exception {
      String url = "amqp://127.0.0.1:" + port + "?jms.prefetchPolicy.all=1";
      Connection connection = new JmsConnectionFactory("guest", "guest", url).createConnection();
      connection.start();
      session = connection.createSession(Session.AUTO_ACKNOWLEDGE);
    }

    Destination find(String destination) throws Exception {
      String topic = topicOf(destination);
      return topic == null ? session.createQueue(destination) : session.createTopic(topic);
    }

    public void send(String destination, String kind, String label) throws Exception {
      Message message = make(kind);
      message.setStringProperty("label", label);
      message.setIntProperty("number", 7);
      try (MessageProducer producer = session.createProducer(find(destination))) {
        producer.send(message);
      }
    }

    Message make(String kind) throws Exception {
      switch (kind) {
        case "text":
          return session.createTextMessage(TEXT);
        case "bytes":
          BytesMessage bytes = session.createBytesMessage();
          bytes.writeBytes(BYTES);
          return bytes;
        case "map":
          MapMessage map = session.createMapMessage();
          map.setString("name", TEXT);
          map.setInt("count", 3);
          return map;
        case "sequence":
          StreamMessage stream = session.createStreamMessage();
          stream.writeString("a");
          stream.writeInt(1);
          stream.writeBoolean(true);
          return stream;
        case "object":
          return session.createObjectMessage("hi");
        default:
          return session.createMessage();
      }
    }

    public void subscribe(String destination) throws Exception {
      consumer = session.createConsumer(find(destination));
    }

    public Map<String, Object> receive() throws Exception {
      Message message = consumer.receive(WAIT_MS);
      Object body = message instanceof StreamMessage s ? items(s) : message.getBody(Object.class);
      Object number = message.getObjectProperty("number");
      Map<String, Object> seen = seen(body, message.getStringProperty("label"), number);
      seen.put("class", message.getClass().getSimpleName());
      List<Object> numbers = new ArrayList<>(List.of(number));
      if (body instanceof Map<?, ?> map) numbers.add(map.get("count"));
      seen.put("types", numbers.stream().map(each -> each.getClass().getSimpleName()).toList());
      return seen;
    }

    static List<Object> items(StreamMessage stream) throws Exception {
      List<Object> items = new ArrayList<>();
      try {
        while (true) items.add(stream.readObject());
      } catch (MessageEOFException end) {
        return items;
      }
    }

    public void unsubscribe() throws Exception {
      consumer.close();
    }
  }

  static class Rabbit implements Client {
    final com.rabbitmq.client.Connection connection;
    final Channel sending;
    Channel receiving;
    BlockingQueue<Delivery> deliveries;

    Rabbit(int port) throws Exception {
      ConnectionFactory factory = new ConnectionFactory();
      factory.setHost("127.0.0.1");
      factory.setPort(port);
      connection = factory.newConnection();
      sending = connection.createChannel();
      sending.confirmSelect();
    }

    public void send(String destination, String kind, String label) throws Exception {
      boolean isText = kind.equals("text");
      BasicProperties properties =
          new BasicProperties.Builder()
              .contentType(isText ? "text/plain" : null)
              .headers(Map.of("label", label, "number", 7))
              .build();
      publish(destination, properties, isText ? TEXT.getBytes(StandardCharsets.UTF_8) : BYTES);
    }

    void publish(String destination, BasicProperties properties, byte[] body) throws Exception {
      String topic = topicOf(destination);
      if (topic == null) sending.basicPublish("", destination, properties, body);
      else sending.basicPublish("amq.topic", topic, properties, body);
      sending.waitForConfirmsOrDie(WAIT_MS);
    }

    public void subscribe(String destination) throws Exception {
      receiving = connection.createChannel();
      receiving.basicQos(1);
      String topic = topicOf(destination);
      String queue = topic == null ? destination : receiving.queueDeclare().getQueue();
      if (topic != null) receiving.queueBind(queue, "amq.topic", topic);
      BlockingQueue<Delivery> own = deliveries = new LinkedBlockingQueue<>();
      receiving.basicConsume(queue, (tag, delivery) -> own.add(delivery), tag -> {});
    }

    Delivery next() throws Exception {
      Delivery delivery = deliveries.poll(WAIT_MS, TimeUnit.MILLISECONDS);
      receiving.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
      return delivery;
    }

    public Map<String, Object> receive() throws Exception {
      Delivery delivery = next();
      Map<String, Object> headers = delivery.getProperties().getHeaders();
      Map<String, Object> seen =
          seen(delivery.getBody(), headers.get("label"), headers.get("number"));
      seen.put("content_type", delivery.getProperties().getContentType());
      return seen;
    }

    void relay(String destination) throws Exception {
      Delivery delivery = next();
      publish(destination, delivery.getProperties(), delivery.getBody());
    }

    public void unsubscribe() throws Exception {
      receiving.close();
    }
  }

  static class Swift implements Client {
    final com.swiftmq.amqp.v100.client.Session session;
    Consumer consumer;

    Swift(int port) throws Exception {
      AMQPContext context = new AMQPContext(AMQPContext.CLIENT);
      var connection =
          new com.swiftmq.amqp.v100.client.Connection(context, "127.0.0.1", port, "guest", "guest");
      connection.connect();
      session = connection.createSession(100, 100);
    }

    public void send(String destination, String kind, String label) throws Exception {
      AMQPMessage message = new AMQPMessage();
      List<AMQPType> list = List.of(new AMQPString("a"), new AMQPInt(1), AMQPBoolean.TRUE);
      switch (kind) {
        case "text" -> message.setAmqpValue(new AmqpValue(new AMQPString(TEXT)));
        case "bytes" -> message.addData(new Data(BYTES));
        case "binary" -> message.setAmqpValue(new AmqpValue(new AMQPBinary(BYTES)));
        case "list" -> message.setAmqpValue(new AmqpValue(new AMQPList(list)));
        case "sequence" -> message.addAmqpSequence(new AmqpSequence(list));
        case "map" ->
            message.setAmqpValue(new AmqpValue(new AMQPMap(map("name", TEXT, "count", 3))));
        case "several data" -> {
          message.addData(new Data(Arrays.copyOfRange(BYTES, 0, 1)));
          message.addData(new Data(Arrays.copyOfRange(BYTES, 1, 4)));
        }
        default -> {
          message.addAmqpSequence(new AmqpSequence(list.subList(0, 1)));
          message.addAmqpSequence(new AmqpSequence(list.subList(1, 3)));
        }
      }
      message.setApplicationProperties(new ApplicationProperties(map("label", label, "number", 7)));
      Producer producer = session.createProducer(destination, QoS.AT_LEAST_ONCE);
      producer.send(message);
      producer.close();
    }

    static Map<AMQPType, AMQPType> map(String first, String text, String second, int number) {
      return Map.of(
          new AMQPString(first), new AMQPString(text), new AMQPString(second), new AMQPInt(number));
    }

    public void subscribe(String destination) throws Exception {
      consumer = session.createConsumer(destination, 1, QoS.AT_LEAST_ONCE, false, null);
    }

    public Map<String, Object> receive() throws Exception {
      AMQPMessage message = consumer.receive(WAIT_MS);
      message.accept();
      Map<?, ?> properties = (Map<?, ?>) plain(message.getApplicationProperties());
      return seen(body(message), properties.get("label"), properties.get("number"));
    }

    static Object body(AMQPMessage message) throws Exception {
      if (message.getData() != null) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        for (Data data : message.getData()) bytes.write(data.getValue());
        return bytes.toByteArray();
      }
      if (message.getAmqpSequence() != null) {
        List<Object> items = new ArrayList<>();
        for (AmqpSequence part : message.getAmqpSequence()) items.addAll((List<?>) plain(part));
        return items;
      }
      return message.getAmqpValue() == null ? null : plain(message.getAmqpValue().getValue());
    }

    static Object plain(AMQPType value) throws Exception {
      if (value instanceof AMQPMap map) {
        Map<Object, Object> entries = new HashMap<>();
        for (var each : map.getValue().entrySet()) {
          entries.put(plain(each.getKey()), plain(each.getValue()));
        }
        return entries;
      }
      if (value instanceof AMQPList list) {
        List<Object> items = new ArrayList<>();
        for (AMQPType item : list.getValue()) items.add(plain(item));
        return items;
      }
      if (value == null || value instanceof AMQPNull) return null;
      return value.getClass().getMethod("getValue").invoke(value);
    }

    public void unsubscribe() throws Exception {
      consumer.close();
    }
  }
}

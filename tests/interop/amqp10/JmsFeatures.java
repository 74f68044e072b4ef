import jakarta.jms.*;
import java.lang.reflect.InvocationTargetException;
import java.util.*;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Runs the named scenarios against the URL, and prints one line for each. */
public class JmsFeatures {
  static final long WAIT_MS = 30_000;
  static String url;
  static final List<Connection> connections = new ArrayList<>();

  public static void main(String[] arguments) throws Exception {
    url = arguments[0];
    for (String name : Arrays.copyOfRange(arguments, 1, arguments.length)) {
      String result = "ok";
      try {
        JmsFeatures.class.getDeclaredMethod(name).invoke(null);
      } catch (InvocationTargetException failure) {
        Throwable cause = failure.getCause();
        result = cause + " " + Arrays.toString(cause.getStackTrace());
      }
      for (Connection connection : connections) connection.close();
      connections.clear();
      System.out.println(name + " " + result.replace('\n', ' '));
    }
  }

  interface Action { void run() throws Exception; }

  static Connection connect(String clientId, String options) throws JMSException {
    Connection connection = new JmsConnectionFactory(url + "?jms.requestTimeout=30000" + options)
        .createConnection("guest", "guest");
    connections.add(connection);
    if (clientId != null) connection.setClientID(clientId);
    connection.start();
    return connection;
  }

  static Session session() throws JMSException { return connect(null, "").createSession(); }

  static void send(Session session, Destination to, String... texts) throws JMSException {
    try (MessageProducer producer = session.createProducer(to)) {
      for (String text : texts) {
        Message message = session.createTextMessage(text);
        message.setStringProperty("text", text);
        producer.send(message);
      }
    }
  }

  static Message next(MessageConsumer consumer, String text) throws JMSException {
    Message message = consumer.receive(WAIT_MS);
    same(text, message == null ? null : message.getBody(String.class));
    return message;
  }

  /** With nothing prefetched, the client drains the link, so this is the router's own word. */
  static void empty(MessageConsumer consumer) throws JMSException {
    same(null, consumer.receiveNoWait());
  }

  static void same(Object expected, Object found) {
    if (!Objects.deepEquals(expected, found)) throw new AssertionError(found + ", not " + expected);
  }

  static void refused(Class<?> kind, String words, Action action) {
    try {
      action.run();
    } catch (Exception error) {
      if (kind.isInstance(error) && error.getMessage().contains(words)) return;
      throw new AssertionError(error);
    }
    throw new AssertionError("not refused");
  }

  static void messageTypes() throws Exception {
    Session session = session();
    Destination queue = session.createQueue("types");
    MessageProducer producer = session.createProducer(queue);
    byte[] large = new byte[3_000_000];
    new Random(1).nextBytes(large);
    BytesMessage bytes = session.createBytesMessage();
    bytes.writeBytes(large);
    MapMessage map = session.createMapMessage();
    map.setShort("small", (short) 7);
    StreamMessage stream = session.createStreamMessage();
    stream.writeChar('é');
    Message bare = session.createMessage();
    bare.setJMSCorrelationID("c1");
    bare.setJMSType("kind");
    Message text = session.createTextMessage("grüße");
    Message object = session.createObjectMessage(new UUID(1, 2));
    for (Message message : List.of(text, bytes, map, stream, object, bare)) producer.send(message);
    MessageConsumer consumer = session.createConsumer(queue);
    Message first = next(consumer, "grüße");
    same(List.of(text.getJMSMessageID(), queue), List.of(first.getJMSMessageID(), first.getJMSDestination()));
    same(large, consumer.receive(WAIT_MS).getBody(byte[].class));
    same((short) 7, ((MapMessage) consumer.receive(WAIT_MS)).getObject("small"));
    same('é', ((StreamMessage) consumer.receive(WAIT_MS)).readObject());
    same(new UUID(1, 2), ((ObjectMessage) consumer.receive(WAIT_MS)).getObject());
    Message last = consumer.receive(WAIT_MS);
    same("c1 kind", last.getJMSCorrelationID() + " " + last.getJMSType());
    empty(consumer);
  }

  static void messageGroups() throws Exception {
    Session session = session();
    Destination queue = session.createQueue("grouped");
    Map<String, List<Integer>> handled = new HashMap<>();
    Set<String> busy = new HashSet<>(), failed = new HashSet<>(), faults = new HashSet<>();
    Set<Integer> workers = new HashSet<>();
    java.util.concurrent.CountDownLatch left = new java.util.concurrent.CountDownLatch(100);
    for (int number = 0; number < 3; number++) {
      int worker = number;
      session().createConsumer(queue).setMessageListener(message -> {
        try {
          String group = message.getStringProperty("JMSXGroupID");
          int place = message.getIntProperty("place");
          synchronized (busy) {
            if (place == 3 && failed.add(group)) throw new RuntimeException("once");
            if (!busy.add(group)) faults.add(group);
          }
          Thread.sleep(1);
          synchronized (busy) {
            busy.remove(group);
            workers.add(worker);
            handled.computeIfAbsent(group, key -> new ArrayList<>()).add(place);
          }
          left.countDown();
        } catch (JMSException | InterruptedException error) {
          throw new AssertionError(error);
        }
      });
    }
    MessageProducer producer = session.createProducer(queue);
    List<Integer> places = new ArrayList<>();
    for (int place = 0; place < 20; place++) {
      places.add(place);
      for (int group = 0; group < 5; group++) {
        Message message = session.createMessage();
        message.setStringProperty("JMSXGroupID", "g" + group);
        message.setIntProperty("place", place);
        producer.send(message);
      }
    }
    same(true, left.await(WAIT_MS, java.util.concurrent.TimeUnit.MILLISECONDS));
    same(List.of(Set.of(), 3), List.of(faults, workers.size()));
    same(Collections.nCopies(5, places), new ArrayList<>(handled.values()));
  }

  static void selectorsOnIds() throws Exception {
    for (String type : List.of("DEFAULT", "UUID", "UUID_STRING", "PREFIXED_UUID_STRING")) {
      Session session = connect(null, "&jms.messageIDPolicy.messageIDType=" + type).createSession();
      Destination queue = session.createQueue("ids-" + type);
      MessageProducer producer = session.createProducer(queue);
      List<String> correlations = List.of("plain", "ID:prefixed", "ID:AMQP_UUID:" + new UUID(1, 2),
          "ID:AMQP_ULONG:18446744073709551615", "ID:AMQP_BINARY:00FF", "ID:AMQP_STRING:ID:AMQP_ULONG:7");
      List<String> selectors = new ArrayList<>();
      for (String correlation : correlations) {
        Message message = session.createTextMessage(correlation);
        message.setJMSCorrelationID(correlation);
        producer.send(message);
        selectors.add("JMSMessageID = '" + message.getJMSMessageID() + "'");
        selectors.add("JMSCorrelationID = '" + correlation + "'");
      }
      for (int at = 0; at < selectors.size(); at++) {
        try (QueueBrowser browser = session.createBrowser((jakarta.jms.Queue) queue, selectors.get(at))) {
          List<String> found = new ArrayList<>();
          for (Enumeration<?> each = browser.getEnumeration(); each.hasMoreElements(); ) {
            found.add(((Message) each.nextElement()).getJMSCorrelationID());
          }
          same(List.of(correlations.get(at / 2)), found);
        }
      }
    }
  }

  static void selectors() throws Exception {
    Session session = session();
    Destination queue = session.createQueue("selected"), topic = session.createTopic("selected");
    MessageConsumer subscriber = session.createConsumer(topic, "text LIKE 'b%'");
    for (Destination to : List.of(queue, topic)) send(session, to, "a", "b");
    for (MessageConsumer consumer : List.of(subscriber, session.createConsumer(queue, "text = 'b'"))) {
      next(consumer, "b");
      empty(consumer);
    }
    next(session.createConsumer(queue), "a");
  }

  static void noLocal() throws Exception {
    Session session = session();
    Topic topic = session.createTopic("chat");
    MessageConsumer others = session.createConsumer(topic, null, true), all = session.createConsumer(topic);
    send(session, topic, "own");
    send(session(), topic, "foreign");
    next(others, "foreign");
    next(all, "own");
  }

  static void durableSubscription() throws Exception {
    Connection first = connect("reader", "");
    Session session = first.createSession();
    Topic topic = session.createTopic("news.*");
    session.createDurableSubscriber(topic, "daily", "text <> 'noise'", false).close();
    first.close();
    send(session(), session().createTopic("news.eu"), "noise", "kept");
    empty(connect("another", "").createSession().createDurableSubscriber(topic, "daily"));
    Session again = connect("reader", "").createSession();
    MessageConsumer consumer = again.createDurableSubscriber(topic, "daily", "text <> 'noise'", false);
    next(consumer, "kept");
    consumer.close();
    again.unsubscribe("daily");
    refused(InvalidDestinationException.class, "daily", () -> again.unsubscribe("daily"));
  }

  static void sharedSubscriptions() throws Exception {
    Session one = session(), two = session();
    Topic topic = one.createTopic("work");
    List<MessageConsumer> consumers = List.of(
        one.createSharedConsumer(topic, "pool"), two.createSharedConsumer(topic, "pool"),
        one.createSharedDurableConsumer(topic, "kept"), two.createSharedDurableConsumer(topic, "kept"));
    for (MessageConsumer consumer : consumers) empty(consumer);
    send(one, topic, "1", "2", "3", "4");
    for (int pair = 0; pair < 4; pair += 2) {
      List<String> texts = new ArrayList<>();
      for (MessageConsumer consumer : consumers.subList(pair, pair + 2))
        for (Message message; (message = consumer.receiveNoWait()) != null; ) texts.add(message.getBody(String.class));
      Collections.sort(texts);
      same(List.of("1", "2", "3", "4"), texts);
    }
    refused(JMSException.class, "has a consumer", () -> session().unsubscribe("kept"));
    for (MessageConsumer consumer : consumers) consumer.close();
    send(one, topic, "later");
    empty(two.createSharedConsumer(topic, "pool"));
    try (MessageConsumer consumer = two.createSharedDurableConsumer(topic, "kept")) {
      next(consumer, "later");
    }
    one.unsubscribe("kept");
  }

  static void browser() throws Exception {
    Session session = session();
    jakarta.jms.Queue queue = session.createQueue("browsed");
    send(session, queue, "a", "b", "c");
    List<String> seen = new ArrayList<>();
    Enumeration<?> messages = session.createBrowser(queue, "text <> 'b'").getEnumeration();
    while (messages.hasMoreElements()) seen.add(((TextMessage) messages.nextElement()).getText());
    same(List.of("a", "c"), seen);
    same(false, next(session.createConsumer(queue), "a").getJMSRedelivered());
  }

  static void temporaries() throws Exception {
    Session asker = session(), server = session();
    Destination requests = asker.createQueue("requests");
    MessageConsumer service = server.createConsumer(requests);
    TemporaryQueue queue = asker.createTemporaryQueue();
    for (Destination replyTo : List.of(queue, asker.createTemporaryTopic())) {
      MessageConsumer replies = asker.createConsumer(replyTo);
      Message request = asker.createTextMessage("ping");
      request.setJMSReplyTo(replyTo);
      asker.createProducer(requests).send(request);
      Destination asked = next(service, "ping").getJMSReplyTo();
      same(replyTo, asked);
      server.createProducer(null).send(asked, server.createTextMessage("pong"));
      next(replies, "pong");
      replies.close();
    }
    Destination gone = server.createQueue(queue.getQueueName());
    queue.delete();
    refused(InvalidDestinationException.class, "no queue", () -> send(server, gone, "late"));
  }

  static void transactions() throws Exception {
    Session session = connect(null, "").createSession(Session.SESSION_TRANSACTED), plain = session();
    Destination in = session.createQueue("in"), out = session.createQueue("out");
    send(plain, in, "1", "2");
    MessageConsumer consumer = session.createConsumer(in), watcher = plain.createConsumer(out);
    next(consumer, "1");
    send(session, out, "undone");
    session.rollback();
    same(2, next(consumer, "1").getIntProperty("JMSXDeliveryCount"));
    send(session, out, "done");
    empty(watcher);
    session.commit();
    next(watcher, "done");
    same(false, next(consumer, "2").getJMSRedelivered());
    session.close();
    MessageConsumer after = plain.createConsumer(in);
    same(true, next(after, "2").getJMSRedelivered());
    empty(after);
  }

  static void deliveryDelay() throws Exception {
    Session session = session();
    Destination queue = session.createQueue("delayed");
    MessageProducer producer = session.createProducer(queue);
    producer.setDeliveryDelay(3_600_000);
    producer.send(session.createTextMessage("in an hour"));
    producer.setDeliveryDelay(200);
    producer.send(session.createTextMessage("soon"));
    MessageConsumer consumer = session.createConsumer(queue);
    same(true, next(consumer, "soon").getJMSDeliveryTime() <= System.currentTimeMillis());
    empty(consumer);
  }

  static void onlyWhatWasSeenIsRedelivered() throws Exception {
    Destination queue = session().createQueue("prefetched");
    send(session(), queue, "1", "2", "3", "4");
    Session session = session();
    try (MessageConsumer consumer = session.createConsumer(queue)) {
      next(consumer, "1");
    }
    Session unacknowledged = connect(null, "").createSession(Session.CLIENT_ACKNOWLEDGE);
    same(false, next(unacknowledged.createConsumer(queue), "2").getJMSRedelivered());
    unacknowledged.close();
    Connection closed = connect(null, "");
    MessageConsumer third = closed.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
    Message again = next(third, "2");
    same(true, again.getJMSRedelivered());
    again.acknowledge();
    same(false, next(third, "3").getJMSRedelivered());
    closed.close();
    MessageConsumer last = session.createConsumer(queue);
    same(true, next(last, "3").getJMSRedelivered());
    same(false, next(last, "4").getJMSRedelivered());
  }

  static void priorityAndExpiry() throws Exception {
    Session session = connect(null, "&jms.prefetchPolicy.all=0").createSession();
    Destination queue = session.createQueue("ranked");
    MessageProducer producer = session.createProducer(queue);
    producer.send(session.createTextMessage("expired"), DeliveryMode.PERSISTENT, 9, 1);
    producer.send(session.createTextMessage("low"), DeliveryMode.PERSISTENT, 1, 0);
    producer.send(session.createTextMessage("high"), DeliveryMode.PERSISTENT, 8, 0);
    Thread.sleep(5);
    MessageConsumer consumer = session.createConsumer(queue);
    next(consumer, "high");
    next(consumer, "low");
  }

  static void clientIdIsUsedOnce() throws Exception {
    Connection first = connect("unique", "");
    refused(InvalidClientIDException.class, "in use", () -> connect("unique", ""));
    first.close();
    connect("unique", "");
  }

  static void logins() throws Exception {
    for (String mechanism : List.of("PLAIN", "SCRAM-SHA-256", "ANONYMOUS"))
      connect(null, "&amqp.saslMechanisms=" + mechanism).createSession();
    connect(null, "&amqp.saslLayer=false").createSession();
    refused(JMSSecurityException.class, "SCRAM", () -> new JmsConnectionFactory(url).createConnection("guest", "wrong").start());
    refused(JMSException.class, "missing", () -> connect(null, "&amqp.vhost=vhost:missing"));
  }
}

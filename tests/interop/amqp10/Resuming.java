import com.swiftmq.amqp.AMQPContext;
import com.swiftmq.amqp.v100.client.*;
import com.swiftmq.amqp.v100.generated.messaging.message_format.AmqpValue;
import com.swiftmq.amqp.v100.messaging.AMQPMessage;
import com.swiftmq.amqp.v100.types.AMQPString;
import java.util.Scanner;

/** Exactly-once links of SwiftMQ's client. It obeys one command a line, and answers each. */
public class Resuming {
  final DeliveryMemory sent = new DefaultDeliveryMemory();
  final DeliveryMemory received = new DefaultDeliveryMemory();
  Session session;
  Producer producer;
  Consumer consumer;
  AMQPMessage latest;

  public static void main(String[] arguments) throws Exception {
    Resuming client = new Resuming();
    for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
      System.out.println(client.obey(input.nextLine().split(" ")));
    }
    System.exit(0);
  }

  Object obey(String[] words) throws Exception {
    switch (words[0]) {
      case "connect" -> connect(Integer.parseInt(words[1]));
      case "produce" -> producer = session.createProducer("q", QoS.EXACTLY_ONCE, sent);
      case "consume" ->
          consumer = session.createConsumer("q", 10, QoS.EXACTLY_ONCE, false, null, received);
      case "send" -> {
        AMQPMessage message = new AMQPMessage();
        message.setAmqpValue(new AmqpValue(new AMQPString(words[1])));
        producer.send(message, true, 4, -1);
      }
      case "receive" -> {
        latest = consumer.receive(30_000);
        return ((AMQPString) latest.getAmqpValue().getValue()).getValue();
      }
      case "accept" -> latest.accept();
      case "unsettled" -> {
        return sent.getNumberUnsettled() + received.getNumberUnsettled();
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "done";
  }

  void connect(int port) throws Exception {
    AMQPContext context = new AMQPContext(AMQPContext.CLIENT);
    Connection connection = new Connection(context, "127.0.0.1", port, "guest", "guest");
    connection.setContainerId("resuming");
    connection.setExceptionListener(expected -> {});
    connection.connect();
    session = connection.createSession(100, 100);
  }
}

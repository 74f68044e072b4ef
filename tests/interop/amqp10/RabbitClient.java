import com.rabbitmq.client.amqp.*;
import com.rabbitmq.client.amqp.impl.AmqpEnvironmentBuilder;
import java.util.concurrent.*;

/** Makes a topology, uses it and takes it down, printing what it sees. */
public class RabbitClient {
  public static void main(String[] arguments) throws Exception {
    try (Environment environment = new AmqpEnvironmentBuilder().build();
        Connection connection = environment.connectionBuilder().uri(arguments[0]).build()) {
      Management management = connection.management();
      management.exchange("events").type(Management.ExchangeType.TOPIC).declare();
      management.exchange("sorted").type(Management.ExchangeType.HEADERS).declare();
      String dead = management.queue().exclusive(true).declare().name();
      Management.QueueInfo info = management.queue("eu orders").quorum().queue()
          .deadLetterExchange("").deadLetterRoutingKey(dead).declare();
      System.out.println(info.name() + " " + info.type() + " " + info.durable());
      management.binding().sourceExchange("events").destinationExchange("sorted").key("order.#").bind();
      management.binding().sourceExchange("sorted").destinationQueue("eu orders").argument("region", "eu").bind();

      Publisher publisher = connection.publisherBuilder().exchange("events").key("order.new").build();
      for (String region : new String[] {"eu", "us", "eu", "eu"}) publish(publisher, region);
      System.out.println(management.queueInfo("eu orders").messageCount());

      BlockingQueue<String> seen = new LinkedBlockingQueue<>();
      connection.consumerBuilder().queue(dead).messageHandler((context, message) -> {
        context.accept();
        seen.add(new String(message.body()) + " " + message.annotation("x-first-death-reason") + " " + dead.equals(message.annotation("x-routing-key")));
      }).build();
      Consumer discarder = connection.consumerBuilder().queue("eu orders").priority(1)
          .messageHandler((context, message) -> context.discard()).build();
      for (int count = 0; count < 3; count++) System.out.println(seen.poll(30, TimeUnit.SECONDS));
      discarder.pause();
      discarder.close();

      publish(publisher, "eu");
      System.out.println(management.queuePurge("eu orders").messageCount());
      management.unbind().sourceExchange("sorted").destinationQueue("eu orders").key("").argument("region", "eu").unbind();
      publish(publisher, "eu");
      management.exchangeDelete("events");
      management.queueDelete("eu orders");
      try {
        management.queueInfo("eu orders");
      } catch (AmqpException error) {
        System.out.println(error.getClass().getSimpleName());
      }

      management.queue("service").exclusive(true).declare();
      connection.rpcServerBuilder().requestQueue("service")
          .handler((context, request) -> context.message("pong".getBytes())).build();
      RpcClient client = connection.rpcClientBuilder().requestAddress().queue("service").rpcClient().build();
      System.out.println(new String(client.publish(client.message("ping".getBytes())).get(30, TimeUnit.SECONDS).body()));
    }
  }

  static void publish(Publisher publisher, String region) throws Exception {
    CompletableFuture<Publisher.Status> status = new CompletableFuture<>();
    Message message = publisher.message(region.getBytes()).property("region", region);
    publisher.publish(message, context -> status.complete(context.status()));
    System.out.println(status.get(30, TimeUnit.SECONDS));
  }
}

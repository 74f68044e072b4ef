import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.MessageProperties;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;

/** The scenarios of test_amqp091_clients.py, with the RabbitMQ Java client. */
public class RabbitClient {
    static final String REPLY_TO = "amq.rabbitmq.reply-to";
    static Connection connection;
    static Channel main;

    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        try (var opened = factory.newConnection()) {
            connection = opened;
            main = connection.createChannel();
            main.confirmSelect();

            main.queueDeclare("work", true, false, false, null);
            shareOut("competing", List.of("work", "work"), "", "work", "123456");

            main.exchangeDeclare("news", "fanout");
            var subscribers = List.of(main.queueDeclare().getQueue(), main.queueDeclare().getQueue());
            for (var queue : subscribers) {
                main.queueBind(queue, "news", "");
            }
            shareOut("subscribers", subscribers, "news", "", "abc");

            serve();
            ask();
            main.waitForConfirmsOrDie(30_000);
        }
    }

    static void shareOut(String label, List<String> queues, String exchange, String key, String bodies)
            throws Exception {
        var shares = new ArrayList<StringBuffer>();
        var arrivals = new CountDownLatch(6);
        for (var queue : queues) {
            var channel = connection.createChannel();
            var share = new StringBuffer();
            shares.add(share);
            channel.basicConsume(queue, (tag, message) -> {
                share.append(text(message));
                channel.basicAck(message.getEnvelope().getDeliveryTag(), false);
                arrivals.countDown();
            }, tag -> {});
        }
        for (var body : bodies.split("")) {
            main.basicPublish(exchange, key, MessageProperties.PERSISTENT_BASIC, body.getBytes(UTF_8));
        }
        arrivals.await();
        System.out.println(label + " " + String.join(" ", shares));
    }

    static void serve() throws Exception {
        var server = connection.createChannel();
        server.txSelect();
        server.basicConsume("requests", (tag, request) -> {
            var asked = request.getProperties();
            var reply = new BasicProperties.Builder()
                    .correlationId(asked.getCorrelationId())
                    .headers(asked.getHeaders())
                    .build();
            server.basicPublish("", asked.getReplyTo(), reply, text(request).toUpperCase().getBytes(UTF_8));
            server.basicPublish("amq.topic", "served.request", null, request.getBody());
            server.basicAck(request.getEnvelope().getDeliveryTag(), false);
            server.txCommit();
        }, tag -> {});
    }

    static void ask() throws Exception {
        var replies = new LinkedBlockingQueue<Delivery>();
        main.basicConsume(REPLY_TO, true, (tag, reply) -> replies.add(reply), tag -> {});
        var request = new BasicProperties.Builder().replyTo(REPLY_TO).correlationId("7").build();
        for (var queue : List.of("requests", "native-requests")) {
            main.basicPublish("", queue, request, "ping".getBytes(UTF_8));
            var reply = replies.take();
            System.out.println("reply " + reply.getProperties().getCorrelationId() + " " + text(reply));
        }
    }

    static String text(Delivery message) {
        return new String(message.getBody(), UTF_8);
    }
}

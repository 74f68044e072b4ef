import com.rabbitmq.stream.*;
import com.rabbitmq.stream.compression.Compression;
import java.util.*;
import java.util.concurrent.*;

public class StreamClient {
  static Environment environment;

  public static void main(String[] arguments) throws Exception {
    environment = Environment.builder().port(Integer.parseInt(arguments[0])).build();
    environment.streamCreator().stream("events").maxLengthBytes(ByteCapacity.GB(1)).create();
    Producer named = producer().name("writer").build();
    send(named, 1, "a", "b");
    send(named, 2, "b", "c");
    send(producer().subEntrySize(2).compression(Compression.GZIP).build(), 0, "d", "e");
    System.out.println("first: " + read(consumer(OffsetSpecification.first()), 5));
    System.out.println("sequence: " + named.getLastPublishingId());
    System.out.println("from 4: " + read(consumer(OffsetSpecification.offset(4)), 1));

    Consumer tracking =
        consumer(OffsetSpecification.next()).name("reader").manualTrackingStrategy().builder()
            .messageHandler((context, message) -> {}).build();
    tracking.store(2);
    System.out.println("stored: " + tracking.storedOffset());

    Producer coloured = producer().filterValue(StreamClient::text).build();
    send(coloured, 0, "red");
    send(coloured, 0, "blue");
    ConsumerBuilder blue =
        consumer(OffsetSpecification.first()).filter().values("blue").postFilter(any -> true)
            .builder();
    System.out.println("filtered: " + read(blue, 1));

    environment.streamCreator().name("orders").superStream().bindingKeys("eu", "us").creator()
        .create();
    Producer routing =
        environment.producerBuilder().superStream("orders").routing(StreamClient::text).key()
            .producerBuilder().build();
    send(routing, 0, "eu", "us");
    BlockingQueue<String> got = new LinkedBlockingQueue<>();
    environment.consumerBuilder().superStream("orders").name("app").singleActiveConsumer()
        .offset(OffsetSpecification.first())
        .messageHandler((context, message) -> got.add(context.stream() + "=" + text(message)))
        .build();
    System.out.println("partitions: " + String.join(" ", new TreeSet<>(take(got, 2))));
    environment.deleteSuperStream("orders");
    environment.deleteStream("events");
    environment.close();
  }

  static ProducerBuilder producer() {
    return environment.producerBuilder().stream("events");
  }

  static ConsumerBuilder consumer(OffsetSpecification start) {
    return environment.consumerBuilder().stream("events").offset(start);
  }

  static String text(Message message) {
    return new String(message.getBodyAsBinary());
  }

  /** A first id of 0 leaves the ids to the client. */
  static void send(Producer producer, long id, String... bodies) throws Exception {
    BlockingQueue<String> confirmed = new LinkedBlockingQueue<>();
    for (String body : bodies) {
      MessageBuilder message = producer.messageBuilder().addData(body.getBytes());
      if (id > 0) message.publishingId(id++);
      producer.send(message.build(), status -> confirmed.add("" + status.isConfirmed()));
    }
    if (take(confirmed, bodies.length).contains("false")) throw new Exception("refused");
  }

  static String read(ConsumerBuilder builder, int count) throws Exception {
    BlockingQueue<String> got = new LinkedBlockingQueue<>();
    builder.messageHandler((context, message) -> got.add(context.offset() + "=" + text(message)));
    try (Consumer consumer = builder.build()) {
      return String.join(" ", take(got, count));
    }
  }

  static List<String> take(BlockingQueue<String> queue, int count) throws Exception {
    List<String> taken = new ArrayList<>();
    while (taken.size() < count) taken.add(Objects.requireNonNull(queue.poll(30, TimeUnit.SECONDS)));
    return taken;
  }
}

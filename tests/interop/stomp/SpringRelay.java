import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.springframework.messaging.Message;
import org.springframework.messaging.converter.StringMessageConverter;
import org.springframework.messaging.simp.SimpMessagingTemplate;
import org.springframework.messaging.simp.broker.BrokerAvailabilityEvent;
import org.springframework.messaging.simp.stomp.StompBrokerRelayMessageHandler;
import org.springframework.messaging.simp.stomp.StompCommand;
import org.springframework.messaging.simp.stomp.StompHeaderAccessor;
import org.springframework.messaging.support.ExecutorSubscribableChannel;
import org.springframework.messaging.support.MessageBuilder;

/** Runs Spring's broker relay with its defaults, and plays one browser's session through it. */
public class SpringRelay {
    static final ExecutorSubscribableChannel inbound = new ExecutorSubscribableChannel();
    static final BlockingQueue<Message<?>> toBrowser = new LinkedBlockingQueue<>();

    public static void main(String[] arguments) throws Exception {
        var outbound = new ExecutorSubscribableChannel();
        var application = new ExecutorSubscribableChannel();
        var availability = new LinkedBlockingQueue<Boolean>();
        outbound.subscribe(toBrowser::add);
        var prefixes = List.of("/topic", "/queue", "/exchange");
        var relay = new StompBrokerRelayMessageHandler(inbound, outbound, application, prefixes);
        relay.setRelayHost("127.0.0.1");
        relay.setRelayPort(Integer.parseInt(arguments[0]));
        relay.setApplicationEventPublisher(
                event -> availability.add(((BrokerAvailabilityEvent) event).isBrokerAvailable()));
        relay.start();
        System.out.println("available " + availability.poll(60, TimeUnit.SECONDS));

        fromBrowser(StompCommand.CONNECT, "accept-version", "1.2,1.1", "heart-beat", "10000,10000");
        show("version");
        fromBrowser(StompCommand.SUBSCRIBE, "id", "0", "destination", "/topic/a.*", "receipt", "r");
        show("receipt-id");
        var template = new SimpMessagingTemplate(application);
        template.setMessageConverter(new StringMessageConverter());
        template.convertAndSend("/topic/a.b", "from the application");
        show("destination");
        fromBrowser(StompCommand.SUBSCRIBE, "id", "1", "destination", "/queue/in", "ack", "client");
        fromBrowser(StompCommand.ACK, "id", show("subscription").getAck());
        template.convertAndSend("/queue/out", "to the native client");
        fromBrowser(StompCommand.DISCONNECT, "receipt", "bye");
        show("receipt-id");
        relay.stop();
        System.exit(0);
    }

    static void fromBrowser(StompCommand command, String... namesAndValues) {
        var headers = StompHeaderAccessor.create(command);
        headers.setSessionId("browser");
        for (int at = 0; at < namesAndValues.length; at += 2) {
            headers.setNativeHeader(namesAndValues[at], namesAndValues[at + 1]);
        }
        if (command == StompCommand.SUBSCRIBE) {
            headers.setDestination(headers.getFirstNativeHeader("destination"));
            headers.setSubscriptionId(headers.getFirstNativeHeader("id"));
        }
        headers.setLeaveMutable(true);
        inbound.send(MessageBuilder.createMessage(new byte[0], headers.getMessageHeaders()));
    }

    static StompHeaderAccessor show(String header) throws InterruptedException {
        var message = toBrowser.poll(60, TimeUnit.SECONDS);
        var headers = StompHeaderAccessor.wrap(message);
        var body = new String((byte[]) message.getPayload(), StandardCharsets.UTF_8);
        var line = headers.getCommand() + " " + headers.getFirstNativeHeader(header) + " " + body;
        System.out.println(line.strip());
        return headers;
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Drives RocketMQ's gRPC SDK for Java with the commands that ../../README.md lists. Argument: ADDRESS. */
public final class GrpcDriver {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    private final Map<String, String> checkAnswers = new ConcurrentHashMap<>();
    private final Set<String> failOnce = ConcurrentHashMap.newKeySet(), failAlways = ConcurrentHashMap.newKeySet();
    private final Set<String> hangOn = ConcurrentHashMap.newKeySet();
    private final Deque<Transaction> open = new ArrayDeque<>();
    private final List<MessageView> leases = new ArrayList<>();
    private ClientConfiguration configuration;
    private Transaction ended;
    private Producer producer;
    private PushConsumer consumer;
    private SimpleConsumer reader;

    private GrpcDriver(String address) {
        configuration = ClientConfiguration.newBuilder().setEndpoints(address).build();
    }

    public static void main(String[] args) {
        GrpcDriver driver = new GrpcDriver(args[0]);
        while (true) Line.read().answer(driver::run);
    }

    private Line run(Line command) throws Exception {
        switch (command.name()) {
            case "log-in" -> configuration = ClientConfiguration.newBuilder()
                .setEndpoints(configuration.getEndpoints())
                .setCredentialProvider(new StaticSessionCredentialsProvider(command.get("user"), command.get("secret")))
                .build();
            case "start-producer" -> startProducer(command.get("topic"));
            case "send" -> { return acknowledged(producer.send(message(command))); }
            case "send-async" -> { return acknowledged(producer.sendAsync(message(command)).get()); }
            case "begin" -> {
                Transaction transaction = producer.beginTransaction();
                SendReceipt receipt = producer.send(message(command), transaction);
                open.push(transaction);
                return acknowledged(receipt);
            }
            case "end" -> {
                end(open.element(), command.get("answer"));
                ended = open.pop();
            }
            case "end-again" -> end(ended, command.get("answer"));
            case "on-check" -> checkAnswers.put(command.get("key"), command.get("answer"));
            case "start-consumer" -> consumer = SDK.newPushConsumerBuilder()
                .setClientConfiguration(configuration)
                .setConsumerGroup(command.get("group"))
                .setSubscriptionExpressions(subscription(command))
                .setMessageListener(this::consume)
                .build();
            case "stop-consumer" -> consumer.close();
            case "fail-once" -> failOnce.add(command.get("key"));
            case "fail-always" -> failAlways.add(command.get("key"));
            case "hang-on" -> hangOn.add(command.get("key"));
            case "open-reader" -> reader = SDK.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration)
                .setConsumerGroup(command.get("group"))
                .setSubscriptionExpressions(subscription(command))
                .setAwaitDuration(seconds(command))
                .build();
            case "receive" -> {
                for (MessageView message : reader.receive(command.number("count"), seconds(command))) {
                    describe("delivery", message).with("lease", leases.size()).emit();
                    leases.add(message);
                }
            }
            case "ack" -> reader.ack(leases.get(command.number("lease")));
            case "hide" -> reader.changeInvisibleDuration(leases.get(command.number("lease")), seconds(command));
            case "close-reader" -> reader.close();
            default -> throw new IllegalArgumentException("unknown command " + command.name());
        }
        return new Line("done");
    }

    private void startProducer(String topic) throws ClientException {
        ProducerBuilder builder = SDK.newProducerBuilder().setClientConfiguration(configuration);
        if (topic != null) builder.setTopics(topic);
        producer = builder.setTransactionChecker(this::check).build();
    }

    private TransactionResolution check(MessageView message) {
        Line event = describe("check", message);
        event.emit();
        return switch (checkAnswers.getOrDefault(event.get("key"), "unknown")) {
            case "commit" -> TransactionResolution.COMMIT;
            case "rollback" -> TransactionResolution.ROLLBACK;
            default -> TransactionResolution.UNKNOWN;
        };
    }

    private ConsumeResult consume(MessageView message) {
        Line event = describe("delivery", message);
        event.emit();
        while (hangOn.contains(event.get("key"))) LockSupport.park();
        boolean fails = failOnce.remove(event.get("key")) || failAlways.contains(event.get("key"));
        return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }

    private static void end(Transaction transaction, String answer) throws ClientException {
        if (answer.equals("commit")) transaction.commit();
        if (answer.equals("rollback")) transaction.rollback();
    }

    private static Message message(Line line) {
        MessageBuilder builder = SDK.newMessageBuilder()
            .setTopic(line.get("topic"))
            .setKeys(line.get("key").split(" "))
            .setTag(line.get("tag"))
            .setBody(line.get("body").getBytes(UTF_8));
        line.properties().forEach(builder::addProperty);
        if (line.get("message_group") != null) builder.setMessageGroup(line.get("message_group"));
        if (line.get("deliver_at") != null) builder.setDeliveryTimestamp(line.longNumber("deliver_at") * 1000);
        return builder.build();
    }

    private static Line describe(String event, MessageView message) {
        Line line = new Line(event)
            .with("id", message.getMessageId())
            .with("topic", message.getTopic())
            .with("key", String.join(" ", message.getKeys().stream().sorted().toList()))
            .with("tag", message.getTag().orElse(null))
            .with("body", UTF_8.decode(message.getBody()))
            .with("message_group", message.getMessageGroup().orElse(null))
            .with("deliver_at", message.getDeliveryTimestamp().map(millis -> millis / 1000).orElse(null))
            .with("retries", message.getDeliveryAttempt() - 1);
        message.getProperties().forEach((name, value) -> line.with(Line.PROPERTY + name, value));
        return line;
    }

    private static Map<String, FilterExpression> subscription(Line command) {
        FilterExpression filter = command.get("sql") == null
            ? new FilterExpression(command.get("tags"))
            : new FilterExpression(command.get("sql"), FilterExpressionType.SQL92);
        return Map.of(command.get("topic"), filter);
    }

    private static Duration seconds(Line command) {
        return Duration.ofSeconds(command.number("seconds"));
    }

    private static Line acknowledged(SendReceipt receipt) {
        return new Line("done").with("id", receipt.getMessageId());
    }
}

import java.text.SimpleDateFormat;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** Carries out a scenario's commands, which ../README.md lists. Subclasses make the calls to their library. */
abstract class Driver {
    /** Generous, since a busy machine must not fail a scenario. */
    static final int SEND_TIMEOUT_MS = 30_000;
    static final int RAISED_LIMIT_BYTES = 8 << 20;

    final String address;
    /** Of the producers and consumers that start from now on, or null. */
    Line login;
    private final Map<String, String> checkAnswers = new ConcurrentHashMap<>();
    private final List<String> keysToFail = new CopyOnWriteArrayList<>();
    private final List<Line> batch = new ArrayList<>();

    Driver(String address) {
        this.address = address;
    }

    abstract void startProducer(String group, boolean raiseLimits) throws Exception;

    abstract SendResult send(Line message) throws Exception;

    abstract void sendOneWay(Line message) throws Exception;

    abstract void sendAsync(Line message, SendCallback callback) throws Exception;

    abstract SendResult sendBatch(List<Line> messages) throws Exception;

    abstract SendResult sendInTransaction(Line message) throws Exception;

    abstract DefaultMQProducer producer();

    abstract void startConsumer(Line settings) throws Exception;

    abstract void stopConsumer();

    /** Runs commands until one ends the innermost local transaction, and returns its answer. */
    final String serve() {
        while (true) {
            Line command = Line.read();
            if (command.name().equals("end")) return command.get("answer");
            command.answer(this::run);
        }
    }

    Line run(Line command) throws Exception {
        switch (command.name()) {
            case "log-in" -> login = command;
            case "start-producer" -> startProducer(command.get("group"), command.get("limits").equals("raised"));
            case "send" -> { return acknowledged(send(command)); }
            case "send-one-way" -> sendOneWay(command);
            case "send-async" -> { return acknowledged(sendAndAwaitCallback(command)); }
            case "add-to-batch" -> batch.add(command);
            case "send-batch" -> {
                List<Line> messages = List.copyOf(batch);
                batch.clear();
                return acknowledged(sendBatch(messages));
            }
            case "begin" -> { return acknowledged(sendInTransaction(command)); }
            case "on-check" -> checkAnswers.put(command.get("key"), command.get("answer"));
            case "start-consumer" -> startConsumer(command);
            case "stop-consumer" -> stopConsumer();
            case "fail-once" -> keysToFail.add(command.get("key"));
            case "look-up" -> lookUp(command).forEach(message -> describe("delivery", message).emit());
            default -> throw new IllegalArgumentException("unknown command " + command.name());
        }
        return new Line("done");
    }

    /** A local transaction lasts until the scenario ends it, and other commands run inside it meanwhile. */
    final String localTransaction(Object messageId) {
        new Line("done").with("id", messageId).emit();
        return serve();
    }

    final String check(Line event) {
        event.emit();
        return checkAnswers.getOrDefault(event.get("key"), "unknown");
    }

    /** Reports a delivery, and returns whether the listener should succeed. */
    final boolean consume(MessageExt message) {
        describe("delivery", message).emit();
        return !keysToFail.remove(message.getKeys());
    }

    /** The settings that Spring's annotation cannot take at run time either. */
    static void configure(DefaultMQPushConsumer consumer, Line settings) {
        if (settings.get("max_retries") != null) consumer.setMaxReconsumeTimes(settings.number("max_retries"));
        if (settings.get("from_time") != null) {
            Date start = new Date(1000 * settings.longNumber("from_time"));
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
            consumer.setConsumeTimestamp(new SimpleDateFormat("yyyyMMddHHmmss").format(start));
        }
    }

    @SuppressWarnings("deprecation")
    private List<MessageExt> lookUp(Line query) throws Exception {
        String topic = query.get("topic");
        if (query.get("id") != null) return List.of(producer().viewMessage(topic, query.get("id")));
        return producer().queryMessage(topic, query.get("key"), 32, 0, Long.MAX_VALUE).getMessageList();
    }

    static Line describe(String event, MessageExt message) {
        Line line = new Line(event)
            .with("id", message.getMsgId())
            .with("topic", message.getTopic())
            .with("key", message.getKeys())
            .with("tag", message.getTags())
            .with("flag", message.getFlag())
            .with("body", message.getBody())
            .with("queue", message.getQueueId())
            .with("offset", message.getQueueOffset())
            .with("size", message.getStoreSize())
            .with("retries", message.getReconsumeTimes());
        message.getProperties().forEach((name, value) -> line.with(Line.PROPERTY + name, value));
        return line;
    }

    private SendResult sendAndAwaitCallback(Line message) throws Exception {
        CompletableFuture<SendResult> outcome = new CompletableFuture<>();
        sendAsync(message, new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                outcome.completeExceptionally(failure);
            }
        });
        return outcome.get();
    }

    private static Line acknowledged(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) throw new IllegalStateException(result.toString());
        return new Line("done")
            .with("id", result.getMsgId())
            .with("offset_id", result.getOffsetMsgId())
            .with("queue", result.getMessageQueue().getQueueId())
            .with("offset", result.getQueueOffset());
    }
}

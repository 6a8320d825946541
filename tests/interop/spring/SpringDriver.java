import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.Banner;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Drives the Spring starter. Producer and consumer are an application each, so that they start apart. Argument: ADDRESS. */
public final class SpringDriver extends Driver {
    private RocketMQTemplate template;
    private ConfigurableApplicationContext consumer;
    private Line consumerSettings;

    @EnableAutoConfiguration
    static class Application {}

    @RocketMQTransactionListener
    record Transactions(Driver driver) implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return toState(driver.localTransaction(header(message, RocketMQHeaders.TRANSACTION_ID)));
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            Line event = new Line("check")
                .with("id", header(message, RocketMQHeaders.TRANSACTION_ID))
                .with("topic", header(message, RocketMQHeaders.TOPIC))
                .with("key", header(message, RocketMQHeaders.KEYS))
                .with("tag", header(message, RocketMQHeaders.TAGS))
                .with("flag", header(message, RocketMQHeaders.FLAG))
                .with("body", message.getPayload());
            message.getHeaders().forEach((name, value) -> event.with(Line.PROPERTY + name, value));
            return toState(driver.check(event));
        }

        private static Object header(Message<?> message, String name) {
            return message.getHeaders().get(RocketMQHeaders.PREFIX + name);
        }

        private static RocketMQLocalTransactionState toState(String answer) {
            return RocketMQLocalTransactionState.valueOf(answer.toUpperCase(Locale.ROOT));
        }
    }

    static class Listener implements RocketMQListener<MessageExt>, RocketMQPushConsumerLifecycleListener {
        @Autowired private SpringDriver driver;

        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            configure(consumer, driver.consumerSettings);
        }

        @Override
        public void onMessage(MessageExt message) {
            if (!driver.consume(message)) throw new IllegalStateException("told to fail");
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", selectorExpression = "${tags}")
    static class Plain extends Listener {}

    @RocketMQMessageListener(
        topic = "${topic}", consumerGroup = "${group}", selectorType = SelectorType.SQL92, selectorExpression = "${sql}")
    static class Selective extends Listener {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", consumeMode = ConsumeMode.ORDERLY)
    static class Orderly extends Listener {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", messageModel = MessageModel.BROADCASTING)
    static class Broadcast extends Listener {}

    private SpringDriver(String address) {
        super(address);
    }

    public static void main(String[] args) {
        new SpringDriver(args[0]).serve();
    }

    @Override
    void startProducer(String group, boolean raiseLimits) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("rocketmq.producer.group", group);
        settings.put("rocketmq.producer.send-message-timeout", SEND_TIMEOUT_MS);
        if (raiseLimits) {
            settings.put("rocketmq.producer.max-message-size", RAISED_LIMIT_BYTES);
            settings.put("rocketmq.producer.compress-message-body-threshold", RAISED_LIMIT_BYTES);
        }
        template = startApplication(Transactions.class, settings).getBean(RocketMQTemplate.class);
    }

    @Override
    SendResult send(Line line) {
        String to = destination(line);
        Message<byte[]> message = toMessage(line);
        for (Map.Entry<String, String> property : line.properties().entrySet()) {
            String value = property.getValue();
            switch (property.getKey()) {
                case "DELAY" -> { return template.syncSend(to, message, SEND_TIMEOUT_MS, Integer.parseInt(value)); }
                case "TIMER_DELAY_SEC" -> { return template.syncSendDelayTimeSeconds(to, message, Long.parseLong(value)); }
                case "TIMER_DELAY_MS" -> { return template.syncSendDelayTimeMills(to, message, Long.parseLong(value)); }
                case "TIMER_DELIVER_MS" -> { return template.syncSendDeliverTimeMills(to, message, Long.parseLong(value)); }
                default -> {}
            }
        }
        return template.syncSend(to, message);
    }

    @Override
    void sendOneWay(Line message) {
        template.sendOneWay(destination(message), toMessage(message));
    }

    @Override
    void sendAsync(Line message, SendCallback callback) {
        template.asyncSend(destination(message), toMessage(message), callback);
    }

    @Override
    SendResult sendBatch(List<Line> messages) {
        return template.syncSend(destination(messages.getFirst()), messages.stream().map(SpringDriver::toMessage).toList());
    }

    @Override
    SendResult sendInTransaction(Line message) {
        return template.sendMessageInTransaction(destination(message), toMessage(message), null);
    }

    @Override
    DefaultMQProducer producer() {
        return template.getProducer();
    }

    @Override
    void startConsumer(Line settings) {
        Class<?> listener = switch (String.valueOf(settings.get("mode"))) {
            case "orderly" -> Orderly.class;
            case "broadcast" -> Broadcast.class;
            default -> settings.get("sql") == null ? Plain.class : Selective.class;
        };
        consumerSettings = settings;
        consumer = startApplication(listener, Map.copyOf(settings.fields()));
    }

    @Override
    void stopConsumer() {
        consumer.close();
    }

    private ConfigurableApplicationContext startApplication(Class<?> bean, Map<String, Object> settings) {
        return new SpringApplicationBuilder(Application.class, bean)
            .bannerMode(Banner.Mode.OFF)
            .properties(settings)
            .properties(keys("rocketmq.producer"))
            .properties(keys("rocketmq.consumer"))
            .properties("rocketmq.name-server=" + address)
            .initializers(context -> context.getBeanFactory().registerSingleton("driver", this))
            .run();
    }

    private Map<String, Object> keys(String prefix) {
        return login == null ? Map.of() : Map.of(prefix + ".access-key", login.get("user"), prefix + ".secret-key", login.get("secret"));
    }

    private static String destination(Line message) {
        return message.get("topic") + ":" + message.get("tag");
    }

    private static Message<byte[]> toMessage(Line line) {
        return MessageBuilder.withPayload(line.get("body").getBytes(UTF_8))
            .setHeader(RocketMQHeaders.KEYS, line.get("key"))
            .setHeader(RocketMQHeaders.FLAG, line.get("flag"))
            .copyHeaders(line.properties())
            .build();
    }
}

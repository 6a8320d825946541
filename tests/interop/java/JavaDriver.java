import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** Drives the Java client, 4.9 or 5. Argument: ADDRESS. */
public final class JavaDriver extends Driver implements TransactionListener {
    private TransactionMQProducer producer;
    private DefaultMQPushConsumer consumer;
    private DefaultLitePullConsumer reader;
    private Set<MessageQueue> assigned;
    private LedgerLoad load;

    private JavaDriver(String address) {
        super(address);
    }

    public static void main(String[] args) {
        new JavaDriver(args[0]).serve();
    }

    @Override
    Line run(Line command) throws Exception {
        switch (command.name()) {
            case "open-reader" -> openReader(command);
            case "poll" -> reader.poll(100).forEach(message -> describe("delivery", message).emit());
            case "commit" -> reader.commit(assigned, true);
            case "close-reader" -> reader.shutdown();
            case "start-load" -> load = LedgerLoad.start(address, command);
            case "load-counts" -> { return load.counts(); }
            case "stop-load" -> { return load.stop(); }
            default -> { return super.run(command); }
        }
        return new Line("done");
    }

    @Override
    void startProducer(String group, boolean raiseLimits) throws Exception {
        producer = new TransactionMQProducer(group, signer());
        aim(producer);
        producer.setSendMsgTimeout(SEND_TIMEOUT_MS);
        producer.setTransactionListener(this);
        if (raiseLimits) {
            producer.setMaxMessageSize(RAISED_LIMIT_BYTES);
            producer.setCompressMsgBodyOverHowmuch(RAISED_LIMIT_BYTES);
        }
        producer.start();
    }

    @Override
    SendResult send(Line message) throws Exception {
        return producer.send(toMessage(message));
    }

    @Override
    void sendOneWay(Line message) throws Exception {
        producer.sendOneway(toMessage(message));
    }

    @Override
    void sendAsync(Line message, SendCallback callback) throws Exception {
        producer.send(toMessage(message), callback);
    }

    @Override
    SendResult sendBatch(List<Line> messages) throws Exception {
        return producer.send(messages.stream().map(JavaDriver::toMessage).toList());
    }

    @Override
    SendResult sendInTransaction(Line message) throws Exception {
        return producer.sendMessageInTransaction(toMessage(message), null);
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return toState(localTransaction(message.getTransactionId()));
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return toState(check(describe("check", message)));
    }

    @Override
    DefaultMQProducer producer() {
        return producer;
    }

    @Override
    void startConsumer(Line settings) throws Exception {
        consumer = new DefaultMQPushConsumer(settings.get("group"), signer(), new AllocateMessageQueueAveragely());
        aim(consumer);
        configure(consumer, settings);
        if ("broadcast".equals(settings.get("mode"))) broadcast();
        String sql = settings.get("sql");
        consumer.subscribe(
            settings.get("topic"), sql == null ? MessageSelector.byTag(settings.get("tags")) : MessageSelector.bySql(sql));
        if ("orderly".equals(settings.get("mode"))) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, _) -> consume(messages.getFirst())
                ? ConsumeOrderlyStatus.SUCCESS
                : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, _) -> consume(messages.getFirst())
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        consumer.start();
    }

    /** The type of its argument is in another package in each release. */
    private void broadcast() throws ReflectiveOperationException {
        Class<?> model = consumer.getMessageModel().getClass();
        DefaultMQPushConsumer.class.getMethod("setMessageModel", model).invoke(consumer, model.getField("BROADCASTING").get(null));
    }

    @Override
    void stopConsumer() {
        consumer.shutdown();
    }

    private void openReader(Line command) throws Exception {
        reader = new DefaultLitePullConsumer(command.get("group"), signer());
        aim(reader);
        reader.setAutoCommit(false);
        reader.start();
        Collection<MessageQueue> queues = reader.fetchMessageQueues(command.get("topic"));
        assigned = Set.copyOf(queues);
        reader.assign(queues);
        if (command.get("seek") != null) {
            for (MessageQueue queue : queues) reader.seek(queue, command.number("seek"));
        }
    }

    /** A cold JVM on a busy machine needs more than the default of 3 s for its first look-up of a route. */
    private void aim(ClientConfig client) {
        client.setNamesrvAddr(address);
        client.setMqClientApiTimeout(SEND_TIMEOUT_MS);
    }

    private RPCHook signer() {
        return login == null ? null : new AclClientRPCHook(new SessionCredentials(login.get("user"), login.get("secret")));
    }

    private static Message toMessage(Line line) {
        byte[] body = line.get("body").getBytes(UTF_8);
        Message message = new Message(line.get("topic"), line.get("tag"), line.get("key"), body);
        message.setFlag(line.number("flag"));
        // As the setters of delays do, which 4.9 has only for levels.
        line.properties().forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
        return message;
    }

    private static LocalTransactionState toState(String answer) {
        return switch (answer) {
            case "commit" -> LocalTransactionState.COMMIT_MESSAGE;
            case "rollback" -> LocalTransactionState.ROLLBACK_MESSAGE;
            default -> LocalTransactionState.UNKNOW;
        };
    }
}

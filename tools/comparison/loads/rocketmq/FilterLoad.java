import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * SENDERS threads pull through a backlog again and again, each through one queue, with a filter that passes 1 message in 1,000.
 * What counts is the messages that they get past. The latency is that of 100 sends a second to another topic meanwhile.
 */
@SuppressWarnings("deprecation") // No other consumer tells how far a pull has scanned.
final class FilterLoad {
    private static final int BACKLOG_BYTES = 256 << 20, BATCH_BYTES = 256 << 10, ONE_IN = 1000, PULL = 32;

    public static final class ByTag {
        public static void main(String[] args) throws Exception { new FilterLoad(args, MessageSelector.byTag("rare")).run(); }
    }

    public static final class BySql {
        public static void main(String[] args) throws Exception {
            new FilterLoad(args, MessageSelector.bySql("region = 'north' AND price > 998")).run();
        }
    }

    private final Load load;
    private final MessageSelector filter;
    private final DefaultMQProducer producer;
    private final DefaultMQPullConsumer consumer;
    private final byte[] body;

    private FilterLoad(String[] args, MessageSelector filter) {
        load = new Load(args);
        this.filter = filter;
        producer = new DefaultMQProducer(load.topic + "-senders");
        consumer = new DefaultMQPullConsumer(load.topic + "-readers");
        body = load.body(0, 0);
    }

    private void run() throws Exception {
        producer.setNamesrvAddr(load.address("rocketmq"));
        producer.setSendMsgTimeout(20_000);
        producer.start();
        RocketLoad.createTopic(producer, load.topic);
        RocketLoad.createTopic(producer, load.topic + "-beside");
        List<MessageQueue> queues = producer.fetchPublishMessageQueues(load.topic);
        int perQueue = BACKLOG_BYTES / Math.max(body.length, 256) / queues.size();
        for (MessageQueue queue : queues) fill(queue, perQueue);
        consumer.setNamesrvAddr(load.address("rocketmq"));
        consumer.start();
        // A stock broker indexes in the background.
        for (MessageQueue queue : queues) while (consumer.maxOffset(queue) < perQueue) Thread.sleep(100);
        // The client refuses SQL until the answer to a heartbeat has told it the broker's version.
        while (!consumer.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory().sendHeartbeatToAllBrokerWithLock()) Thread.sleep(100);

        List<Thread> threads = new ArrayList<>();
        for (int index = 0; index < load.senders; index++) {
            MessageQueue queue = queues.get(index % queues.size());
            threads.add(repeating(() -> scan(queue, perQueue / ONE_IN)));
        }
        threads.add(repeating(this::sendBeside));
        threads.forEach(Thread::start);
        load.measure(threads.toArray(Thread[]::new));
    }

    private void fill(MessageQueue queue, int count) throws Exception {
        List<Message> batch = new ArrayList<>();
        for (int number = 0; number < count; number++) {
            int price = number % ONE_IN;
            Message message = new Message(load.topic, price == ONE_IN - 1 ? "rare" : "common", body);
            message.putUserProperty("region", number % 2 == 1 ? "north" : "south");
            message.putUserProperty("price", Integer.toString(price));
            batch.add(message);
            if (batch.size() * Math.max(body.length, 256) >= BATCH_BYTES || number == count - 1) {
                producer.send(batch, queue);
                batch.clear();
            }
        }
    }

    private void scan(MessageQueue queue, int expected) throws Exception {
        int passed = 0;
        for (long offset = 0, end = 1; offset < end; ) {
            if (!load.sending) return;
            PullResult result = consumer.pull(queue, filter, offset, PULL);
            if (result.getMsgFoundList() != null) passed += result.getMsgFoundList().size();
            load.count(result.getNextBeginOffset() - offset);
            offset = result.getNextBeginOffset();
            end = result.getMaxOffset();
        }
        if (passed != expected) throw new IllegalStateException(passed + " messages passed, not " + expected);
    }

    private void sendBeside() throws Exception {
        long began = System.nanoTime();
        producer.send(new Message(load.topic + "-beside", body));
        load.took(System.nanoTime() - began);
        Thread.sleep(10);
    }

    private interface Step { void take() throws Exception; }

    private Thread repeating(Step step) {
        return new Thread(() -> {
            while (load.sending) {
                try { step.take(); } catch (Exception failure) { load.failed(failure); }
            }
        });
    }
}

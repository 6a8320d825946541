import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** How far from its time a delayed message reaches a push consumer. That includes the way there, so it bounds the broker's lateness. */
abstract class DelayLoad {
    private static final int DUE_AT = Integer.BYTES; // In a body, after its number.
    private static final long MILLISECOND = 1_000_000, SECOND = 1000 * MILLISECOND;

    /** Each message names a millisecond that is 1 to 2 s away. */
    public static final class Timers extends DelayLoad {
        public static void main(String[] args) throws Exception { new Timers().run(args); }

        @Override
        void prepare(Message message) {
            Instant now = Instant.now();
            long nanos = System.nanoTime(), delay = ThreadLocalRandom.current().nextLong(1000, 2000);
            message.setDeliverTimeMs(now.toEpochMilli() + delay);
            ByteBuffer.wrap(message.getBody()).putLong(DUE_AT, nanos - now.getNano() % MILLISECOND + delay * MILLISECOND);
        }

        @Override
        boolean accept(MessageExt message) { return true; }
    }

    /** Each message fails once, and is due again 1 s after the listener said so. */
    public static final class Retries extends DelayLoad {
        private final Map<Integer, Long> due = new ConcurrentHashMap<>();

        public static void main(String[] args) throws Exception { new Retries().run(args); }

        @Override
        void prepare(Message message) {}

        @Override
        boolean accept(MessageExt message) {
            ByteBuffer body = ByteBuffer.wrap(message.getBody());
            if (message.getReconsumeTimes() == 0) {
                due.put(body.getInt(0), System.nanoTime() + SECOND);
                return false;
            }
            body.putLong(DUE_AT, due.get(body.getInt(0)));
            return true;
        }
    }

    abstract void prepare(Message message);

    /** Whether this delivery is the one that counts. Its body then holds the time at which it was due. */
    abstract boolean accept(MessageExt message);

    final void run(String[] args) throws Exception {
        // So that the consumer finds its retry topic on a stock broker in seconds.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        Load load = new Load(args);
        load.allowBacklogOf(5);
        DefaultMQProducer producer = new DefaultMQProducer(load.topic + "-senders");
        producer.setNamesrvAddr(load.address("rocketmq"));
        producer.start();
        RocketLoad.createTopic(producer, load.topic);
        Load.Sender sender = bodies -> {
            Message message = new Message(load.topic, "delayed", bodies[0]);
            prepare(message);
            producer.send(message);
        };

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(load.topic + "-readers");
        consumer.setNamesrvAddr(load.address("rocketmq"));
        consumer.setPollNameServerInterval(2000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(4);
        consumer.setConsumeThreadMax(4);
        consumer.subscribe(load.topic, "delayed");
        CountDownLatch reading = new CountDownLatch(1);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.getFirst();
            context.setDelayLevelWhenNextConsume(1);
            if (!accept(message)) return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            if (reading.getCount() == 0) load.received(0, ByteBuffer.wrap(message.getBody()));
            reading.countDown();
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        sender.commit(new byte[][] {load.body(-1, 0)});
        reading.await();

        load.run(_ -> sender, load::markReading);
    }
}

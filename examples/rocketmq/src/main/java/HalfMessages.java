import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Sends ten orders as half messages and leaves their fate to the broker's checks. Only 1, 4 and 7 are delivered.
 * Arguments: [ADDRESS [SECONDS to go on answering checks after that]]
 */
public final class HalfMessages {
    private static final String[] TAGS = {"books", "games", "music", "tools", "toys"};

    /** Stands in for the application's database. */
    static final class Orders implements TransactionListener {
        /** Runs once the half message is durable. "Unknown" is what a crash or a lost answer amounts to. */
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.UNKNOW;
        }

        /** The broker asks what became of an order. A real checker would look up its row. */
        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            int number = Integer.parseInt(message.getUserProperty("number"));
            LocalTransactionState answer = switch (number % 3) {
                case 1 -> LocalTransactionState.COMMIT_MESSAGE;
                case 2 -> LocalTransactionState.ROLLBACK_MESSAGE;
                default -> LocalTransactionState.UNKNOW;
            };
            IO.println("checked  " + message.getKeys() + " answer=" + answer);
            return answer;
        }
    }

    void main(String[] args) throws Exception {
        String address = args.length > 0 ? args[0] : "127.0.0.1:9876";
        int lingerSeconds = args.length > 1 ? Integer.parseInt(args[1]) : 3;
        String topic = "orders-" + System.currentTimeMillis(); // New each time, so that runs do not mix.

        TransactionMQProducer producer = new TransactionMQProducer(topic + "-shop");
        producer.setNamesrvAddr(address);
        producer.setExecutorService(Executors.newFixedThreadPool(2));
        producer.setTransactionListener(new Orders());

        List<String> delivered = new CopyOnWriteArrayList<>();
        CountDownLatch deliveries = new CountDownLatch(3);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-warehouse");
        consumer.setNamesrvAddr(address);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, _) -> {
            for (MessageExt message : messages) {
                String body = new String(message.getBody(), UTF_8);
                IO.println("received " + message.getKeys() + " tag=" + message.getTags() + " body=" + body);
                delivered.add(message.getKeys());
                deliveries.countDown();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });

        try {
            producer.start();
            for (int number = 0; number < 10; number++) {
                byte[] body = ("Order " + number).getBytes(UTF_8);
                Message message = new Message(topic, TAGS[number % TAGS.length], "order-" + number, body);
                message.putUserProperty("number", Integer.toString(number));
                String id = producer.sendMessageInTransaction(message, null).getMsgId();
                IO.println("sent     " + message.getKeys() + " id=" + id);
            }
            consumer.start();
            deliveries.await();
            Thread.sleep(lingerSeconds * 1000L);
        } finally {
            consumer.shutdown();
            producer.shutdown();
        }
        IO.println("delivered: " + delivered.stream().sorted().toList());
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.producer.DefaultMQProducerImpl;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** An application under load. Its ledger plays the database: local transactions write it, and the checker reads it. */
final class LedgerLoad implements TransactionListener {
    private static final int SENDERS = 16;
    private static final int ROLLBACK_PERCENT = 25;

    private final String topic;
    private final int limit, unknownPercent, pauseMs, checkMs;
    private final Random random;
    private final TransactionMQProducer producer;
    private final List<Thread> senders = new ArrayList<>();
    private final Map<String, LocalTransactionState> ledger = new ConcurrentHashMap<>();
    private final Set<String> awaitingCheck = ConcurrentHashMap.newKeySet();
    private final AtomicInteger nextNumber = new AtomicInteger(), sent = new AtomicInteger(), failed = new AtomicInteger();
    private final AtomicInteger checks = new AtomicInteger(), rejectedChecks = new AtomicInteger();
    private volatile boolean sending = true;

    private LedgerLoad(Line settings) {
        topic = settings.get("topic");
        limit = settings.number("limit");
        unknownPercent = settings.number("unknown_percent");
        pauseMs = settings.number("pause_ms");
        checkMs = settings.number("check_ms");
        random = new Random(settings.number("seed"));
        producer = new TransactionMQProducer(settings.get("group"));
    }

    static LedgerLoad start(String address, Line settings) throws Exception {
        LedgerLoad load = new LedgerLoad(settings);
        load.producer.setNamesrvAddr(address);
        load.producer.setTransactionListener(load);
        load.producer.start();
        load.countRejectedChecks();
        for (int index = 0; index < SENDERS; index++) load.senders.add(new Thread(load::send));
        load.senders.forEach(Thread::start);
        return load;
    }

    Line counts() {
        return new Line("done")
            .with("sent", sent)
            .with("failed", failed)
            .with("checks", checks)
            .with("awaiting_check", awaitingCheck.size())
            .with("rejected_checks", rejectedChecks);
    }

    /** Stops sending, but not checking. Replies with the keys that the ledger has as committed. */
    Line stop() throws InterruptedException {
        sending = false;
        for (Thread sender : senders) sender.join();
        List<String> committed = ledger.keySet().stream().filter(key -> ledger.get(key) == COMMIT_MESSAGE).toList();
        return new Line("done").with("committed", String.join(",", committed));
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        LocalTransactionState outcome = random.nextInt(100) < ROLLBACK_PERCENT ? ROLLBACK_MESSAGE : COMMIT_MESSAGE;
        boolean tell = random.nextInt(100) >= unknownPercent;
        if (!tell) awaitingCheck.add(message.getKeys());
        ledger.put(message.getKeys(), outcome);
        return tell ? outcome : UNKNOW;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        pause(checkMs);
        checks.incrementAndGet();
        LocalTransactionState outcome = ledger.get(message.getKeys());
        if (outcome == null) return UNKNOW; // Its send is still under way.
        awaitingCheck.remove(message.getKeys());
        return outcome;
    }

    private void send() {
        for (int number; sending && (number = nextNumber.getAndIncrement()) < limit; pause(pauseMs)) {
            String key = Integer.toString(number);
            try {
                producer.sendMessageInTransaction(new Message(topic, "", key, ("body of " + key).getBytes(UTF_8)), null);
                sent.incrementAndGet();
            } catch (MQClientException failure) {
                // The broker may have stored the half message, but the local transaction will never run.
                ledger.put(key, ROLLBACK_MESSAGE);
                failed.incrementAndGet();
                pause(20);
            }
        }
    }

    /** The client's default check executor is the one under test, and it has no accessor. */
    @SuppressWarnings("deprecation")
    private void countRejectedChecks() throws ReflectiveOperationException {
        Field field = DefaultMQProducerImpl.class.getDeclaredField("checkExecutor");
        field.setAccessible(true);
        ((ThreadPoolExecutor) field.get(producer.getDefaultMQProducerImpl())).setRejectedExecutionHandler((task, pool) -> {
            rejectedChecks.incrementAndGet();
            throw new RejectedExecutionException("the check queue is full");
        });
    }

    private static void pause(int milliseconds) {
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(milliseconds));
    }
}

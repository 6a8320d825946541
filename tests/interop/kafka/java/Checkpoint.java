import java.lang.reflect.Field;
import java.time.Duration;
import java.util.Arrays;
import org.apache.kafka.clients.producer.KafkaProducer;

/** Commits a transaction of another process, as Flink does. The client has no call for that, so it takes reflection. */
final class Checkpoint {
    static Line save(KafkaProducer<?, ?> producer) throws Exception {
        Object identity = read(read(producer, "transactionManager"), "producerIdAndEpoch");
        return new Line("done").with("producer_id", read(identity, "producerId")).with("epoch", read(identity, "epoch"));
    }

    /** The new producer is told that it is in the middle of the transaction, and so sends nothing but its end. */
    static void commit(String address, Line saved) throws Exception {
        KafkaProducer<?, ?> producer = new Sender(address, saved).producer;
        try {
            // Otherwise it is chance whether the producer knows the broker's features when it commits.
            producer.partitionsFor(saved.get("topic"));
            Object manager = read(producer, "transactionManager");
            Field state = field(manager, "currentState"), identity = field(manager, "producerIdAndEpoch");
            Object open = Arrays.stream(state.getType().getEnumConstants())
                .filter(constant -> constant.toString().equals("IN_TRANSACTION")).findAny().orElseThrow();
            synchronized (manager) {
                identity.set(manager, identity.getType().getConstructor(long.class, short.class)
                    .newInstance(saved.longNumber("producer_id"), (short) saved.number("epoch")));
                field(manager, "transactionStarted").set(manager, true);
                state.set(manager, open);
                keepFirstVersion(manager);
            }
            producer.commitTransaction();
        } finally {
            producer.close(Duration.ZERO);
        }
    }

    /**
     * Java 4 takes the broker's features for an upgrade of its transactions, and follows the commit with an init. That
     * fences the saved epoch, on Kafka too. Java 3 has no such field.
     */
    private static void keepFirstVersion(Object manager) throws IllegalAccessException {
        try {
            field(manager, "latestFinalizedFeaturesEpoch").set(manager, Long.MAX_VALUE);
        } catch (NoSuchFieldException _) {}
    }

    private static Object read(Object owner, String name) throws ReflectiveOperationException {
        return field(owner, name).get(owner);
    }

    private static Field field(Object owner, String name) throws NoSuchFieldException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}

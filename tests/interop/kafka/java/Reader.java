import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndTimestamp;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A consumer that polls on a thread of its own, and reports what happens to it. */
final class Reader implements ConsumerRebalanceListener {
    static final Duration POLL = Duration.ofMillis(100);

    private final String name;
    private final KafkaConsumer<String, String> consumer;
    private final Thread thread = new Thread(this::read);
    private volatile boolean open = true;

    Reader(String address, Line settings) {
        name = settings.get("name");
        consumer = consumer(address, settings, Map.of());
        if (settings.get("group") == null) consumer.assign(partitions(consumer, settings));
        else consumer.subscribe(List.of(settings.get("topic")), this);
        thread.start();
    }

    static KafkaConsumer<String, String> consumer(String address, Line settings, Map<String, Object> more) {
        Map<String, Object> config = Connection.config(address);
        config.put("auto.offset.reset", "earliest");
        config.putAll(settings.renamed(Map.of("group", "group.id", "instance", "group.instance.id", "isolation", "isolation.level")));
        config.putAll(more);
        if (settings.get("cooperative") != null) config.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }

    static Line offsetAt(String address, Line command) {
        TopicPartition partition = new TopicPartition(command.get("topic"), command.number("partition"));
        try (KafkaConsumer<?, ?> consumer = consumer(address, command, Map.of())) {
            OffsetAndTimestamp found = consumer.offsetsForTimes(Map.of(partition, command.longNumber("timestamp"))).get(partition);
            return new Line("done").with("offset", found == null ? -1 : found.offset());
        }
    }

    /** Unlike an admin client, a consumer waits for the transactions that hold offsets of its group. */
    static Line stableOffsets(String address, Line command) {
        try (KafkaConsumer<?, ?> consumer = consumer(address, command, Map.of())) {
            return Operator.byPartition(consumer.committed(partitions(consumer, command)), committed -> committed.offset());
        }
    }

    void close() throws InterruptedException {
        open = false;
        thread.join();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        event("assigned").with("partitions", numbers(partitions)).emit();
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        event("revoked").with("partitions", numbers(partitions)).emit();
    }

    static String numbers(Collection<TopicPartition> partitions) {
        return partitions.stream().map(TopicPartition::partition).sorted().map(String::valueOf).collect(Collectors.joining(","));
    }

    private static Set<TopicPartition> partitions(KafkaConsumer<?, ?> consumer, Line command) {
        return consumer.partitionsFor(command.get("topic")).stream()
            .map(info -> new TopicPartition(info.topic(), info.partition())).collect(Collectors.toSet());
    }

    private void read() {
        try (consumer) {
            while (open) consumer.poll(POLL).forEach(this::report);
        } catch (RuntimeException failure) {
            event("error").withError(failure).emit();
        }
    }

    private void report(ConsumerRecord<String, String> record) {
        Line line = event("delivery")
            .with("topic", record.topic())
            .with("key", record.key())
            .with("body", record.value())
            .with("partition", record.partition())
            .with("offset", record.offset())
            .with("timestamp", record.timestamp());
        record.headers().forEach(header -> line.with(Line.PROPERTY + header.key(), header.value()));
        line.emit();
    }

    private Line event(String kind) {
        return new Line(kind).with("name", name);
    }
}

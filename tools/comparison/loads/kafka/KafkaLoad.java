import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.errors.TransactionAbortableException;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.security.scram.ScramLoginModule;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Each sender has a stock producer of its own; a stock read_committed consumer reads for each group. */
public final class KafkaLoad implements Load.Sender {
    private static final int BATCH_BYTES = 65536, USUAL_REQUEST_BYTES = 1 << 20;

    private final Load load;
    private final int index;
    private int partition;
    private volatile KafkaProducer<byte[], byte[]> producer;

    private KafkaLoad(Load load, int index) {
        this.load = load;
        this.index = partition = index;
        open();
        load.closeAtEnd(() -> producer.close(Duration.ZERO));
    }

    public static void main(String[] args) throws Exception {
        Load load = new Load(args);
        load.run(senders(load), readers(load));
    }

    static Load.Senders senders(Load load) throws Exception {
        createTopic(load);
        return index -> new KafkaLoad(load, index);
    }

    static void createTopic(Load load) throws Exception {
        NewTopic topic = new NewTopic(load.topic, Optional.of(load.partitions), Optional.empty());
        if (requestBytes(load) > USUAL_REQUEST_BYTES) topic.configs(Map.of("max.message.bytes", Integer.toString(requestBytes(load))));
        try (Admin admin = Admin.create(config(load, Map.of()))) {
            admin.createTopics(List.of(topic)).all().get();
            // A stock broker opens the partitions in the background, and a producer that is too early may lose its sequence.
            Map<TopicPartition, OffsetSpec> ends = partitions(load).stream().collect(Collectors.toMap(partition -> partition, _ -> OffsetSpec.latest()));
            while (true) {
                try {
                    admin.listOffsets(ends).all().get();
                    return;
                } catch (ExecutionException failure) {
                    if (!(failure.getCause() instanceof RetriableException)) throw failure;
                    Thread.sleep(100);
                }
            }
        }
    }

    private static List<TopicPartition> partitions(Load load) {
        return IntStream.range(0, load.partitions).mapToObj(partition -> new TopicPartition(load.topic, partition)).toList();
    }

    private static int requestBytes(Load load) { return Math.max(USUAL_REQUEST_BYTES, load.bytes + 1024); }

    @Override
    public void commit(byte[][] bodies) throws Exception {
        if (load.plain) {
            List<Future<?>> answers = send(bodies);
            producer.flush();
            for (Future<?> answer : answers) answer.get();
            return;
        }
        try {
            producer.beginTransaction();
            send(bodies);
            if (load.outcome(bodies[0]) == Load.Outcome.ROLLBACK) {
                producer.flush(); // Or the records would never leave the client.
                producer.abortTransaction();
            } else {
                producer.commitTransaction();
            }
        } catch (KafkaException failure) {
            if (isAbortable(failure)) {
                // The client's commit has overtaken its records.
                producer.abortTransaction();
                commit(bodies);
                return;
            }
            // A new producer with the same id ends whatever this one left open.
            producer.close(Duration.ZERO);
            if (load.sending) open();
            throw failure;
        }
    }

    private static boolean isAbortable(Throwable failure) {
        return failure != null && (failure instanceof TransactionAbortableException || isAbortable(failure.getCause()));
    }

    private List<Future<?>> send(byte[][] bodies) {
        List<Future<?>> answers = new ArrayList<>();
        for (int i = 0; i < bodies.length; i++) answers.add(producer.send(new ProducerRecord<>(load.topic, (partition + i) % load.partitions, null, bodies[i])));
        if (load.partitions > Load.USUAL_PARTITIONS) partition = (partition + load.senders) % load.partitions;
        return answers;
    }

    private void open() {
        Map<String, Object> config = config(load, Map.of("batch.size", BATCH_BYTES, "max.request.size", requestBytes(load)));
        if (!load.plain) config.put("transactional.id", load.topic + "-" + index);
        producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        if (!load.plain) producer.initTransactions();
        producer.partitionsFor(load.topic);
    }

    private static Map<String, Object> config(Load load, Map<String, Object> own) {
        Map<String, Object> config = new HashMap<>(own);
        config.put("bootstrap.servers", load.address("kafka"));
        config.put("security.protocol", (Load.USER == null ? "" : "SASL_") + (load.authority == null ? "PLAINTEXT" : "SSL"));
        if (load.authority != null) config.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", load.authority));
        if (Load.USER != null) {
            String login = "%s required username=\"%s\" password=\"%s\";".formatted(ScramLoginModule.class.getName(), Load.USER, Load.SECRET);
            config.putAll(Map.of("sasl.mechanism", "SCRAM-SHA-256", "sasl.jaas.config", login));
        }
        return config;
    }

    /** A lone reader takes its partitions without a group. */
    static Load.Readers readers(Load load) {
        return group -> {
            Map<String, Object> config = config(load, Map.of("isolation.level", "read_committed", "auto.offset.reset", "earliest"));
            if (load.groups > 1) config.put("group.id", load.topic + "-readers" + group);
            KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            if (load.groups > 1) consumer.subscribe(List.of(load.topic));
            else consumer.assign(partitions(load));
            Thread reader = Thread.ofPlatform().start(() -> read(load, group, consumer));
            load.closeAtEnd(() -> { consumer.wakeup(); reader.join(); });
        };
    }

    private static void read(Load load, int group, KafkaConsumer<byte[], byte[]> consumer) {
        try (consumer) {
            while (true) consumer.poll(Duration.ofSeconds(1)).forEach(record -> load.received(group, ByteBuffer.wrap(record.value())));
        } catch (WakeupException _) {
            // The load has ended.
        } catch (KafkaException failure) {
            load.failed(failure);
        }
    }
}

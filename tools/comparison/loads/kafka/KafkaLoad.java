import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.security.scram.ScramLoginModule;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Each sender has a stock transactional producer of its own; a stock read_committed consumer reads. */
public final class KafkaLoad implements Load.Sender {
    private static final int PARTITIONS = 4;
    private static final int BATCH_BYTES = 65536;

    private final Load load;
    private final int index;
    private KafkaProducer<byte[], byte[]> producer;

    private KafkaLoad(Load load, int index) {
        this.load = load;
        this.index = index;
        open();
    }

    public static void main(String[] args) throws Exception {
        Load load = new Load(args);
        try (Admin admin = Admin.create(config(load, Map.of()))) {
            admin.createTopics(List.of(new NewTopic(load.topic, Optional.of(PARTITIONS), Optional.empty()))).all().get();
        }
        Thread reader = new Thread(() -> read(load));
        reader.setDaemon(true);
        reader.start();
        load.run(index -> new KafkaLoad(load, index));
    }

    @Override
    public void commit(byte[][] bodies) {
        try {
            producer.beginTransaction();
            for (int i = 0; i < bodies.length; i++) producer.send(new ProducerRecord<>(load.topic, (index + i) % PARTITIONS, null, bodies[i]));
            producer.commitTransaction();
        } catch (KafkaException failure) {
            // A new producer with the same id ends whatever this one left open.
            producer.close(Duration.ZERO);
            open();
            throw failure;
        }
    }

    private void open() {
        producer = new KafkaProducer<>(
            config(load, Map.of("transactional.id", load.topic + "-" + index, "batch.size", BATCH_BYTES)),
            new ByteArraySerializer(), new ByteArraySerializer());
        producer.initTransactions();
    }

    private static Map<String, Object> config(Load load, Map<String, Object> own) {
        Map<String, Object> config = new HashMap<>(own);
        config.put("bootstrap.servers", load.address);
        config.put("security.protocol", (Load.USER == null ? "" : "SASL_") + (Load.AUTHORITY == null ? "PLAINTEXT" : "SSL"));
        if (Load.AUTHORITY != null) config.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", Load.AUTHORITY));
        if (Load.USER != null) {
            String login = "%s required username=\"%s\" password=\"%s\";".formatted(ScramLoginModule.class.getName(), Load.USER, Load.SECRET);
            config.putAll(Map.of("sasl.mechanism", "SCRAM-SHA-256", "sasl.jaas.config", login));
        }
        return config;
    }

    private static void read(Load load) {
        KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(
            config(load, Map.of("isolation.level", "read_committed", "auto.offset.reset", "earliest")),
            new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(IntStream.range(0, PARTITIONS).mapToObj(partition -> new TopicPartition(load.topic, partition)).toList());
        while (true) consumer.poll(Duration.ofSeconds(1)).forEach(record -> load.received(ByteBuffer.wrap(record.value())));
    }
}

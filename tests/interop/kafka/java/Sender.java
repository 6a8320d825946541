import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringSerializer;

/** A producer, which is idempotent by default. */
final class Sender {
    final KafkaProducer<String, String> producer;

    Sender(String address, Line settings) {
        Map<String, Object> config = Connection.config(address);
        config.putAll(settings.renamed(Map.of("id", "transactional.id", "codec", "compression.type", "timeout_ms", "transaction.timeout.ms")));
        producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }

    static Sender open(String address, Line settings) {
        Sender sender = new Sender(address, settings);
        if (settings.get("id") != null) sender.producer.initTransactions();
        return sender;
    }

    Line send(List<Line> records) throws Exception {
        List<Future<RecordMetadata>> outcomes = new ArrayList<>();
        for (Line record : records) outcomes.add(producer.send(toRecord(record)));
        StringJoiner partitions = new StringJoiner(","), offsets = new StringJoiner(",");
        for (Future<RecordMetadata> outcome : outcomes) {
            partitions.add(Integer.toString(outcome.get().partition()));
            offsets.add(Long.toString(outcome.get().offset()));
        }
        return new Line("done").with("partitions", partitions).with("offsets", offsets);
    }

    private static ProducerRecord<String, String> toRecord(Line line) {
        Long timestamp = line.get("timestamp") == null ? null : line.longNumber("timestamp");
        ProducerRecord<String, String> record = new ProducerRecord<>(line.get("topic"), null, timestamp, line.get("key"), line.get("body"));
        line.properties().forEach((name, value) -> record.headers().add(name, value.getBytes(UTF_8)));
        return record;
    }
}

import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Consume, transform, produce: copies records in upper case, with the input's offsets in the same transaction. */
final class Relay {
    final KafkaProducer<String, String> producer;
    private final KafkaConsumer<String, String> consumer;
    private final String target;

    Relay(String address, Line settings) {
        target = settings.get("target");
        producer = Sender.open(address, settings).producer;
        consumer = Reader.consumer(address, settings, Map.of("enable.auto.commit", false, "isolation.level", "read_committed"));
        consumer.subscribe(List.of(settings.get("topic")));
    }

    void relay(int count) {
        producer.beginTransaction();
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        while (count > 0) {
            for (ConsumerRecord<String, String> record : consumer.poll(Reader.POLL)) {
                producer.send(new ProducerRecord<>(target, record.key(), record.value().toUpperCase(Locale.ROOT)));
                offsets.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
                count--;
            }
        }
        producer.flush();
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
    }

    void close() {
        consumer.close();
        producer.close();
    }
}

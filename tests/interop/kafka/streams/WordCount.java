import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

/** Counts words exactly once, through a repartition topic and a store with a changelog. Argument: ADDRESS. */
public final class WordCount {
    public static void main(String[] args) {
        KafkaStreams streams = start(args[0], Line.read());
        while (true) {
            new Line("done").with("state", streams.state()).emit();
            Line.read();
        }
    }

    private static KafkaStreams start(String address, Line settings) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream(settings.get("topic"))
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((_, word) -> word)
            .count()
            .toStream()
            .mapValues(count -> Long.toString(count))
            .to(settings.get("target"));

        if (settings.get("user") != null) Connection.logIn(settings);
        Properties config = new Properties();
        config.putAll(Connection.config(address));
        config.put(StreamsConfig.APPLICATION_ID_CONFIG, settings.get("id"));
        config.put(StreamsConfig.STATE_DIR_CONFIG, settings.get("state"));
        config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        config.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        config.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        KafkaStreams streams = new KafkaStreams(builder.build(), config);
        streams.start();
        return streams;
    }
}

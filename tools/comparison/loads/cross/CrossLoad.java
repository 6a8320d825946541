/** The senders of one protocol, and the readers of the other. */
final class CrossLoad {
    public static final class KafkaToRocket {
        public static void main(String[] args) throws Exception {
            Load load = new Load(args);
            load.run(KafkaLoad.senders(load), RocketLoad.readers(load));
        }
    }

    public static final class RocketToKafka {
        public static void main(String[] args) throws Exception {
            Load load = new Load(args);
            load.run(RocketLoad.senders(load), KafkaLoad.readers(load));
        }
    }
}

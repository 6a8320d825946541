import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Drives Kafka's Java client, 3.9 or 4, with the commands that ../../README.md lists. Argument: ADDRESS. */
public final class KafkaDriver {
    private final String address;
    private final Map<String, Sender> senders = new HashMap<>();
    private final Map<String, Reader> readers = new HashMap<>();
    private final List<Line> batch = new ArrayList<>();
    private Relay relay;
    private Operator operator;

    private KafkaDriver(String address) {
        this.address = address;
    }

    public static void main(String[] args) {
        KafkaDriver driver = new KafkaDriver(args[0]);
        while (true) Line.read().answer(driver::run);
    }

    private Line run(Line command) throws Exception {
        String name = command.get("name");
        switch (command.name()) {
            case "log-in" -> {
                Connection.logIn(command);
                if (operator != null) operator.close();
                operator = null;
            }
            case "open-producer" -> senders.put(name, Sender.open(address, command));
            case "add" -> batch.add(command);
            case "send" -> {
                List<Line> records = List.copyOf(batch);
                batch.clear();
                return senders.get(name).send(records);
            }
            case "begin" -> senders.get(name).producer.beginTransaction();
            case "commit" -> senders.get(name).producer.commitTransaction();
            case "abort" -> senders.get(name).producer.abortTransaction();
            case "save-transaction" -> { return Checkpoint.save(senders.get(name).producer); }
            case "commit-saved" -> Checkpoint.commit(address, command);
            case "open-consumer" -> readers.put(name, new Reader(address, command));
            case "close-consumer" -> readers.remove(name).close();
            case "offset-at" -> { return Reader.offsetAt(address, command); }
            case "stable-offsets" -> { return Reader.stableOffsets(address, command); }
            case "open-relay" -> relay = new Relay(address, command);
            case "relay" -> relay.relay(command.number("count"));
            case "commit-relay" -> relay.producer.commitTransaction();
            case "abort-relay" -> relay.producer.abortTransaction();
            case "close-relay" -> relay.close();
            default -> {
                if (operator == null) operator = new Operator(address);
                return operator.run(command);
            }
        }
        return new Line("done");
    }
}

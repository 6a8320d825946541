import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.AbortTransactionSpec;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.admin.TransactionDescription;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The admin client's calls. Those for groups are the ones that 3.9 has too. */
@SuppressWarnings({"deprecation", "removal"})
final class Operator {
    private final Admin admin;

    Operator(String address) {
        admin = Admin.create(Connection.config(address));
    }

    void close() {
        admin.close();
    }

    Line run(Line command) throws Exception {
        String topic = command.get("topic"), group = command.get("group"), id = command.get("id");
        Line reply = new Line("done");
        switch (command.name()) {
            case "describe-cluster" -> {
                for (Node node : admin.describeCluster().nodes().get()) reply.with(node.host() + ":" + node.port(), node.id());
            }
            case "create-topic" -> {
                NewTopic request = new NewTopic(topic, command.number("partitions"), (short) 1).configs(command.properties());
                admin.createTopics(List.of(request)).all().get();
            }
            case "list-topics" -> admin.listTopics().listings().get().forEach(listed -> reply.with(listed.name(), listed.topicId()));
            case "describe-topic" -> {
                TopicDescription description = describe(topic);
                reply.with("id", description.topicId()).with("partitions", description.partitions().size());
            }
            case "add-partitions" -> admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(command.number("total")))).all().get();
            case "delete-topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "describe-config" -> {
                ConfigEntry entry = admin.describeConfigs(List.of(resource(topic))).all().get().get(resource(topic)).get(command.get("key"));
                reply.with("value", entry.value()).with("source", entry.source());
            }
            case "alter-config" -> {
                ConfigEntry entry = new ConfigEntry(command.get("key"), command.get("value"));
                AlterConfigOp change = new AlterConfigOp(entry, entry.value() == null ? AlterConfigOp.OpType.DELETE : AlterConfigOp.OpType.SET);
                admin.incrementalAlterConfigs(Map.of(resource(topic), List.of(change))).all().get();
            }
            case "list-offsets" -> { return listOffsets(topic, command.get("which")); }
            case "delete-records" -> admin.deleteRecords(Map.of(partition(command), RecordsToDelete.beforeOffset(command.number("before")))).all().get();
            case "list-groups" -> admin.listConsumerGroups().all().get().forEach(listed -> reply.with(listed.groupId(), listed.state().orElseThrow()));
            case "describe-group" -> {
                ConsumerGroupDescription description = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
                reply.with("state", description.state()).with("assignor", description.partitionAssignor());
                reply.with("shares", description.members().stream()
                    .map(member -> Reader.numbers(member.assignment().topicPartitions())).sorted().collect(Collectors.joining(" ")));
            }
            case "delete-group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
            case "group-offsets" -> { return byPartition(admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get(), OffsetAndMetadata::offset); }
            case "set-group-offset" -> admin.alterConsumerGroupOffsets(group, Map.of(partition(command), new OffsetAndMetadata(command.number("offset")))).all().get();
            case "delete-group-offset" -> admin.deleteConsumerGroupOffsets(group, Set.of(partition(command))).all().get();
            case "list-transactions" -> admin.listTransactions().all().get().forEach(listed -> reply.with(listed.transactionalId(), listed.state()));
            case "describe-transaction" -> {
                TransactionDescription description = admin.describeTransactions(List.of(id)).description(id).get();
                reply.with("state", description.state())
                    .with("producer_id", description.producerId())
                    .with("epoch", description.producerEpoch())
                    .with("timeout_ms", description.transactionTimeoutMs())
                    .with("partitions", Reader.numbers(description.topicPartitions()));
            }
            case "describe-producer" -> {
                ProducerState state = producer(command);
                reply.with("epoch", state.producerEpoch()).with("last_sequence", state.lastSequence());
                state.currentTransactionStartOffset().ifPresent(offset -> reply.with("open_from", offset));
            }
            case "abort-transaction" -> {
                ProducerState state = producer(command);
                int coordinatorEpoch = state.coordinatorEpoch().orElse(0);
                admin.abortTransaction(new AbortTransactionSpec(partition(command), state.producerId(), (short) state.producerEpoch(), coordinatorEpoch)).all().get();
            }
            case "fence-producer" -> admin.fenceProducers(List.of(id)).all().get();
            default -> throw new IllegalArgumentException("unknown command " + command.name());
        }
        return reply;
    }

    static <T> Line byPartition(Map<TopicPartition, T> values, Function<T, Long> number) {
        Line reply = new Line("done");
        values.forEach((partition, value) -> reply.with(Integer.toString(partition.partition()), value == null ? null : number.apply(value)));
        return reply;
    }

    private Line listOffsets(String topic, String which) throws Exception {
        OffsetSpec spec = switch (which) {
            case "earliest" -> OffsetSpec.earliest();
            default -> OffsetSpec.latest();
        };
        ListOffsetsOptions options = new ListOffsetsOptions(which.equals("stable") ? IsolationLevel.READ_COMMITTED : IsolationLevel.READ_UNCOMMITTED);
        Map<TopicPartition, OffsetSpec> wanted = describe(topic).partitions().stream()
            .collect(Collectors.toMap(info -> new TopicPartition(topic, info.partition()), info -> spec));
        return byPartition(admin.listOffsets(wanted, options).all().get(), found -> found.offset());
    }

    private TopicDescription describe(String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
    }

    private ProducerState producer(Line command) throws Exception {
        TopicPartition partition = partition(command);
        return admin.describeProducers(List.of(partition)).partitionResult(partition).get().activeProducers().stream()
            .filter(state -> state.producerId() == command.longNumber("producer_id")).findAny().orElseThrow();
    }

    private static TopicPartition partition(Line command) {
        return new TopicPartition(command.get("topic"), command.number("partition"));
    }

    private static ConfigResource resource(String topic) {
        return new ConfigResource(ConfigResource.Type.TOPIC, topic);
    }
}

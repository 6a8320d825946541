import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Threads share one producer of the gRPC SDK, and a push consumer reads and acknowledges for each group. Both use TLS, as they do by default. */
public final class GrpcLoad {
    public static void main(String[] args) throws Exception {
        Load load = new Load(args);
        ClientServiceProvider sdk = ClientServiceProvider.loadService();
        // A stock broker's cold JVMs need longer than the default of 3 s.
        ClientConfiguration configuration = ClientConfiguration.newBuilder()
            .setEndpoints(load.address("grpc"))
            .setRequestTimeout(Duration.ofSeconds(20))
            .build();
        Producer producer = load.closeAtEnd(sdk.newProducerBuilder()
            .setClientConfiguration(configuration)
            .setTopics(load.topic)
            .setTransactionChecker(message -> load.outcome(message.getBody()) == Load.Outcome.ROLLBACK ? TransactionResolution.ROLLBACK : TransactionResolution.COMMIT)
            .build());
        Load.Sender sender = bodies -> {
            Message message = sdk.newMessageBuilder().setTopic(load.topic).setBody(bodies[0]).build();
            if (load.plain) {
                producer.send(message);
                return;
            }
            Transaction transaction = producer.beginTransaction();
            producer.send(message, transaction);
            if (load.outcome(bodies[0]) == Load.Outcome.ROLLBACK) transaction.rollback();
            else transaction.commit();
        };

        load.run(_ -> sender, group -> load.closeAtEnd(sdk.newPushConsumerBuilder()
            .setClientConfiguration(configuration)
            .setConsumerGroup(load.topic + "-readers" + group)
            .setSubscriptionExpressions(Map.of(load.topic, FilterExpression.SUB_ALL))
            .setConsumptionThreadCount(2)
            .setMessageListener(message -> {
                load.received(group, message.getBody());
                return ConsumeResult.SUCCESS;
            })
            .build()));
    }
}

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Threads share one producer of the gRPC SDK, and its push consumer reads and acknowledges. Both use TLS, as they do by default. */
public final class GrpcLoad {
    public static void main(String[] args) throws Exception {
        Load load = new Load(args);
        ClientServiceProvider sdk = ClientServiceProvider.loadService();
        // A stock broker's cold JVMs need longer than the default of 3 s.
        ClientConfiguration configuration = ClientConfiguration.newBuilder()
            .setEndpoints(load.address)
            .setRequestTimeout(Duration.ofSeconds(20))
            .build();
        Producer producer = sdk.newProducerBuilder()
            .setClientConfiguration(configuration)
            .setTopics(load.topic)
            .setTransactionChecker(message -> TransactionResolution.COMMIT)
            .build();
        Load.Sender sender = bodies -> {
            Transaction transaction = producer.beginTransaction();
            producer.send(sdk.newMessageBuilder().setTopic(load.topic).setBody(bodies[0]).build(), transaction);
            transaction.commit();
        };

        CountDownLatch reading = new CountDownLatch(1);
        sdk.newPushConsumerBuilder()
            .setClientConfiguration(configuration)
            .setConsumerGroup(load.topic + "-readers")
            .setSubscriptionExpressions(Map.of(load.topic, FilterExpression.SUB_ALL))
            .setConsumptionThreadCount(2)
            .setMessageListener(message -> {
                load.received(message.getBody());
                reading.countDown();
                return ConsumeResult.SUCCESS;
            })
            .build();
        do sender.commit(new byte[1][1]); while (!reading.await(1, TimeUnit.SECONDS));

        load.run(index -> sender);
    }
}

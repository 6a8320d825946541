import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.message.ProduceRequestData;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.apache.kafka.common.requests.AbstractRequest;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.ApiVersionsRequest;
import org.apache.kafka.common.requests.ProduceRequest;
import org.apache.kafka.common.requests.RequestHeader;

/** Thousands of stock producers do not fit on one core. So each sender has its share of the connections, and sends a plain record on each in turn. */
public final class KafkaCrowd implements Load.Sender {
    private static final short API_VERSIONS_VERSION = 3, PRODUCE_VERSION = 9, ALL_REPLICAS = -1;

    private final Load load;
    private final int partition;
    private final List<Socket> sockets = new ArrayList<>();
    private int turn;

    private KafkaCrowd(Load load, int index) throws IOException {
        this.load = load;
        partition = index % load.partitions;
        URI broker = URI.create("//" + load.address("kafka"));
        load.closeAtEnd(() -> { for (Socket socket : sockets) socket.close(); });
        do {
            sockets.add(new Socket(broker.getHost(), broker.getPort()));
            sockets.getLast().setTcpNoDelay(true);
            call(sockets.getLast(), new ApiVersionsRequest.Builder().build(API_VERSIONS_VERSION));
        } while (index + sockets.size() * load.senders < load.connections);
    }

    public static void main(String[] args) throws Exception {
        Load load = new Load(args);
        KafkaLoad.createTopic(load);
        load.run(index -> new KafkaCrowd(load, index), KafkaLoad.readers(load));
    }

    @Override
    public void commit(byte[][] bodies) throws IOException {
        MemoryRecords records = MemoryRecords.withRecords(Compression.NONE, new SimpleRecord(System.currentTimeMillis(), bodies[0]));
        ProduceRequestData data = new ProduceRequestData().setAcks(ALL_REPLICAS).setTimeoutMs(30_000);
        data.topicData().add(new ProduceRequestData.TopicProduceData().setName(load.topic)
            .setPartitionData(List.of(new ProduceRequestData.PartitionProduceData().setIndex(partition).setRecords(records))));
        call(sockets.get(turn++ % sockets.size()), new ProduceRequest(data, PRODUCE_VERSION));
    }

    private void call(Socket socket, AbstractRequest request) throws IOException {
        RequestHeader header = new RequestHeader(request.apiKey(), request.version(), "crowd", turn);
        ByteBuffer frame = request.serializeWithHeader(header);
        socket.getOutputStream().write(ByteBuffer.allocate(Integer.BYTES + frame.remaining()).putInt(frame.remaining()).put(frame).array());
        DataInputStream in = new DataInputStream(socket.getInputStream());
        Set<Errors> errors = AbstractResponse.parseResponse(ByteBuffer.wrap(in.readNBytes(in.readInt())), header).errorCounts().keySet();
        if (!Set.of(Errors.NONE).containsAll(errors)) throw new IOException(errors.toString());
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** The JSON API. It has no long poll, so in `Send` a message counts when it is acknowledged. `Read` pages through a backlog. */
final class HttpLoad {
    private static final int PAGE_BYTES = 1 << 20, PAGE_MESSAGES = 1000;
    private static final String GROUP = "\"group\":\"senders\"";

    public static final class Send {
        public static void main(String[] args) throws Exception {
            HttpLoad http = new HttpLoad(args);
            http.load.run(_ -> bodies -> {
                http.send(bodies);
                for (byte[] body : bodies) http.load.received(0, ByteBuffer.wrap(body));
            }, http.load::markReading);
        }
    }

    public static final class Read {
        public static void main(String[] args) throws Exception {
            HttpLoad http = new HttpLoad(args);
            http.load.run(_ -> http::send, group -> IntStream.range(0, http.load.partitions)
                .forEach(partition -> Thread.ofPlatform().start(() -> http.read(group, partition))));
        }
    }

    private final Load load;

    private HttpLoad(String[] args) throws IOException {
        System.setProperty("http.maxConnections", "10000");
        load = new Load(args);
        call("/topics", "{\"name\":\"" + load.topic + "\",\"partitions\":" + load.partitions + "}");
    }

    private void send(byte[][] bodies) throws IOException {
        List<String> fields = Arrays.stream(bodies).map(body -> "\"body_base64\":\"" + Base64.getEncoder().encodeToString(body) + "\"").toList();
        if (load.plain) {
            for (String field : fields) call("/topics/" + load.topic + "/messages", "{" + field + "}");
            return;
        }
        String messages = fields.stream().map(field -> "{\"topic\":\"" + load.topic + "\"," + field + "}").collect(Collectors.joining(","));
        String id = call("/transactions", "{" + GROUP + ",\"messages\":[" + messages + "]}").split("\"id\":\"")[1].split("\"")[0];
        call("/transactions/" + id + "/commit", "{" + GROUP + "}");
    }

    private void read(int group, int partition) {
        String path = "/topics/%s/partitions/%d/messages?body_bytes=%d&limit=%d&offset="
            .formatted(load.topic, partition, load.bytes, Math.clamp(PAGE_BYTES / load.bytes, 1, PAGE_MESSAGES));
        String key = "\"body_base64\":\"";
        try {
            for (long offset = 0, before = -1; offset > before && !load.ended; ) {
                String page = call(path + offset, null);
                before = offset;
                for (int at = page.indexOf(key); at >= 0; at = page.indexOf(key, at), offset++) {
                    String body = page.substring(at + key.length(), at = page.indexOf('"', at + key.length()));
                    load.received(group, ByteBuffer.wrap(Base64.getDecoder().decode(body)));
                }
            }
        } catch (IOException failure) {
            load.failed(failure);
        }
    }

    /** A POST, or without `json` a GET. */
    private String call(String path, String json) throws IOException {
        HttpURLConnection connection = (HttpURLConnection) URI.create("http://" + load.address("http") + "/api/v1" + path).toURL().openConnection();
        if (json != null) {
            connection.setDoOutput(true);
            connection.setRequestProperty("Content-Type", "application/json");
            connection.getOutputStream().write(json.getBytes(UTF_8));
        }
        try (InputStream answer = connection.getInputStream()) {
            return new String(answer.readAllBytes(), UTF_8);
        }
    }
}

import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.security.plain.PlainLoginModule;
import org.apache.kafka.common.security.scram.ScramLoginModule;

/** How clients reach the broker. */
final class Connection {
    private static final Map<String, Object> SECURITY = new HashMap<>();

    /** For the clients that are made afterwards. */
    static void logIn(Line login) {
        String mechanism = login.get("mechanism"), authority = login.get("authority");
        Class<?> module = mechanism.equals("PLAIN") ? PlainLoginModule.class : ScramLoginModule.class;
        SECURITY.put("security.protocol", authority == null ? "SASL_PLAINTEXT" : "SASL_SSL");
        SECURITY.put("sasl.mechanism", mechanism);
        SECURITY.put("sasl.jaas.config",
            "%s required username=\"%s\" password=\"%s\";".formatted(module.getName(), login.get("user"), login.get("secret")));
        if (authority != null) SECURITY.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", authority));
    }

    /** The caller may add to it. */
    static Map<String, Object> config(String address) {
        Map<String, Object> config = new HashMap<>(SECURITY);
        config.put("bootstrap.servers", address);
        return config;
    }
}

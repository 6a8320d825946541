import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;

/** A command from the scenario, or an event for it: a name and URL-encoded fields. */
record Line(String name, Map<String, String> fields) {
    static final String PROPERTY = "property.";
    private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in, UTF_8));

    Line(String name) {
        this(name, new HashMap<>());
    }

    /** The next command. The process ends with its input, so that it cannot outlive the scenario. */
    static Line read() {
        String text;
        try {
            text = INPUT.readLine();
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        if (text == null) Runtime.getRuntime().halt(0);
        String[] parts = text.split("[ &]");
        Line line = new Line(parts[0]);
        for (int index = 1; index < parts.length; index++) {
            String[] field = parts[index].split("=", 2);
            line.with(URLDecoder.decode(field[0], UTF_8), URLDecoder.decode(field[1], UTF_8));
        }
        return line;
    }

    interface Handler { Line run(Line command) throws Exception; }

    /** Runs this command, and reports its result or its failure. */
    void answer(Handler handler) {
        try {
            handler.run(this).emit();
        } catch (Exception failure) {
            new Line("failed").withError(failure).emit();
        }
    }

    /** Marked, to tell it from whatever the libraries print. */
    void emit() {
        StringJoiner text = new StringJoiner("&", "@" + name + " ", "");
        fields.forEach((key, value) -> text.add(URLEncoder.encode(key, UTF_8) + "=" + URLEncoder.encode(value, UTF_8)));
        System.out.println(text);
    }

    Line with(String key, Object value) {
        if (value != null) fields.put(key, value instanceof byte[] bytes ? new String(bytes, UTF_8) : value.toString());
        return this;
    }

    /** Also leaves the stack trace in the log. */
    Line withError(Throwable failure) {
        failure.printStackTrace();
        StringBuilder causes = new StringBuilder();
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) causes.append(cause).append('\n');
        return with("error", causes);
    }

    String get(String key) {
        return fields.get(key);
    }

    int number(String key) {
        return Integer.parseInt(get(key));
    }

    long longNumber(String key) {
        return Long.parseLong(get(key));
    }

    /** Those of the fields that `names` has other names for, under those names. */
    Map<String, String> renamed(Map<String, String> names) {
        Map<String, String> renamed = new HashMap<>();
        names.forEach((key, name) -> {
            if (fields.containsKey(key)) renamed.put(name, get(key));
        });
        return renamed;
    }

    Map<String, String> properties() {
        Map<String, String> properties = new HashMap<>();
        fields.forEach((key, value) -> {
            if (key.startsWith(PROPERTY)) properties.put(key.substring(PROPERTY.length()), value);
        });
        return properties;
    }
}

import java.util.Arrays;

/** Runs one load after another, so that the JVM stays warm. Each line of the input has a program and its arguments, between tabs. */
public final class Loads {
    public static void main(String[] args) {
        try {
            for (String line; (line = IO.readln()) != null; ) {
                String[] words = line.split("\t");
                Class.forName(words[0]).getMethod("main", String[].class).invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
            }
        } catch (ReflectiveOperationException failure) {
            failure.printStackTrace();
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }
}

package peers;

import java.time.Duration;

/** The standard workload: groups of 10, 1,000 open at once, 100-byte items and a timeout of a minute. */
final class Workload {
    static final int SIZE = 10;
    static final int OPEN = 1000;
    static final int PAYLOAD = 100;
    static final Duration TIMEOUT = Duration.ofSeconds(60);

    private static final String TEXT = "x".repeat(PAYLOAD);

    private Workload() {}

    static long messages(String argument) {
        long messages = Long.parseLong(argument);
        if (messages % (OPEN * SIZE) != 0) {
            throw new IllegalArgumentException("the messages must fill all the open groups");
        }
        return messages;
    }

    static long groupOf(long number) {
        return number / (OPEN * SIZE) * OPEN + number % OPEN;
    }

    static long numberIn(long group, int place) {
        return group / OPEN * OPEN * SIZE + group % OPEN + (long) place * OPEN;
    }

    static String json(long number) {
        return "{\"group\":" + groupOf(number) + ",\"number\":" + number + ",\"payload\":\"" + TEXT + "\"}";
    }
}

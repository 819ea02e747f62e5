import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;

/**
 * The sums of windows.rs in Flink's own windows. It prints how many there were, and then messages a second.
 *
 * <p>Arguments: tumbling or sessions, messages, parallelism, and then any number of Flink settings as key=value.
 */
public final class Windows {
    private static final long KEYS = 10_000;
    private static final long DISORDER_MILLIS = 5000;
    private static final long BURST_SECONDS = 20;

    private static final AtomicLong WINDOWS = new AtomicLong();
    private static final AtomicLong TOTAL = new AtomicLong();
    private static final AtomicLong WARM_AT = new AtomicLong();
    private static volatile long doneAt;

    private Windows() {}

    /** Key, time and amount. */
    private static Tuple3<Long, Long, Long> event(long number, boolean hasSessions) {
        long atOnce = hasSessions ? KEYS / 2 : KEYS;
        long second = number / atOnce;
        long place = number % atOnce;
        long turn = hasSessions ? (second + place) / BURST_SECONDS % 2 : 0;
        long delay = (number * 0x9E3779B97F4A7C15L >>> 33) % DISORDER_MILLIS;
        long millis = second * 1000 + place * 1000 / atOnce + DISORDER_MILLIS - delay;
        return Tuple3.of(place + turn * atOnce, millis, number % 100 + 1);
    }

    public static void main(String[] arguments) throws Exception {
        boolean hasSessions = "sessions".equals(arguments[0]);
        long messages = Long.parseLong(arguments[1]);
        int parallelism = Integer.parseInt(arguments[2]);
        long share = messages / parallelism;
        // The clock starts at the mean of the times when the sources have sent this many, so neither
        // the start-up nor the JIT's warm-up counts.
        long warmUp = share / 3;
        long expected = LongStream.range(0, messages).map(number -> number % 100 + 1).sum();

        Configuration settings = new Configuration();
        for (String service : List.of("jobmanager", "taskmanager")) {
            settings.setString(service + ".bind-host", "127.0.0.1");
        }
        settings.setString("rest.bind-address", "127.0.0.1");
        settings.setString("rest.bind-port", "0");
        for (String setting : Arrays.copyOfRange(arguments, 3, arguments.length)) {
            String[] pair = setting.split("=", 2);
            settings.setString(pair[0], pair[1]);
        }
        StreamExecutionEnvironment job =
                StreamExecutionEnvironment.createLocalEnvironment(parallelism, settings);
        job.getConfig().enableObjectReuse();
        // Each source has a range of the places. They take turns at the numbers, so their times agree.
        job.fromSequence(0, messages - 1)
                .map(place -> {
                    if (place % share == warmUp) {
                        WARM_AT.addAndGet(System.nanoTime() / parallelism);
                    }
                    return event(place % share * parallelism + place / share, hasSessions);
                })
                .returns(Types.TUPLE(Types.LONG, Types.LONG, Types.LONG))
                .assignTimestampsAndWatermarks(
                        WatermarkStrategy.<Tuple3<Long, Long, Long>>forBoundedOutOfOrderness(
                                        Duration.ofMillis(DISORDER_MILLIS))
                                .withTimestampAssigner((event, previous) -> event.f1))
                .keyBy(event -> event.f0, Types.LONG)
                .window(hasSessions
                        ? EventTimeSessionWindows.withGap(Duration.ofSeconds(10))
                        : TumblingEventTimeWindows.of(Duration.ofSeconds(60)))
                .reduce((sum, event) -> Tuple3.of(sum.f0, sum.f1, sum.f2 + event.f2))
                .map(sum -> {
                    WINDOWS.incrementAndGet();
                    if (TOTAL.addAndGet(sum.f2) == expected) {
                        doneAt = System.nanoTime();
                    }
                    return sum.f2;
                })
                .returns(Types.LONG)
                .sinkTo(new DiscardingSink<>());
        job.execute();

        if (TOTAL.get() != expected) {
            throw new IllegalStateException("the sums come to " + TOTAL + ", and not " + expected);
        }
        System.out.println(WINDOWS + " " + (share - warmUp) * parallelism * 1e9 / (doneAt - WARM_AT.get()));
    }
}

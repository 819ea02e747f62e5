import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.legacy.SinkFunction;
import org.apache.flink.util.Collector;

/**
 * The standard workload on a local Flink cluster. It prints messages a second.
 *
 * <p>Arguments: messages, open groups, parallelism, and then any number of Flink settings as key=value.
 */
public final class Groups {
    static final int SIZE = 10;
    static final int PAYLOAD = 100;
    static final long TIMEOUT = Duration.ofSeconds(60).toMillis();

    /** Group, number and payload. Tuples and byte arrays are what Flink serializes fastest. */
    static final TypeInformation<Tuple3<Long, Long, byte[]>> ITEM =
            Types.TUPLE(Types.LONG, Types.LONG, Types.PRIMITIVE_ARRAY(Types.BYTE));

    static final AtomicLong released = new AtomicLong();
    static final AtomicLong wrong = new AtomicLong();
    static volatile long warmAt;
    static volatile long doneAt;

    public static void main(String[] arguments) throws Exception {
        long messages = Long.parseLong(arguments[0]);
        int parallelism = Integer.parseInt(arguments[2]);
        // Each source has a range of the numbers to itself, and so its share of the open groups.
        long open = Long.parseLong(arguments[1]) / parallelism;
        if (messages % (open * parallelism * SIZE) != 0) {
            throw new IllegalArgumentException("the messages must fill all the open groups");
        }
        long groups = messages / SIZE;
        // The clock starts after these, so neither the start-up nor the JIT's warm-up counts.
        long warmUp = groups / 3;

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
        job.fromSequence(0, messages - 1)
                .map(number -> Tuple3.of(number / open / SIZE * open + number % open, number, new byte[PAYLOAD]))
                .returns(ITEM)
                .keyBy(item -> item.f0, Types.LONG)
                .process(new Gather(), Types.LIST(ITEM))
                .addSink(new Check(warmUp, groups));
        job.execute();

        if (released.get() != groups || wrong.get() > 0) {
            throw new IllegalStateException(released + " of " + groups + " groups, " + wrong + " wrong");
        }
        System.out.println((groups - warmUp) * SIZE * 1e9 / (doneAt - warmAt));
    }

    static final class Gather
            extends KeyedProcessFunction<Long, Tuple3<Long, Long, byte[]>, List<Tuple3<Long, Long, byte[]>>> {
        private transient ListState<Tuple3<Long, Long, byte[]>> items;
        /** The count, so that the list is read only once, and the deadline. */
        private transient ValueState<Tuple2<Integer, Long>> progress;

        @Override
        public void open(OpenContext context) {
            items = getRuntimeContext().getListState(new ListStateDescriptor<>("items", ITEM));
            TypeInformation<Tuple2<Integer, Long>> pair = Types.TUPLE(Types.INT, Types.LONG);
            progress = getRuntimeContext().getState(new ValueStateDescriptor<>("progress", pair));
        }

        @Override
        public void processElement(
                Tuple3<Long, Long, byte[]> item, Context context, Collector<List<Tuple3<Long, Long, byte[]>>> out)
                throws Exception {
            Tuple2<Integer, Long> soFar = progress.value();
            if (soFar == null) {
                soFar = Tuple2.of(0, context.timerService().currentProcessingTime() + TIMEOUT);
                context.timerService().registerProcessingTimeTimer(soFar.f1);
            }
            items.add(item);
            if (++soFar.f0 < SIZE) {
                progress.update(soFar);
            } else {
                context.timerService().deleteProcessingTimeTimer(soFar.f1);
                release(out);
            }
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<List<Tuple3<Long, Long, byte[]>>> out)
                throws Exception {
            release(out);
        }

        private void release(Collector<List<Tuple3<Long, Long, byte[]>>> out) throws Exception {
            List<Tuple3<Long, Long, byte[]>> group = new ArrayList<>(SIZE);
            items.get().forEach(group::add);
            items.clear();
            progress.clear();
            out.collect(group);
        }
    }

    static final class Check implements SinkFunction<List<Tuple3<Long, Long, byte[]>>> {
        private final long warmUp;
        private final long groups;

        Check(long warmUp, long groups) {
            this.warmUp = warmUp;
            this.groups = groups;
        }

        @Override
        public void invoke(List<Tuple3<Long, Long, byte[]>> group, Context context) {
            boolean right = group.size() == SIZE;
            long key = group.get(0).f0;
            long last = -1;
            for (Tuple3<Long, Long, byte[]> item : group) {
                right &= item.f0 == key && item.f1 > last && item.f2.length == PAYLOAD;
                last = item.f1;
            }
            if (!right) {
                wrong.incrementAndGet();
            }
            long count = released.incrementAndGet();
            if (count == warmUp) {
                warmAt = System.nanoTime();
            } else if (count == groups) {
                doneAt = System.nanoTime();
            }
        }
    }
}

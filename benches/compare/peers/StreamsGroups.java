package peers;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueBytesStoreSupplier;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The standard workload from topic to topic in Kafka Streams, exactly once. It runs until it is killed.
 *
 * <p>Arguments: the broker, the input topic, the output topic, a folder for its state, and memory or rocksdb.
 */
public final class StreamsGroups {
    private static final String STORE = "groups";
    /** A group is stored as its deadline, its count, and then its JSON array so far. */
    private static final int HEAD = Long.BYTES + 1;

    private StreamsGroups() {}

    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[2]);
        settings.put("state.dir", arguments[3]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", Topics.PARTITIONS);
        // With long transactions and a large cache, most groups never reach the store or its changelog.
        settings.put("commit.interval.ms", 1000);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("producer.batch.size", 512 << 10);
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("consumer.max.partition.fetch.bytes", 4 << 20);
        settings.put("buffered.records.per.partition", 20_000);
        settings.put("default.key.serde", Serdes.BytesSerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);

        KeyValueBytesStoreSupplier store = "rocksdb".equals(arguments[4])
                ? Stores.persistentKeyValueStore(STORE)
                : Stores.inMemoryKeyValueStore(STORE);
        Topology topology = new Topology()
                .addSource("in", arguments[1])
                .addProcessor("gather", Gather::new, "in")
                .addStateStore(
                        Stores.keyValueStoreBuilder(store, Serdes.Bytes(), Serdes.ByteArray()).withCachingEnabled(),
                        "gather")
                .addSink("out", arguments[2], "gather");
        new KafkaStreams(topology, settings).start();
    }

    /** It takes the group from the record's key, and joins the values without parsing them. */
    private static final class Gather implements Processor<Bytes, byte[], Bytes, byte[]> {
        private ProcessorContext<Bytes, byte[]> context;
        private KeyValueStore<Bytes, byte[]> groups;

        @Override
        public void init(ProcessorContext<Bytes, byte[]> given) {
            context = given;
            groups = given.getStateStore(STORE);
            given.schedule(Duration.ofSeconds(5), PunctuationType.WALL_CLOCK_TIME, this::releaseOverdue);
        }

        @Override
        public void process(Record<Bytes, byte[]> item) {
            byte[] soFar = groups.get(item.key());
            ByteBuffer group = ByteBuffer.allocate((soFar == null ? HEAD : soFar.length) + 1 + item.value().length);
            if (soFar == null) {
                long deadline = context.currentSystemTimeMs() + Workload.TIMEOUT.toMillis();
                group.putLong(deadline).put((byte) 0).put((byte) '[');
            } else {
                group.put(soFar).put((byte) ',');
            }
            byte[] bytes = group.put(item.value()).array();
            if (++bytes[Long.BYTES] < Workload.SIZE) {
                groups.put(item.key(), bytes);
            } else {
                release(item.key(), bytes, item.timestamp());
            }
        }

        private void releaseOverdue(long now) {
            try (KeyValueIterator<Bytes, byte[]> all = groups.all()) {
                all.forEachRemaining(group -> {
                    if (ByteBuffer.wrap(group.value).getLong() <= now) {
                        release(group.key, group.value, now);
                    }
                });
            }
        }

        private void release(Bytes key, byte[] group, long time) {
            byte[] array = Arrays.copyOfRange(group, HEAD, group.length + 1);
            array[array.length - 1] = ']';
            groups.put(key, null);
            context.forward(new Record<>(key, array, time));
        }
    }
}

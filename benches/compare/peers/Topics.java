package peers;

import java.time.Duration;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Both ends of the standard workload from topic to topic.
 *
 * <p>Arguments: the broker, a new topic, and messages. With no more, it fills the topic with the input. Given a
 * contender's command too, it runs that, checks the groups that it commits to the topic, and prints messages a second.
 */
public final class Topics {
    static final int PARTITIONS = 2;
    private static final Duration PATIENCE = Duration.ofMinutes(10);

    private record Sample(long nanos, long offsets) {}

    private Topics() {}

    public static void main(String[] arguments) throws Exception {
        String broker = arguments[0];
        String topic = arguments[1];
        long messages = Workload.messages(arguments[2]);
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", broker))) {
            admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 1))).all().get();
            if (arguments.length == 3) {
                fill(broker, topic, messages);
                return;
            }
            List<TopicPartition> partitions =
                    IntStream.range(0, PARTITIONS).mapToObj(number -> new TopicPartition(topic, number)).toList();
            Process contender = new ProcessBuilder(Arrays.copyOfRange(arguments, 3, arguments.length))
                    .redirectOutput(ProcessBuilder.Redirect.DISCARD)
                    .redirectError(ProcessBuilder.Redirect.INHERIT)
                    .start();
            double rate;
            try {
                rate = watch(admin, partitions, messages / Workload.SIZE, contender);
                check(broker, partitions, messages / Workload.SIZE);
            } finally {
                contender.destroy();
                contender.waitFor();
            }
            admin.deleteTopics(List.of(topic)).all().get();
            System.out.println(rate * Workload.SIZE);
        }
    }

    private static void fill(String broker, String topic, long messages) {
        Map<String, Object> settings = Map.of("bootstrap.servers", broker, "batch.size", 256 << 10, "linger.ms", 50);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (long number = 0; number < messages; number++) {
                String key = Long.toString(Workload.groupOf(number));
                producer.send(new ProducerRecord<>(topic, key, Workload.json(number)));
            }
        }
    }

    /**
     * Gives groups a second, from the committed end offsets, since a reader would take a core from the contender. The
     * first third is not timed, nor the last commit, which may have waited for its interval with nothing to do.
     */
    private static double watch(Admin admin, List<TopicPartition> partitions, long groups, Process contender)
            throws Exception {
        var ends = partitions.stream().collect(Collectors.toMap(it -> it, it -> OffsetSpec.latest()));
        var committed = new ListOffsetsOptions(IsolationLevel.READ_COMMITTED);
        Sample warm = null;
        Sample last = new Sample(System.nanoTime(), 0);
        while (contender.isAlive() && System.nanoTime() - last.nanos() < PATIENCE.toNanos()) {
            Thread.sleep(25);
            var answers = admin.listOffsets(ends, committed).all().get().values();
            Sample now = new Sample(System.nanoTime(), answers.stream().mapToLong(it -> it.offset()).sum());
            if (now.offsets() >= groups) {
                // A run with too few commits for that is timed to its end.
                boolean isShort = warm == null || last.offsets() - warm.offsets() < groups / 4;
                Sample from = warm == null ? last : warm;
                Sample to = isShort ? now : last;
                return (to.offsets() - from.offsets()) * 1e9 / (to.nanos() - from.nanos());
            }
            if (now.offsets() > last.offsets()) {
                last = now;
                warm = warm == null && now.offsets() >= groups / 3 ? now : warm;
            }
        }
        throw new IllegalStateException("the contender stopped at offset " + last.offsets());
    }

    private static void check(String broker, List<TopicPartition> partitions, long groups) {
        Map<String, Object> settings = Map.of("bootstrap.servers", broker, "isolation.level", "read_committed");
        BitSet seen = new BitSet();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            long giveUpAt = System.nanoTime() + PATIENCE.toNanos();
            while (seen.nextClearBit(0) < groups) {
                if (System.nanoTime() > giveUpAt) {
                    throw new IllegalStateException("group " + seen.nextClearBit(0) + " is missing");
                }
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
                    int group = Integer.parseInt(record.key());
                    StringJoiner wanted = new StringJoiner(",", "[", "]");
                    for (int place = 0; place < Workload.SIZE; place++) {
                        wanted.add(Workload.json(Workload.numberIn(group, place)));
                    }
                    if (seen.get(group) || !wanted.toString().equals(record.value())) {
                        throw new IllegalStateException("group " + group + " is repeated or wrong");
                    }
                    seen.set(group);
                }
            }
        }
    }
}

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Apache's own clients, for the tests. It answers each line of JSON with one, until its input ends. */
public final class Client {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final int PATIENCE_MS = 300_000;

    private final String server;
    private final Admin admin;
    private final Map<String, KafkaProducer<byte[], byte[]>> transactions = new HashMap<>();

    private Client(String server) {
        this.server = server;
        this.admin = Admin.create(settings());
    }

    public static void main(String[] arguments) throws Exception {
        var client = new Client(arguments[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            ObjectNode answer = JSON.createObjectNode();
            try {
                answer.putPOJO("done", client.carryOut(JSON.readTree(line)));
            } catch (Exception cause) {
                answer.put("error", cause.toString());
            }
            output.println(JSON.writeValueAsString(answer));
        }
        Runtime.getRuntime().halt(0);
    }

    private Map<String, Object> settings() {
        // Each try at a broker that hangs costs 30 seconds, so the default limits allow only two.
        return new HashMap<>(Map.of("bootstrap.servers", server, "enable.metrics.push", false,
            "default.api.timeout.ms", PATIENCE_MS, "max.block.ms", PATIENCE_MS, "delivery.timeout.ms", PATIENCE_MS));
    }

    private Object carryOut(JsonNode request) throws Exception {
        String name = request.path("name").asText();
        int number = request.path("number").asInt();
        switch (request.get("do").asText()) {
            case "create" -> {
                Map<String, String> settings = new HashMap<>();
                request.path("settings").properties().forEach(it -> settings.put(it.getKey(), it.getValue().asText()));
                var topic = new NewTopic(name, Optional.of(number), Optional.empty()).configs(settings);
                awaitTopic(admin.createTopics(List.of(topic)).topicId(name).get());
            }
            case "delete" -> admin.deleteTopics(List.of(name)).all().get();
            case "grow" -> admin.createPartitions(Map.of(name, NewPartitions.increaseTo(number))).all().get();
            case "trim" -> admin.deleteRecords(
                Map.of(new TopicPartition(name, 0), RecordsToDelete.beforeOffset(number))).all().get();
            case "user" -> {
                var mechanism = ScramMechanism.fromMechanismName(request.get("mechanism").asText());
                admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(
                    name, new ScramCredentialInfo(mechanism, 4096), request.get("password").asText()))).all().get();
            }
            case "allow" -> {
                var kind = ResourceType.valueOf(request.get("kind").asText());
                var operation = AclOperation.valueOf(request.get("operation").asText());
                admin.createAcls(List.of(new AclBinding(
                    new ResourcePattern(kind, request.get("prefix").asText(), PatternType.PREFIXED),
                    new AccessControlEntry("User:" + name, "*", operation, AclPermissionType.ALLOW)))).all().get();
            }
            case "quota" -> admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
                new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, name)),
                List.of(new ClientQuotaAlteration.Op("producer_byte_rate", (double) number))))).all().get();
            case "lagging" -> {
                var topics = admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
                return admin.describeTopics(topics).allTopicNames().get().values().stream()
                    .flatMap(it -> it.partitions().stream())
                    .filter(it -> it.isr().size() < it.replicas().size()).count();
            }
            case "elect" -> admin.electLeaders(ElectionType.PREFERRED, null).partitions().get();
            case "send" -> send(name, request);
            case "commit" -> {
                try (var producer = transactions.remove(name)) {
                    producer.commitTransaction();
                }
            }
            case "abort" -> {
                try (var producer = transactions.remove(name)) {
                    producer.abortTransaction();
                }
            }
            case "read" -> {
                return read(name);
            }
            case "offsets" -> {
                Map<String, Long> offsets = new TreeMap<>();
                admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get()
                    .forEach((partition, it) -> offsets.put(partition.toString(), it == null ? null : it.offset()));
                return offsets;
            }
            default -> throw new IllegalArgumentException(request.toString());
        }
        return null;
    }

    /** The controller answers before the broker has heard of the topic. */
    private void awaitTopic(Uuid id) throws Exception {
        while (admin.listTopics().listings().get().stream().noneMatch(it -> it.topicId().equals(id))) {
            Thread.sleep(10);
        }
    }

    /** Records that name a transaction wait in it for a commit or an abort. */
    private void send(String topic, JsonNode request) throws Exception {
        String transaction = request.path("transaction").textValue();
        var producer = transactions.get(transaction);
        if (producer == null) {
            var settings = settings();
            // A partition takes a new producer's second batch even if it has just refused the first, as
            // while its leader moves. The first is then out of order for ever (KAFKA-15591).
            settings.put("max.in.flight.requests.per.connection", 1);
            settings.put("compression.type", request.path("compression").asText("none"));
            if (transaction != null) {
                settings.put("transactional.id", transaction);
                settings.put("transaction.timeout.ms", 600_000);
            }
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            if (transaction != null) {
                producer.initTransactions();
                producer.beginTransaction();
                transactions.put(transaction, producer);
            }
        }
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        for (JsonNode it : request.get("records")) {
            Integer partition = it.has("partition") ? Integer.valueOf(it.get("partition").asInt()) : null;
            Long time = it.has("timestamp") ? Long.valueOf(it.get("timestamp").asLong()) : null;
            var made = new ProducerRecord<>(topic, partition, time, bytes(it.path("key")), bytes(it.path("value")));
            it.path("headers").forEach(header -> made.headers().add(header.get(0).asText(), bytes(header.get(1))));
            sent.add(producer.send(made));
        }
        producer.flush();
        for (var confirmation : sent) {
            confirmation.get();
        }
        if (transaction == null) {
            producer.close();
        }
    }

    /** Every committed record, up to the first open transaction. */
    private List<ObjectNode> read(String topic) {
        var settings = settings();
        settings.put("isolation.level", "read_committed");
        settings.put("allow.auto.create.topics", false);
        settings.put("fetch.max.wait.ms", 10);
        List<ObjectNode> records = new ArrayList<>();
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream()
                .map(it -> new TopicPartition(topic, it.partition())).toList();
            consumer.assign(partitions);
            var ends = consumer.endOffsets(partitions);
            partitions.forEach(it -> consumer.seekToBeginning(List.of(it)));
            while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
                consumer.poll(Duration.ofMillis(50)).forEach(it -> records.add(describe(it)));
            }
        }
        return records;
    }

    private static ObjectNode describe(ConsumerRecord<byte[], byte[]> found) {
        ObjectNode node = JSON.createObjectNode().put("partition", found.partition()).put("offset", found.offset());
        node.put("key", text(found.key())).put("value", text(found.value()));
        ObjectNode headers = node.putObject("headers");
        for (Header header : found.headers()) {
            headers.put(header.key(), text(header.value()));
        }
        return node;
    }

    /** Text, {"hex": digits}, or null. */
    private static byte[] bytes(JsonNode value) {
        if (value.isObject()) {
            return HexFormat.of().parseHex(value.get("hex").asText());
        }
        return value.isTextual() ? value.asText().getBytes(StandardCharsets.UTF_8) : null;
    }

    private static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}

import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Kafka's Java client, for one producer and one consumer on a topic of one partition. */
final class KafkaDriver implements Driver {
    private static final int RECORD_OVERHEAD_BYTES = 16;
    private static final int SOCKET_BUFFER_OF_THE_SYSTEM = -1;

    private final Endpoint endpoint;
    private final Workload workload;
    private final Deque<Closeable> opened = new ArrayDeque<>();

    KafkaDriver(Endpoint endpoint, Workload workload) {
        if (workload.producers() > 1 || workload.consumers() > 1) {
            throw new IllegalArgumentException("Kafka's driver has one producer and one consumer");
        }
        this.endpoint = endpoint;
        this.workload = workload;
    }

    @Override
    public void create() throws Exception {
        try (Admin admin = connectAdmin()) {
            admin.createTopics(List.of(new NewTopic(workload.name(), 1, (short) endpoint.copies()))).all().get();
        }
    }

    @Override
    public Producers openProducers() {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", endpoint.address(),
                "acks", "all",
                "batch.size", workload.batchMessages() * (workload.payloadBytes() + RECORD_OVERHEAD_BYTES),
                "linger.ms", workload.isBatched() ? 1 : 0,
                "send.buffer.bytes", SOCKET_BUFFER_OF_THE_SYSTEM);
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        opened.push(producer::close);
        return (index, sequence, payload, receipt) -> producer.send(
                new ProducerRecord<>(workload.name(), 0, null, payload), (place, failure) -> receipt.settle(failure));
    }

    @Override
    public void startConsumers(Audit audit) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", endpoint.address(),
                "group.id", workload.name(),
                "auto.commit.interval.ms", 100,
                "max.poll.records", 10_000,
                "max.partition.fetch.bytes", 4 << 20,
                "receive.buffer.bytes", SOCKET_BUFFER_OF_THE_SYSTEM);
        var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        opened.push(consumer::close);
        TopicPartition partition = new TopicPartition(workload.name(), 0);
        consumer.assign(List.of(partition));
        consumer.seek(partition, 0);
        // This waits for the group's coordinator, which the first group on a broker has to create.
        consumer.commitSync();
        Poller.Step poll = () -> consumer.poll(Duration.ofMillis(100)).forEach(record -> audit.receive(record.value()));
        opened.push(new Poller(poll, audit.deliveries::fail)::stop);
    }

    @Override
    public void remove() throws Exception {
        try (Admin admin = connectAdmin()) {
            admin.deleteTopics(List.of(workload.name())).all().get();
        }
    }

    @Override
    public void close() throws IOException {
        for (Closeable part : opened) {
            part.close();
        }
    }

    private Admin connectAdmin() {
        return Admin.create(Map.<String, Object>of("bootstrap.servers", endpoint.address()));
    }
}

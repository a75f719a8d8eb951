import io.nats.client.Connection;
import io.nats.client.ConsumeOptions;
import io.nats.client.Dispatcher;
import io.nats.client.JetStreamApiException;
import io.nats.client.JetStreamManagement;
import io.nats.client.Message;
import io.nats.client.Nats;
import io.nats.client.Options;
import io.nats.client.api.AckPolicy;
import io.nats.client.api.ConsumerConfiguration;
import io.nats.client.api.StorageType;
import io.nats.client.api.StreamConfiguration;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.IntStream;

/**
 * NATS's Java client, on one JetStream stream. NATS has nothing like Key_Shared, so each key is hashed to one of as
 * many subjects as there are consumers, and each consumer has a subject to itself.
 */
final class NatsDriver implements Driver {
    private static final int MESSAGES_PER_ACK = 256;
    private static final int PULLED_MESSAGES = 4096;
    private static final int BUFFER_BYTES = 256 << 10;

    private final Endpoint endpoint;
    private final Workload workload;
    private final String[] subjects;
    private final List<Connection> connections = new ArrayList<>();

    NatsDriver(Endpoint endpoint, Workload workload) {
        if (workload.topics() > 1) {
            throw new IllegalArgumentException("NATS's driver has one stream");
        }
        this.endpoint = endpoint;
        this.workload = workload;
        subjects = IntStream.range(0, workload.consumers()).mapToObj(index -> "s." + workload.name() + "." + index)
                .toArray(String[]::new);
    }

    @Override
    public void create() throws IOException, InterruptedException, JetStreamApiException {
        JetStreamManagement management = connect().jetStreamManagement();
        management.addStream(StreamConfiguration.builder()
                .name(workload.name())
                .subjects(subjects)
                .storageType(StorageType.File)
                .replicas(endpoint.copies())
                .build());
        for (int index = 0; index < subjects.length; index++) {
            management.addOrUpdateConsumer(workload.name(), ConsumerConfiguration.builder()
                    .durable(consumerName(index))
                    .filterSubject(subjects[index])
                    .ackPolicy(AckPolicy.All)
                    .ackWait(Duration.ofHours(1))
                    .maxAckPending(-1)
                    .build());
        }
    }

    @Override
    public Producers openProducers() throws IOException, InterruptedException {
        List<Lane> lanes = new ArrayList<>();
        for (int index = 0; index < workload.connections(); index++) {
            lanes.add(new Lane(connect()));
        }
        return (producer, sequence, payload, receipt) ->
                lanes.get(producer % lanes.size()).send(subjects[sequence % subjects.length], payload, receipt);
    }

    @Override
    public void startConsumers(Audit audit) throws IOException, InterruptedException, JetStreamApiException {
        ConsumeOptions pulls = ConsumeOptions.builder().batchSize(PULLED_MESSAGES).build();
        for (int first = 0; first < workload.connections(); first++) {
            Connection connection = connect();
            Dispatcher dispatcher = connection.createDispatcher();
            for (int index = first; index < subjects.length; index += workload.connections()) {
                int[] received = {0};
                var consumer = connection.getConsumerContext(workload.name(), consumerName(index));
                consumer.consume(pulls, dispatcher, message -> {
                    audit.receive(ByteBuffer.wrap(message.getData()));
                    if (++received[0] % MESSAGES_PER_ACK == 0) {
                        message.ack();
                    }
                });
            }
        }
    }

    @Override
    public void close() throws IOException {
        try {
            for (Connection connection : connections) {
                connection.close();
            }
        } catch (InterruptedException interruption) {
            throw new InterruptedIOException(interruption.toString());
        }
    }

    private Connection connect() throws IOException, InterruptedException {
        Connection connection = Nats.connect(Options.builder()
                .server("nats://" + endpoint.address())
                .bufferSize(BUFFER_BYTES)
                .maxMessagesInOutgoingQueue(2 * workload.inFlight() + PULLED_MESSAGES)
                .noReconnect()
                .build());
        connections.add(connection);
        return connection;
    }

    private static String consumerName(int index) {
        return "bench-" + index;
    }

    /**
     * Publishes on one connection. A stream answers in order, so one inbox and a queue match the receipts. The
     * client's publishAsync makes an inbox, two futures and a parsed object for each, which would be held against NATS.
     */
    private static final class Lane {
        private final Connection connection;
        private final String inbox;
        private final Queue<Receipt> unanswered = new ConcurrentLinkedQueue<>();

        Lane(Connection connection) {
            this.connection = connection;
            inbox = connection.createInbox();
            connection.createDispatcher(this::settle).subscribe(inbox);
        }

        void send(String subject, byte[] payload, Receipt receipt) {
            unanswered.add(receipt);
            connection.publish(subject, inbox, payload);
        }

        private void settle(Message answer) {
            String text = new String(answer.getData(), StandardCharsets.ISO_8859_1);
            boolean isStored = text.contains("\"seq\"") && !text.contains("\"error\"");
            unanswered.remove().settle(isStored ? null : new IOException("NATS answered " + answer));
        }
    }
}

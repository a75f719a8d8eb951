import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientSharedResources;
import org.apache.pulsar.client.api.PulsarClientSharedResources.SharedResource;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SizeUnit;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.TypedMessageBuilder;

/** Pulsar's Java client, with the same settings for Pulsar and for Geminga. */
final class PulsarDriver implements Driver {
    private static final int OPENED_AT_ONCE = 250;
    private static final int RECEIVER_QUEUE_BYTES = 16 << 20;
    private static final int RECEIVER_QUEUE_MESSAGES_MAX = 10_000;
    // Apart, as in two applications. They outlive the clients, which would take two seconds each to stop their own.
    private static final PulsarClientSharedResources PRODUCER_THREADS = startThreads();
    private static final PulsarClientSharedResources CONSUMER_THREADS = startThreads();

    private final Endpoint endpoint;
    private final Workload workload;
    private final List<PulsarClient> clients = new ArrayList<>();

    PulsarDriver(Endpoint endpoint, Workload workload) {
        this.endpoint = endpoint;
        this.workload = workload;
    }

    @Override
    public void create() throws Exception {
        // Live consumers make the subscriptions themselves, before the first publish.
        if (!workload.consumesLive()) {
            PulsarClient client = connect(CONSUMER_THREADS);
            openAll(workload.topics(), topic ->
                    describeConsumer(client, topic).subscribeAsync().thenCompose(Consumer::closeAsync));
        }
    }

    @Override
    public Producers openProducers() throws Exception {
        PulsarClient client = connect(PRODUCER_THREADS);
        List<Producer<byte[]>> producers = openAll(workload.producers(), producer -> client.newProducer()
                .topic(topicName(producer % workload.topics()))
                .enableBatching(workload.isBatched() && !workload.packsBatches())
                .batchingMaxMessages(workload.batchMessages())
                .batchingMaxBytes(workload.batchMessages() * workload.payloadBytes())
                .batchingMaxPublishDelay(1, TimeUnit.MILLISECONDS)
                .sendTimeout(0, TimeUnit.SECONDS)
                .createAsync());
        if (workload.packsBatches()) {
            return new BatchPacker(producers.get(0), workload);
        }
        String[] keys = IntStream.range(0, workload.sequences()).mapToObj(key -> "key-" + key).toArray(String[]::new);
        return (producer, sequence, payload, receipt) -> {
            TypedMessageBuilder<byte[]> message = producers.get(producer).newMessage().value(payload);
            if (workload.isKeyed()) {
                message.key(keys[sequence]);
            }
            message.sendAsync().whenComplete((id, failure) -> receipt.settle(failure));
        };
    }

    @Override
    public void startConsumers(Audit audit) throws Exception {
        PulsarClient client = connect(CONSUMER_THREADS);
        openAll(workload.topics() * workload.consumers(), index -> {
            ConsumerBuilder<ByteBuffer> builder = describeConsumer(client, index % workload.topics());
            if (workload.isBatched()) {
                builder.messagePayloadProcessor(new BatchAuditor(audit));
            }
            return builder.messageListener((consumer, message) -> receive(consumer, message, audit)).subscribeAsync();
        });
    }

    @Override
    public void remove() throws IOException {
        for (int topic = 0; topic < workload.topics(); topic++) {
            String path = "/admin/v2/persistent/public/default/" + topicName(topic) + "?force=true";
            var request = (HttpURLConnection) URI.create(endpoint.httpUrl() + path).toURL().openConnection();
            request.setRequestMethod("DELETE");
            request.getInputStream().close();
        }
    }

    @Override
    public void close() throws IOException {
        for (PulsarClient client : clients) {
            // Closing thousands of producers and consumers one by one takes longer than the measurement.
            if (workload.topics() > 1) {
                client.shutdown();
            } else {
                client.close();
            }
        }
    }

    private static PulsarClientSharedResources startThreads() {
        return PulsarClientSharedResources.builder()
                .configureEventLoop(loop -> loop.numberOfThreads(1))
                .configureThreadPool(SharedResource.InternalExecutor, pool -> pool.numberOfThreads(1))
                .configureThreadPool(SharedResource.ListenerExecutor, pool -> pool.numberOfThreads(1))
                .build();
    }

    private PulsarClient connect(PulsarClientSharedResources threads) throws PulsarClientException {
        PulsarClient client = PulsarClient.builder()
                .serviceUrl("pulsar://" + endpoint.address())
                .connectionsPerBroker(workload.connections())
                .sharedResources(threads)
                .memoryLimit(0, SizeUnit.BYTES)
                .build();
        clients.add(client);
        return client;
    }

    private ConsumerBuilder<ByteBuffer> describeConsumer(PulsarClient client, int topic) {
        int queue = Math.min(RECEIVER_QUEUE_BYTES / workload.payloadBytes(), RECEIVER_QUEUE_MESSAGES_MAX);
        boolean isOneOfMany = workload.topics() * workload.consumers() > 1;
        return client.newConsumer(Schema.BYTEBUFFER)
                .topic(topicName(topic))
                .subscriptionName("bench")
                .subscriptionType(workload.isKeyed() ? SubscriptionType.Key_Shared : SubscriptionType.Exclusive)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .receiverQueueSize(isOneOfMany ? Math.min(queue, 1000) : queue)
                // Grouping takes a timer for each consumer, which at thousands of topics outweighs the messages.
                .acknowledgmentGroupTime(workload.topics() > 1 ? 0 : 100, TimeUnit.MILLISECONDS)
                .poolMessages(true);
    }

    private void receive(Consumer<ByteBuffer> consumer, Message<ByteBuffer> message, Audit audit) {
        try {
            if (!workload.isBatched()) {
                audit.receive(message.getValue());
            }
            MessageId id = message.getMessageId();
            var done = workload.isKeyed() ? consumer.acknowledgeAsync(id) : consumer.acknowledgeCumulativeAsync(id);
            done.exceptionally(failure -> {
                audit.deliveries.fail(failure);
                return null;
            });
        } finally {
            message.release();
        }
    }

    private String topicName(int topic) {
        return workload.name() + "-" + topic;
    }

    private static <T> List<T> openAll(int count, IntFunction<CompletableFuture<T>> open) throws Exception {
        List<T> opened = new ArrayList<>();
        for (int first = 0; first < count; first += OPENED_AT_ONCE) {
            var group = IntStream.range(first, Math.min(count, first + OPENED_AT_ONCE)).mapToObj(open).toList();
            for (CompletableFuture<T> opening : group) {
                opened.add(opening.get());
            }
        }
        return opened;
    }
}

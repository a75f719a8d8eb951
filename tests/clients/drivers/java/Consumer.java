package driver;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.ConsumerEventListener;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.KeySharedPolicy;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

final class Consumer implements Call.Handle {
    record Options(
            String subscription,
            String start,
            SubscriptionType type,
            String name,
            Integer queue,
            int priority,
            @JsonProperty("is_pattern") boolean isPattern,
            List<int[]> ranges,
            @JsonProperty("index_acks") boolean indexAcks,
            boolean receipts,
            @JsonProperty("dead_letters") String deadLetters,
            @JsonProperty("is_replicated") boolean isReplicated,
            boolean retries,
            boolean compacted,
            Map<String, String> properties,
            Schemas schema,
            String keys) {

        ConsumerBuilder<Object> build(PulsarClient client, String topic) {
            var builder = client.newConsumer(Schemas.build(schema))
                    .subscriptionName(subscription)
                    .enableRetry(retries)
                    .readCompacted(compacted)
                    .priorityLevel(priority)
                    .enableBatchIndexAcknowledgment(indexAcks)
                    .isAckReceiptEnabled(receipts)
                    .acknowledgmentGroupTime(0, TimeUnit.SECONDS)
                    .negativeAckRedeliveryDelay(10, TimeUnit.MILLISECONDS)
                    // So that only the broker's watcher can tell of a new topic.
                    .patternAutoDiscoveryPeriod(1, TimeUnit.HOURS);
            builder = isPattern ? builder.topicsPattern(topic) : builder.topic(topic);
            if (start.equals("earliest")) builder.subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
            if (type != null) builder.subscriptionType(type);
            if (name != null) builder.consumerName(name);
            if (properties != null) builder.subscriptionProperties(properties);
            if (queue != null) builder.receiverQueueSize(queue);
            if (isReplicated) builder.replicateSubscriptionState(true);
            if (keys != null) builder.defaultCryptoKeyReader("file://" + keys + "/private.pem");
            if (ranges != null) {
                var list = ranges.stream().map(it -> Range.of(it[0], it[1])).toList();
                builder.keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(list));
            }
            if (deadLetters != null) {
                var policy = DeadLetterPolicy.builder().maxRedeliverCount(1).deadLetterTopic(deadLetters);
                builder.deadLetterPolicy(policy.initialSubscriptionName("first").build());
            }
            return builder;
        }
    }

    private record Listener(List<String> events) implements ConsumerEventListener {
        @Override
        public void becameActive(org.apache.pulsar.client.api.Consumer<?> consumer, int partition) {
            events.add("active");
        }

        @Override
        public void becameInactive(org.apache.pulsar.client.api.Consumer<?> consumer, int partition) {
            events.add("inactive");
        }
    }

    private final org.apache.pulsar.client.api.Consumer<Object> inner;
    private final boolean hasSchema;
    private final List<Message<Object>> received = new ArrayList<>();
    private final List<String> events = new CopyOnWriteArrayList<>();

    Consumer(PulsarClient client, String topic, Options options) throws PulsarClientException {
        var builder = options.build(client, topic);
        if (options.type() == SubscriptionType.Failover) builder.consumerEventListener(new Listener(events));
        inner = builder.subscribe();
        hasSchema = options.schema() != null;
    }

    public Map<String, Object> receive(int millis) throws PulsarClientException {
        var message = inner.receive(millis, TimeUnit.MILLISECONDS);
        if (message == null) return null;
        var fields = Messages.show(message);
        if (hasSchema) fields.put("value", Schemas.show(message.getValue()));
        fields.put("number", received.size());
        received.add(message);
        return fields;
    }

    public void ack(int number) throws PulsarClientException {
        inner.acknowledge(received.get(number));
    }

    public void ackCumulative(int number) throws PulsarClientException {
        inner.acknowledgeCumulative(received.get(number));
    }

    public void nack(int number) {
        inner.negativeAcknowledge(received.get(number));
    }

    public void retry(int number, long millis) throws PulsarClientException {
        inner.reconsumeLater(received.get(number), millis, TimeUnit.MILLISECONDS);
    }

    public void redeliver() {
        inner.redeliverUnacknowledgedMessages();
    }

    public void seekId(MessageId id) throws PulsarClientException {
        inner.seek(id);
    }

    public void seekTime(long millis) throws PulsarClientException {
        inner.seek(millis);
    }

    public MessageId lastId() throws PulsarClientException {
        return inner.getLastMessageIds().get(0);
    }

    public boolean hasReachedEnd() {
        return inner.hasReachedEndOfTopic();
    }

    public List<String> events() {
        return events;
    }

    public void unsubscribe() throws PulsarClientException {
        inner.unsubscribe();
    }

    public void unsubscribeByForce() throws PulsarClientException {
        inner.unsubscribe(true);
    }

    public void close() throws PulsarClientException {
        inner.close();
    }
}

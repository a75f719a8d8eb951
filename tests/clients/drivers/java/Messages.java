package driver;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.TypedMessageBuilder;

/** Messages and their ids, to and from JSON. */
final class Messages {
    private Messages() {}

    record Outgoing(
            byte[] payload,
            JsonNode value,
            String key,
            @JsonProperty("ordering_key") String orderingKey,
            Map<String, String> properties,
            @JsonProperty("event_time") long eventTime,
            long delay) {

        TypedMessageBuilder<Object> fill(TypedMessageBuilder<Object> message, Schemas schema) {
            message.value(schema == null ? payload : schema.valueOf(value));
            if (key != null) message.key(key);
            if (orderingKey != null) message.orderingKey(orderingKey.getBytes(StandardCharsets.UTF_8));
            if (properties != null) message.properties(properties);
            if (eventTime > 0) message.eventTime(eventTime);
            if (delay > 0) message.deliverAfter(delay, TimeUnit.MILLISECONDS);
            return message;
        }
    }

    static MessageId idOf(String text) throws IOException {
        return switch (text) {
            case "earliest" -> MessageId.earliest;
            case "latest" -> MessageId.latest;
            default -> MessageId.fromByteArray(Base64.getDecoder().decode(text));
        };
    }

    static Map<String, Object> showId(MessageId id) {
        var it = (MessageIdAdv) id;
        return Map.of(
                "ledger", it.getLedgerId(),
                "entry", it.getEntryId(),
                "partition", it.getPartitionIndex(),
                "index", it.getBatchIndex(),
                "text", it.toByteArray());
    }

    static Map<String, Object> show(Message<?> it) {
        var fields = new HashMap<String, Object>();
        fields.put("id", it.getMessageId());
        fields.put("topic", it.getTopicName());
        fields.put("payload", it.getData());
        fields.put("key", it.getKey());
        fields.put("properties", it.getProperties());
        fields.put("event_time", it.getEventTime());
        fields.put("publish_time", it.getPublishTime());
        fields.put("redeliveries", it.getRedeliveryCount());
        if (it.hasOrderingKey()) fields.put("ordering_key", new String(it.getOrderingKey(), StandardCharsets.UTF_8));
        var version = it.getSchemaVersion();
        if (version != null && version.length > 0) fields.put("schema_version", ByteBuffer.wrap(version).getLong());
        return fields;
    }
}

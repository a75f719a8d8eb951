import io.netty.buffer.ByteBuf;
import java.util.function.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessagePayload;
import org.apache.pulsar.client.api.MessagePayloadContext;
import org.apache.pulsar.client.api.MessagePayloadProcessor;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.impl.MessagePayloadUtils;
import org.apache.pulsar.common.api.proto.SingleMessageMetadata;

/**
 * Audits each message of a Pulsar batch where it lies, and hands on only the last, to be acknowledged. Making an
 * object of each and passing it through two threads costs the client more than the message costs a broker.
 */
record BatchAuditor(Audit audit) implements MessagePayloadProcessor {
    @Override
    public <T> void process(
            MessagePayload payload, MessagePayloadContext context, Schema<T> schema, Consumer<Message<T>> handOn) {
        ByteBuf entry = MessagePayloadUtils.convertToByteBuf(payload);
        try {
            if (!context.isBatch()) {
                audit.receive(entry.nioBuffer());
                handOn.accept(context.asSingleMessage(payload, schema));
                return;
            }
            int count = context.getNumMessages();
            SingleMessageMetadata metadata = new SingleMessageMetadata();
            for (int index = 0; index < count - 1; index++) {
                auditNext(entry, metadata);
                // This returns the message's permit to the broker.
                handOn.accept(null);
            }
            auditNext(entry.duplicate(), metadata);
            handOn.accept(context.getMessageAt(count - 1, count, payload, true, schema));
        } catch (RuntimeException failure) {
            audit.deliveries.fail(failure);
        } finally {
            entry.release();
        }
    }

    private void auditNext(ByteBuf entry, SingleMessageMetadata metadata) {
        metadata.parseFrom(entry, entry.readInt());
        audit.receive(entry.nioBuffer(entry.readerIndex(), metadata.getPayloadSize()));
        entry.skipBytes(metadata.getPayloadSize());
    }
}

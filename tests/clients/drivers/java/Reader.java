package driver;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Range;

record Reader(org.apache.pulsar.client.api.Reader<byte[]> inner) implements Call.Handle {
    /** `rollback` is a number of seconds before now to start from. */
    record Options(MessageId start, boolean inclusive, boolean compacted, long rollback, List<int[]> ranges) {}

    static Reader open(PulsarClient client, String topic, Options options) throws PulsarClientException {
        var builder = client.newReader().topic(topic).readCompacted(options.compacted());
        if (options.rollback() > 0) {
            builder.startMessageFromRollbackDuration(options.rollback(), TimeUnit.SECONDS);
        } else {
            builder.startMessageId(options.start());
        }
        if (options.inclusive()) builder.startMessageIdInclusive();
        if (options.ranges() != null) {
            builder.keyHashRange(options.ranges().stream().map(it -> Range.of(it[0], it[1])).toArray(Range[]::new));
        }
        return new Reader(builder.create());
    }

    public Message<byte[]> receive(int millis) throws PulsarClientException {
        return inner.readNext(millis, TimeUnit.MILLISECONDS);
    }

    public boolean hasNext() throws PulsarClientException {
        return inner.hasMessageAvailable();
    }

    public boolean hasReachedEnd() {
        return inner.hasReachedEndOfTopic();
    }

    public void seekId(MessageId id) throws PulsarClientException {
        inner.seek(id);
    }

    public void seekTime(long millis) throws PulsarClientException {
        inner.seek(millis);
    }

    public void close() throws IOException {
        inner.close();
    }
}

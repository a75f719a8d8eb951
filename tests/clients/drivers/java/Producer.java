package driver;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

record Producer(org.apache.pulsar.client.api.Producer<Object> inner, Schemas schema) implements Call.Handle {
    record Options(
            String name,
            CompressionType compression,
            int batch,
            int chunk,
            ProducerAccessMode access,
            Schemas schema,
            String keys,
            boolean patient) {}

    static Producer open(PulsarClient client, String topic, Options options) throws PulsarClientException {
        var builder = client.newProducer(Schemas.build(options.schema()))
                .topic(topic)
                .blockIfQueueFull(true)
                .enableBatching(options.batch() > 0)
                .batchingMaxPublishDelay(1, TimeUnit.HOURS)
                .compressionMinMsgBodySize(0);
        if (options.name() != null) builder.producerName(options.name());
        if (options.compression() != null) builder.compressionType(options.compression());
        if (options.batch() > 0) builder.batchingMaxMessages(options.batch());
        if (options.chunk() > 0) builder.enableChunking(true).chunkMaxMessageSize(options.chunk());
        if (options.access() != null) builder.accessMode(options.access());
        if (options.patient()) builder.sendTimeout(0, TimeUnit.SECONDS);
        if (options.keys() != null) {
            builder.addEncryptionKey("app").defaultCryptoKeyReader("file://" + options.keys() + "/public.pem");
        }
        return new Producer(builder.create(), options.schema());
    }

    public List<MessageId> send(List<Messages.Outgoing> messages) throws ExecutionException, InterruptedException {
        var receipts = messages.stream().map(it -> it.fill(inner.newMessage(), schema).sendAsync()).toList();
        inner.flushAsync();
        var ids = new ArrayList<MessageId>();
        for (var receipt : receipts) ids.add(receipt.get());
        return ids;
    }

    /** Sends one message with a schema other than the producer's. */
    public MessageId sendAs(Schemas other, Messages.Outgoing message) throws PulsarClientException {
        return message.fill(inner.newMessage(Schemas.build(other)), other).send();
    }

    public String name() {
        return inner.getProducerName();
    }

    public void close() throws PulsarClientException {
        inner.close();
    }
}

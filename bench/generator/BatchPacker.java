import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.impl.TypedMessageBuilderImpl;
import org.apache.pulsar.common.api.proto.SingleMessageMetadata;

/**
 * Packs Pulsar batches itself, and gives each to the client as one entry, as Pulsar's replicator does. A broker cannot
 * tell them from the client's own, but they cost the generator far less, which leaves the cores to the broker.
 */
final class BatchPacker implements Driver.Producers {
    private final Producer<byte[]> producer;
    private final int batchMessages;
    private final byte[] header;
    private final int memberBytes;
    /** The client reads a batch until its receipt, so one is reused only when a whole window has followed it. */
    private final byte[][] batches;
    private int batchesSent;
    private List<Driver.Receipt> receipts = new ArrayList<>();

    /** The producer must have its own batching off. */
    BatchPacker(Producer<byte[]> producer, Workload workload) {
        if (workload.producers() > 1 || workload.rate() > 0) {
            throw new IllegalArgumentException("batches are packed for one producer that sends flat out");
        }
        this.producer = producer;
        batchMessages = workload.batchMessages();
        byte[] metadata = new SingleMessageMetadata().setPayloadSize(workload.payloadBytes()).toByteArray();
        header = ByteBuffer.allocate(Integer.BYTES + metadata.length).putInt(metadata.length).put(metadata).array();
        memberBytes = header.length + workload.payloadBytes();
        batches = new byte[workload.inFlight() / batchMessages + 2][batchMessages * memberBytes];
    }

    @Override
    public void send(int index, int sequence, byte[] payload, Driver.Receipt receipt) {
        int start = receipts.size() * memberBytes;
        System.arraycopy(header, 0, openBatch(), start, header.length);
        System.arraycopy(payload, 0, openBatch(), start + header.length, payload.length);
        receipts.add(receipt);
        if (receipts.size() == batchMessages) {
            sendBatch(openBatch());
            batchesSent++;
        }
    }

    @Override
    public void flush() {
        if (!receipts.isEmpty()) {
            sendBatch(Arrays.copyOf(openBatch(), receipts.size() * memberBytes));
        }
    }

    private byte[] openBatch() {
        return batches[batchesSent % batches.length];
    }

    private void sendBatch(byte[] batch) {
        List<Driver.Receipt> members = receipts;
        receipts = new ArrayList<>(batchMessages);
        var entry = (TypedMessageBuilderImpl<byte[]>) producer.newMessage();
        entry.getMetadataBuilder().setNumMessagesInBatch(members.size());
        entry.value(batch).sendAsync().whenComplete((id, failure) -> members.forEach(member -> member.settle(failure)));
    }
}

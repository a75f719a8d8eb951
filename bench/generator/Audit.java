import java.nio.ByteBuffer;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLongArray;

/** Checks what consumers receive. Each sequence must count up from zero, so the right total means none is missing. */
final class Audit {
    final Tally deliveries = new Tally("deliveries");

    private final Workload workload;
    private final AtomicLongArray expected;

    Audit(Workload workload) {
        this.workload = workload;
        expected = new AtomicLongArray(workload.sequences());
    }

    void receive(ByteBuffer payload) {
        if (payload.remaining() != workload.payloadBytes() || Payloads.sequenceOf(payload) >= expected.length()) {
            deliveries.fail(new IllegalStateException("a payload of " + payload.remaining() + " bytes is not ours"));
            return;
        }
        int sequence = Payloads.sequenceOf(payload);
        long number = Payloads.numberOf(payload);
        long next = expected.getAndIncrement(sequence);
        if (number != next) {
            deliveries.fail(new IllegalStateException("sequence " + sequence + " has " + number + " for " + next));
            return;
        }
        if (workload.consumesLive()) {
            deliveries.recordLatency(Payloads.dueNanosOf(payload));
        }
        deliveries.add();
    }

    void awaitExactly(long published) throws InterruptedException, TimeoutException {
        deliveries.await(published);
        if (deliveries.count() != published) {
            throw new IllegalStateException(deliveries.count() + " messages came, but " + published + " were sent");
        }
    }
}

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Makes and reads payloads. One holds its sequence and its number in it, the time at which it was due, and random
 * bytes. The first field is laid out so that what `geminga perf produce` sends reads as sequence 0.
 */
final class Payloads {
    private static final int NUMBER_BITS = 40;
    private static final VarHandle LONGS = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final byte[] template;

    Payloads(int bytes) {
        template = new byte[bytes];
        ThreadLocalRandom.current().nextBytes(template);
    }

    byte[] make(int sequence, long number, long dueNanos) {
        byte[] payload = template.clone();
        LONGS.set(payload, 0, (long) sequence << NUMBER_BITS | number);
        LONGS.set(payload, Long.BYTES, dueNanos);
        return payload;
    }

    static int sequenceOf(ByteBuffer payload) {
        return (int) (field(payload, 0) >>> NUMBER_BITS);
    }

    static long numberOf(ByteBuffer payload) {
        return field(payload, 0) & ((1L << NUMBER_BITS) - 1);
    }

    static long dueNanosOf(ByteBuffer payload) {
        return field(payload, 1);
    }

    private static long field(ByteBuffer payload, int index) {
        return payload.order(ByteOrder.LITTLE_ENDIAN).getLong(payload.position() + index * Long.BYTES);
    }
}

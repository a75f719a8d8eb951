import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.Recorder;

/** Counts what has completed, with its latencies and the first failure. Any thread may add to it. */
final class Tally {
    private static final long SILENCE_MAX_NANOS = TimeUnit.SECONDS.toNanos(60);
    private static final long POLL_MILLIS = 5;

    private final String subject;
    private final AtomicLong count = new AtomicLong();
    private final Recorder latencies = new Recorder(3);
    private final AtomicReference<Throwable> failure = new AtomicReference<>();

    Tally(String subject) {
        this.subject = subject;
    }

    long add() {
        return count.incrementAndGet();
    }

    void recordLatency(long dueNanos) {
        latencies.recordValue(TimeUnit.NANOSECONDS.toMicros(System.nanoTime() - dueNanos));
    }

    void fail(Throwable cause) {
        failure.compareAndSet(null, cause);
    }

    long count() {
        return count.get();
    }

    void forgetLatencies() {
        latencies.reset();
    }

    /** In microseconds, each named by the prefix and its percentile. */
    Map<String, Number> takeLatencies(String prefix) {
        Histogram histogram = latencies.getIntervalHistogram();
        if (histogram.getTotalCount() == 0) {
            throw new IllegalStateException("no " + subject + " came while measuring");
        }
        return Map.of(
                prefix + "_p50", histogram.getValueAtPercentile(50),
                prefix + "_p99", histogram.getValueAtPercentile(99),
                prefix + "_max", histogram.getMaxValue());
    }

    void check() {
        if (failure.get() != null) {
            throw new IllegalStateException(subject + " failed after " + count() + ": " + failure.get(), failure.get());
        }
    }

    /** Waits for as long as the count goes on rising. */
    void await(long expected) throws InterruptedException, TimeoutException {
        long seen = -1;
        long seenNanos = 0;
        while (count() < expected) {
            check();
            if (count() > seen) {
                seen = count();
                seenNanos = System.nanoTime();
            } else if (System.nanoTime() - seenNanos > SILENCE_MAX_NANOS) {
                throw new TimeoutException("only " + seen + " of " + expected + " " + subject + " came");
            }
            Thread.sleep(POLL_MILLIS);
        }
        check();
    }
}

import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;

/** Sends a workload from a thread of its own: flat out within a window of unanswered messages, or at a fixed rate. */
final class Publisher {
    private static final long WAIT_MAX_NANOS = TimeUnit.MILLISECONDS.toNanos(50);
    private static final long JOIN_MAX_MILLIS = TimeUnit.SECONDS.toMillis(60);
    /** A full window must empty by this part before sending goes on, or each receipt would wake the thread. */
    private static final int WINDOW_PARTS = 8;

    final Tally receipts = new Tally("receipts");

    private final Workload workload;
    private final Driver.Producers producers;
    private final Payloads payloads;
    private final long[] nextNumbers;
    /** With many topics, each producer is given a whole batch in its turn. */
    private final int messagesPerTurn;
    private final Thread thread = new Thread(this::run, "publisher");
    private volatile boolean isStopping;
    private volatile long wakeAtReceipts;
    private long sent;

    Publisher(Workload workload, Driver.Producers producers) {
        this.workload = workload;
        this.producers = producers;
        payloads = new Payloads(workload.payloadBytes());
        nextNumbers = new long[workload.sequences()];
        messagesPerTurn = workload.topics() > 1 ? workload.batchMessages() : 1;
        thread.setDaemon(true);
    }

    void start() {
        thread.start();
    }

    /** How many messages it takes to give every producer a turn. */
    long messagesPerCycle() {
        return (long) workload.producers() * messagesPerTurn;
    }

    /** Stops, waits for every receipt, and returns how many messages were sent. */
    long finish() throws InterruptedException, TimeoutException {
        isStopping = true;
        thread.join(JOIN_MAX_MILLIS);
        if (thread.isAlive()) {
            throw new TimeoutException("the client does not return from a send");
        }
        receipts.await(sent);
        return sent;
    }

    private void run() {
        long limit = workload.messages() > 0 ? workload.messages() : Long.MAX_VALUE;
        long beganNanos = System.nanoTime();
        try {
            while (!isStopping && sent < limit) {
                long now = System.nanoTime();
                long dueNanos = workload.rate() > 0 ? beganNanos + (long) (sent * 1e9 / workload.rate()) : now;
                if (dueNanos > now) {
                    producers.flush();
                    LockSupport.parkNanos(dueNanos - now);
                } else if (sent - receipts.count() >= workload.inFlight()) {
                    producers.flush();
                    awaitRoom();
                } else {
                    send(dueNanos);
                }
            }
            producers.flush();
        } catch (Exception failure) {
            receipts.fail(failure);
        }
    }

    private void awaitRoom() {
        wakeAtReceipts = sent - workload.inFlight() + Math.max(1, workload.inFlight() / WINDOW_PARTS);
        while (!isStopping && receipts.count() < wakeAtReceipts) {
            receipts.check();
            LockSupport.parkNanos(WAIT_MAX_NANOS);
        }
    }

    private void send(long dueNanos) throws Exception {
        long turn = sent++ / messagesPerTurn;
        int producer = (int) (turn % workload.producers());
        int key = (int) (turn / workload.producers() % workload.sequencesPerProducer());
        int sequence = producer * workload.sequencesPerProducer() + key;
        byte[] payload = payloads.make(sequence, nextNumbers[sequence]++, dueNanos);
        producers.send(producer, sequence, payload, failure -> settle(dueNanos, failure));
    }

    private void settle(long dueNanos, Throwable failure) {
        if (failure != null) {
            receipts.fail(failure);
            return;
        }
        receipts.recordLatency(dueNanos);
        if (receipts.add() == wakeAtReceipts) {
            LockSupport.unpark(thread);
        }
    }
}

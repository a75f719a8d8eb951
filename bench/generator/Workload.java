/** What to send and how. harness/workload.py explains each field. */
record Workload(
        String name,
        int topics,
        int producers,
        int consumers,
        int keys,
        int payloadBytes,
        int batchMessages,
        boolean packsBatches,
        int inFlight,
        int connections,
        double rate,
        long messages,
        double leadInSeconds,
        double seconds,
        boolean consumesLive) {

    boolean isKeyed() {
        return keys > 0;
    }

    boolean isBatched() {
        return batchMessages > 1;
    }

    /** A sequence is what must stay in order: one key, or all of a producer that has no keys. */
    int sequencesPerProducer() {
        return Math.max(keys, 1);
    }

    int sequences() {
        return producers * sequencesPerProducer();
    }
}

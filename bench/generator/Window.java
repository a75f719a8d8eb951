/** The measured part of a task. The harness is told of both ends, and reads each process's CPU time at them. */
record Window(long openedNanos) {
    static Window open() {
        System.out.println("opened");
        return new Window(System.nanoTime());
    }

    /** Returns the seconds for which it was open. */
    double close() {
        double seconds = (System.nanoTime() - openedNanos) / 1e9;
        System.out.println("closed");
        return seconds;
    }
}

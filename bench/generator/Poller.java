import java.io.InterruptedIOException;
import java.util.function.Consumer;

/** Repeats a step on a thread of its own, for clients that must be polled. */
final class Poller {
    /** Must return within a short time, so that the thread can be stopped. */
    interface Step {
        void run() throws Exception;
    }

    private final Thread thread;
    private volatile boolean isStopping;

    Poller(Step step, Consumer<Throwable> onFailure) {
        thread = new Thread(() -> {
            try {
                while (!isStopping) {
                    step.run();
                }
            } catch (Exception failure) {
                onFailure.accept(failure);
            }
        }, "poller");
        thread.start();
    }

    void stop() throws InterruptedIOException {
        isStopping = true;
        try {
            thread.join();
        } catch (InterruptedException interruption) {
            throw new InterruptedIOException(interruption.toString());
        }
    }
}

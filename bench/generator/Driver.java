import java.io.Closeable;

/** One system's official client, set up for one workload. */
interface Driver extends Closeable {
    /** Hears the outcome of one publish. */
    interface Receipt {
        /** The failure is null if the system took the message. */
        void settle(Throwable failure);
    }

    /** The workload's producers. Only one thread uses them. */
    interface Producers {
        void send(int producer, int sequence, byte[] payload, Receipt receipt) throws Exception;

        /** Called before the sender waits, for clients that do not write by themselves. */
        default void flush() {}
    }

    /** Makes the topics. What is published afterwards is kept until it is consumed. */
    void create() throws Exception;

    Producers openProducers() throws Exception;

    /** Consumes and acknowledges on the client's own threads, until it is closed. */
    void startConsumers(Audit audit) throws Exception;

    /** Frees the topics' space. Only servers that outlive a measurement need it. */
    default void remove() throws Exception {
        throw new UnsupportedOperationException("this system is started anew for each measurement");
    }
}

import java.util.HashMap;
import java.util.Map;

/** The measurements of messages in motion, for any system. */
final class Flows {
    private Flows() {}

    /** Publishes for the workload's time, or its count of messages. Live consumers must receive them all. */
    static Map<String, Number> publish(Driver driver, Workload workload) throws Exception {
        Audit audit = new Audit(workload);
        driver.create();
        if (workload.consumesLive()) {
            driver.startConsumers(audit);
        }
        Publisher publisher = new Publisher(workload, driver.openProducers());
        if (workload.rate() > 0) {
            // A pause of the generator's own would count as the system's latency.
            System.gc();
        }
        publisher.start();
        // A topic's first message costs more than the rest.
        publisher.receipts.await(publisher.messagesPerCycle());
        if (workload.consumesLive() && workload.topics() > 1) {
            audit.deliveries.await(publisher.messagesPerCycle());
        }
        sleep(workload.leadInSeconds());

        Window window = Window.open();
        publisher.receipts.forgetLatencies();
        audit.deliveries.forgetLatencies();
        long receiptsBefore = publisher.receipts.count();
        long deliveriesBefore = audit.deliveries.count();
        if (workload.messages() > 0) {
            publisher.receipts.await(workload.messages());
        } else {
            sleep(workload.seconds());
        }
        Map<String, Number> result = new HashMap<>();
        result.put("published_under_load", publisher.receipts.count() - receiptsBefore);
        result.put("delivered_under_load", audit.deliveries.count() - deliveriesBefore);

        // The window stays open until the last message is through, so that a lag or a late stall counts.
        long total = publisher.finish();
        if (workload.consumesLive()) {
            audit.awaitExactly(total);
            result.putAll(audit.deliveries.takeLatencies("end_to_end"));
        }
        result.put("seconds", window.close());
        // What the lead-in published but did not deliver was half done.
        long doneBefore = workload.consumesLive() ? (receiptsBefore + deliveriesBefore) / 2 : receiptsBefore;
        result.put("through", total - doneBefore);
        result.put("total", total);
        result.putAll(publisher.receipts.takeLatencies("publish"));
        return result;
    }

    /** Reads a backlog, which must be exactly the workload's count of messages. */
    static Map<String, Number> read(Driver driver, Workload workload) throws Exception {
        Audit audit = new Audit(workload);
        Window window = Window.open();
        driver.startConsumers(audit);
        audit.awaitExactly(workload.messages());
        return Map.of("seconds", window.close());
    }

    /** Reads a backlog while the probe publishes to another topic, and adds the probe's latencies. */
    static Map<String, Number> readBeside(Driver driver, Workload workload, Driver probeDriver, Workload probe)
            throws Exception {
        Audit audit = new Audit(probe);
        probeDriver.create();
        Publisher publisher = new Publisher(probe, probeDriver.openProducers());
        publisher.start();
        sleep(probe.leadInSeconds());
        publisher.receipts.forgetLatencies();
        Map<String, Number> result = new HashMap<>(read(driver, workload));
        long probed = publisher.finish();
        result.putAll(publisher.receipts.takeLatencies("publish"));
        probeDriver.startConsumers(audit);
        audit.awaitExactly(probed);
        return result;
    }

    private static void sleep(double seconds) throws InterruptedException {
        Thread.sleep((long) (seconds * 1000));
    }
}

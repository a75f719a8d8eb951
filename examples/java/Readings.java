import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;

/** Publishes typed messages with Pulsar's Java client, and consumes them. The topic keeps their schema. */
public class Readings {
    private static final String URL = "pulsar://127.0.0.1:6650";
    private static final String TOPIC = "persistent://public/default/readings";

    public record Reading(String room, double celsius) {}

    public static void main(String[] arguments) throws PulsarClientException {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        Schema<Reading> schema = Schema.JSON(Reading.class);
        try (PulsarClient client = PulsarClient.builder().serviceUrl(URL).build();
                Consumer<Reading> consumer =
                        client.newConsumer(schema).topic(TOPIC).subscriptionName("display").subscribe();
                Producer<Reading> producer = client.newProducer(schema).topic(TOPIC).create()) {
            producer.send(new Reading("kitchen", 21.5));
            producer.send(new Reading("cellar", 12.0));

            for (int count = 0; count < 2; count++) {
                Message<Reading> message = consumer.receive(1, TimeUnit.MINUTES);
                if (message == null) {
                    throw new IllegalStateException("no message came within a minute");
                }
                System.out.println(message.getValue().room() + ": " + message.getValue().celsius());
                consumer.acknowledge(message);
            }
        }
    }
}

package driver;

import java.util.List;
import java.util.concurrent.ExecutionException;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

record Client(PulsarClient inner) implements Call.Handle {
    /** Asks the broker not to create the topic. */
    public List<String> partitions(String topic) throws ExecutionException, InterruptedException {
        return inner.getPartitionsForTopic(topic, false).get();
    }

    public Producer producer(String topic, Producer.Options options) throws PulsarClientException {
        return Producer.open(inner, topic, options);
    }

    public Consumer consumer(String topic, Consumer.Options options) throws PulsarClientException {
        return new Consumer(inner, topic, options);
    }

    public Reader reader(String topic, Reader.Options options) throws PulsarClientException {
        return Reader.open(inner, topic, options);
    }

    public void close() throws PulsarClientException {
        inner.close();
    }
}

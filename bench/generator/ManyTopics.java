import java.io.IOException;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.IntFunction;
import org.asynchttpclient.AsyncHttpClient;
import org.asynchttpclient.BoundRequestBuilder;
import org.asynchttpclient.Dsl;

/** Gives each of very many topics a subscription and a message. Over HTTP that is two requests, with no look-ups. */
final class ManyTopics {
    private static final int TOPICS_AT_ONCE = 128;
    private static final long REQUEST_MAX_SECONDS = 60;

    private ManyTopics() {}

    static Map<String, Number> fill(Endpoint endpoint, int first, int end)
            throws IOException, InterruptedException, TimeoutException {
        try (AsyncHttpClient http = Dsl.asyncHttpClient(Dsl.config().setIoThreadsCount(1))) {
            return forEachTopic(first, end, 1, topic -> {
                String subscription = endpoint.httpUrl() + "/admin/v2/" + path(topic) + "/subscription/bench";
                return send(http.preparePut(subscription)).thenCompose(created ->
                        send(http.preparePost(topicUrl(endpoint, topic) + "/messages").setBody(payload(topic))));
            });
        }
    }

    /** Receives from the topics that are `step` apart. Each must give its own message. */
    static Map<String, Number> check(Endpoint endpoint, int first, int end, int step)
            throws IOException, InterruptedException, TimeoutException {
        // Were the subscription lost, `from` would make one that does not see the message.
        String receive = "/subscriptions/bench/receive?payloadEncoding=text&from=latest";
        try (AsyncHttpClient http = Dsl.asyncHttpClient(Dsl.config().setIoThreadsCount(1))) {
            return forEachTopic(first, end, step, topic ->
                    send(http.preparePost(topicUrl(endpoint, topic) + receive)).thenAccept(answer -> {
                        if (!answer.contains('"' + payload(topic) + '"')) {
                            throw new IllegalStateException(path(topic) + " gave " + answer);
                        }
                    }));
        }
    }

    private static Map<String, Number> forEachTopic(
            int first, int end, int step, IntFunction<CompletableFuture<?>> work)
            throws InterruptedException, TimeoutException {
        Tally topics = new Tally("topics");
        Semaphore room = new Semaphore(TOPICS_AT_ONCE);
        Window window = Window.open();
        for (int topic = first; topic < end; topic += step) {
            room.acquire();
            topics.check();
            work.apply(topic).orTimeout(REQUEST_MAX_SECONDS, TimeUnit.SECONDS).whenComplete((answer, failure) -> {
                if (failure == null) {
                    topics.add();
                } else {
                    topics.fail(failure);
                }
                room.release();
            });
        }
        topics.await((end - first + step - 1) / step);
        return Map.of("topics", topics.count(), "seconds", window.close());
    }

    private static CompletableFuture<String> send(BoundRequestBuilder request) {
        return request.execute().toCompletableFuture().thenApply(response -> {
            if (response.getStatusCode() / 100 != 2) {
                throw new IllegalStateException(
                        response.getUri() + " answered " + response.getStatusCode() + " " + response.getResponseBody());
            }
            return response.getResponseBody();
        });
    }

    private static String topicUrl(Endpoint endpoint, int topic) {
        return endpoint.httpUrl() + "/api/v1/topics/" + path(topic);
    }

    private static String path(int topic) {
        return "persistent/public/default/many-" + topic;
    }

    private static String payload(int topic) {
        return "for topic " + topic;
    }
}

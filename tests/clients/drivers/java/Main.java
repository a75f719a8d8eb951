package driver;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import org.apache.pulsar.client.admin.PulsarAdminException;

/** Answers requests to call the Java client and its admin client. ../README.md has the protocol. */
public final class Main {
    private final List<Object> objects = new ArrayList<>(List.of(new Root()));
    private final PrintStream output = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    private Main() {}

    public static void main(String[] words) throws IOException {
        var server = new Main();
        var threads = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var request = Json.MAPPER.readTree(line);
            threads.execute(() -> server.answer(request));
        }
        System.exit(0);
    }

    private void answer(JsonNode request) {
        ObjectNode answer = Json.MAPPER.createObjectNode().set("id", request.get("id"));
        try {
            var call = Call.find(object(request.get("on").asInt()), request.get("call").asText(), request.get("with"));
            var result = call.run();
            if (call.givesHandle()) {
                answer.put("handle", keep(result));
            } else {
                answer.set("value", Json.MAPPER.valueToTree(result));
            }
        } catch (Throwable error) {
            answer.put("error", describe(error));
        }
        output.println(answer);
    }

    private synchronized Object object(int handle) {
        return objects.get(handle);
    }

    private synchronized int keep(Object object) {
        objects.add(object);
        return objects.size() - 1;
    }

    /** An admin error starts with its status, as Go's does. */
    private static String describe(Throwable error) {
        if (error instanceof InvocationTargetException || error instanceof ExecutionException) {
            return describe(error.getCause());
        }
        return error instanceof PulsarAdminException it ? "code: " + it.getStatusCode() + " " + it : error.toString();
    }
}

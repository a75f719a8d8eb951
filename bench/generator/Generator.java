import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/**
 * The load generator. It reads one task a line as JSON, and answers with a line of figures, so that one warm JVM
 * serves many measurements. A failure ends it, since a client may then have threads that go on.
 */
public final class Generator {
    private record Task(
            String action, Endpoint endpoint, Workload workload, Workload probe, int first, int end, int step) {}

    private Generator() {}

    public static void main(String[] arguments) {
        Gson json = new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                System.out.println(json.toJson(perform(json.fromJson(line, Task.class))));
            }
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.out.println(json.toJson(Map.of("error", failure.toString())));
            System.exit(1);
        }
    }

    private static Map<String, Number> perform(Task task) throws Exception {
        return switch (task.action()) {
            case "fill-topics" -> ManyTopics.fill(task.endpoint(), task.first(), task.end());
            case "check-topics" -> ManyTopics.check(task.endpoint(), task.first(), task.end(), task.step());
            default -> drive(task);
        };
    }

    private static Map<String, Number> drive(Task task) throws Exception {
        try (Driver driver = task.endpoint().connect(task.workload())) {
            switch (task.action()) {
                case "create" -> driver.create();
                case "remove" -> driver.remove();
                case "publish" -> {
                    return Flows.publish(driver, task.workload());
                }
                case "read" -> {
                    return Flows.read(driver, task.workload());
                }
                case "read-beside-probe" -> {
                    try (Driver probeDriver = task.endpoint().connect(task.probe())) {
                        return Flows.readBeside(driver, task.workload(), probeDriver, task.probe());
                    }
                }
                default -> throw new IllegalArgumentException("no action is called " + task.action());
            }
            return Map.of();
        }
    }
}

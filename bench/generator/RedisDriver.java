import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.Connection;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Protocol.Command;
import redis.clients.jedis.exceptions.JedisException;

/** Jedis, on one stream: a connection for each producer, and one consumer of a group. */
final class RedisDriver implements Driver {
    private static final String GROUP = "bench";
    private static final int TIMEOUT_MILLIS = 60_000;
    private static final int POLL_MILLIS = 100;
    private static final int READ_MESSAGES = 4096;
    private static final byte[] NEW_ID = "*".getBytes(StandardCharsets.US_ASCII);
    private static final byte[] FIELD = "p".getBytes(StandardCharsets.US_ASCII);

    private final Endpoint endpoint;
    private final int producers;
    private final byte[] stream;
    private final Deque<Closeable> opened = new ArrayDeque<>();

    RedisDriver(Endpoint endpoint, Workload workload) {
        if (workload.topics() > 1 || workload.consumers() > 1) {
            throw new IllegalArgumentException("Redis's driver has one stream and one consumer");
        }
        this.endpoint = endpoint;
        producers = workload.producers();
        stream = workload.name().getBytes(StandardCharsets.US_ASCII);
    }

    @Override
    public void create() {
        var create = new CommandArguments(Command.XGROUP).addObjects("CREATE", stream, GROUP, "0", "MKSTREAM");
        connect().executeCommand(create);
    }

    @Override
    public Producers openProducers() {
        List<Duplex> connections = Stream.generate(this::connect).limit(producers).toList();
        BlockingQueue<Unanswered> unanswered = new LinkedBlockingQueue<>();
        Poller.Step settleNext = () -> {
            Unanswered next = unanswered.poll(POLL_MILLIS, TimeUnit.MILLISECONDS);
            if (next != null) {
                next.receipt().settle(next.connection().readFailure());
            }
        };
        Poller settler = new Poller(settleNext, failure -> unanswered.forEach(each -> each.receipt().settle(failure)));
        opened.push(settler::stop);
        return new Producers() {
            @Override
            public void send(int producer, int sequence, byte[] payload, Receipt receipt) {
                Duplex connection = connections.get(producer);
                unanswered.add(new Unanswered(connection, receipt));
                var add = new CommandArguments(Command.XADD).add(stream).add(NEW_ID).add(FIELD).add(payload);
                connection.sendCommand(add);
            }

            @Override
            public void flush() {
                connections.forEach(Duplex::flush);
            }
        };
    }

    @Override
    public void startConsumers(Audit audit) {
        Duplex connection = connect();
        var read = new CommandArguments(Command.XREADGROUP).addObjects(
                "GROUP", GROUP, "only", "COUNT", READ_MESSAGES, "BLOCK", POLL_MILLIS, "STREAMS", stream, ">");
        connection.sendCommand(read);
        Poller.Step receive = () -> {
            if (!(connection.getOne() instanceof List<?> streams)) {
                connection.sendCommand(read);
                return;
            }
            var acknowledge = new CommandArguments(Command.XACK).add(stream).add(GROUP);
            for (Object entry : (List<?>) part(streams.get(0), 1)) {
                acknowledge.add((byte[]) part(entry, 0));
                audit.receive(ByteBuffer.wrap((byte[]) part(part(entry, 1), 1)));
            }
            // Sent together, the two can share a sync.
            connection.sendCommand(acknowledge);
            connection.sendCommand(read);
            connection.getOne();
        };
        opened.push(new Poller(receive, audit.deliveries::fail)::stop);
    }

    @Override
    public void close() throws IOException {
        for (Closeable part : opened) {
            part.close();
        }
    }

    private Duplex connect() {
        Duplex connection = new Duplex(endpoint);
        opened.push(connection);
        return connection;
    }

    private static Object part(Object reply, int index) {
        return ((List<?>) reply).get(index);
    }

    private record Unanswered(Duplex connection, Receipt receipt) {}

    /** Lets one thread write while another reads. Jedis's own pipeline takes turns, which would leave Redis idle. */
    private static final class Duplex extends Connection {
        Duplex(Endpoint endpoint) {
            super(new HostAndPort(endpoint.host(), endpoint.port()),
                    DefaultJedisClientConfig.builder().timeoutMillis(TIMEOUT_MILLIS).build());
        }

        @Override
        public void flush() {
            super.flush();
        }

        /** Reads one reply, and returns null unless it is a failure. */
        Throwable readFailure() {
            try {
                getUnflushedObject();
                return null;
            } catch (JedisException failure) {
                return failure;
            }
        }
    }
}

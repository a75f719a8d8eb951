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
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.Connection;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Protocol.Command;
import redis.clients.jedis.exceptions.JedisException;

/** Jedis, for one producer and one consumer of a group, on one stream. */
final class RedisDriver implements Driver {
    private static final String GROUP = "bench";
    private static final int TIMEOUT_MILLIS = 60_000;
    private static final int POLL_MILLIS = 100;
    private static final int READ_MESSAGES = 4096;
    private static final byte[] NEW_ID = "*".getBytes(StandardCharsets.US_ASCII);
    private static final byte[] FIELD = "p".getBytes(StandardCharsets.US_ASCII);

    private final Endpoint endpoint;
    private final byte[] stream;
    private final Deque<Closeable> opened = new ArrayDeque<>();

    RedisDriver(Endpoint endpoint, Workload workload) {
        if (workload.producers() > 1 || workload.consumers() > 1) {
            throw new IllegalArgumentException("Redis's driver has one producer and one consumer");
        }
        this.endpoint = endpoint;
        stream = workload.name().getBytes(StandardCharsets.US_ASCII);
    }

    @Override
    public void create() {
        var create = new CommandArguments(Command.XGROUP).addObjects("CREATE", stream, GROUP, "0", "MKSTREAM");
        connect().executeCommand(create);
    }

    @Override
    public Producers openProducers() {
        Duplex connection = connect();
        BlockingQueue<Receipt> unanswered = new LinkedBlockingQueue<>();
        Poller.Step settleNext = () -> {
            Receipt receipt = unanswered.poll(POLL_MILLIS, TimeUnit.MILLISECONDS);
            if (receipt != null) {
                receipt.settle(connection.readFailure());
            }
        };
        opened.push(new Poller(settleNext, failure -> unanswered.forEach(receipt -> receipt.settle(failure)))::stop);
        return new Producers() {
            @Override
            public void send(int producer, int sequence, byte[] payload, Receipt receipt) {
                unanswered.add(receipt);
                var add = new CommandArguments(Command.XADD).add(stream).add(NEW_ID).add(FIELD).add(payload);
                connection.sendCommand(add);
            }

            @Override
            public void flush() {
                connection.flush();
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

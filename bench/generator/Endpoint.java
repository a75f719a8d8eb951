/** Where a system listens, and how many copies its topics are to have. */
record Endpoint(String protocol, String host, int port, int httpPort, int copies) {
    String address() {
        return host + ":" + port;
    }

    String httpUrl() {
        return "http://" + host + ":" + httpPort;
    }

    Driver connect(Workload workload) throws Exception {
        return switch (protocol) {
            case "pulsar" -> new PulsarDriver(this, workload);
            case "kafka" -> new KafkaDriver(this, workload);
            case "nats" -> new NatsDriver(this, workload);
            case "redis" -> new RedisDriver(this, workload);
            default -> throw new IllegalArgumentException("no driver speaks " + protocol);
        };
    }
}

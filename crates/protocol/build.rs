//! Compiles the protobuf messages without needing `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["messages.proto", "commands.proto"], ["proto"])?;
    let mut config = prost_build::Config::new();
    config.bytes([".pulsar.RoutingKeys", ".pulsar.ChunkOrigin"]);
    // Rare and large, so they would make every command slow to move.
    for field in ["connect", "subscribe", "producer", "consumer_stats_response"] {
        config.boxed(format!(".pulsar.Envelope.command.{field}"));
    }
    Ok(config.compile_fds(descriptors)?)
}

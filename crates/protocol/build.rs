//! Compiles the protobuf messages without needing `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["messages.proto"], ["proto"])?;
    prost_build::Config::new().bytes([".pulsar.RoutingKeys"]).compile_fds(descriptors)?;
    Ok(())
}

//! The program's own clients, end to end.

use rand::RngExt;
use serde_json::Value;

use crate::support::{Broker, eventually, geminga, seeded, soon};

async fn output(words: &[&str]) -> Vec<u8> {
    let output = soon("a command", geminga().args(words).output()).await.unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// With what real logs hold: empty and long lines, carriage returns, colours, and bytes that are not UTF-8.
fn log_lines(count: usize) -> Vec<u8> {
    let (mut random, mut log) = (seeded(), Vec::new());
    for number in 0..count {
        match random.random_range(0..1000) {
            0 => log.extend(b"\tat frame".repeat(2000)),
            1..20 => {}
            20..40 => log.extend(b"\x1b[31mcaf\xe9 \0 \"quoted\\\" \xf0\x9f\x98\x80\x1b[0m\r"),
            path => log.extend(format!("{number} GET /orders/{path} 200").bytes()),
        }
        log.push(b'\n');
    }
    log
}

#[tokio::test]
async fn a_long_log_comes_back_line_for_line_across_rollovers_and_a_restart() {
    let mut broker = Broker::start(&["--ledger-size=512KiB"]).await;
    let (log, path) = (log_lines(100_000), broker.path("input"));
    std::fs::write(&path, &log).unwrap();
    output(&["produce", "log", "--exact", "--file", path.to_str().unwrap(), "--url", &broker.url]).await;
    broker.stop().await;
    broker.start_again().await;
    let ledgers =
        async || broker.topic("GET", "log/internalStats", Value::Null).await["ledgers"].as_array().unwrap().len();
    assert!(ledgers().await > 5);

    let consume = async |flags: &[&str]| output(&[&["consume", "log", "--url", &broker.url], flags].concat()).await;
    assert!(consume(&["-n", "100000"]).await == log);
    assert!([consume(&["-s", "s", "-n", "40000"]).await, consume(&["-s", "s", "-n", "60000"]).await].concat() == log);
    eventually("the acknowledged ledgers to be deleted", async || ledgers().await == 0).await;
}

#[tokio::test]
async fn the_stored_openapi_document_is_current() {
    let stored = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/geminga.json")).unwrap();
    assert!(output(&["openapi"]).await == stored, "run: cargo run -- openapi > openapi/geminga.json");
}

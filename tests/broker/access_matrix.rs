//! Every route, socket and binary command against every kind of caller, and the indirect ways in.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use geminga_auth::create_token;
use geminga_protocol::{
    MessageId, Timestamp,
    proto::{self, ErrorCode, envelope::Command},
};
use jsonwebtoken::{Algorithm, Header};
use serde_json::{Value, json};

use crate::support::{
    Broker, Client, Wire, single,
    tenants::{as_role, key_pair, narrowed, shop_socket, status, token_with, two_tenants},
};

const ROUTES: &str = include_str!("access_matrix.txt");
const COMMANDS: &str = include_str!("../../crates/protocol/proto/commands.proto");
const TOPIC: &str = "persistent://shop/eu/orders";

struct Caller {
    name: &'static str,
    client: Client,
    /// The words of the table that let it in. `None` if it is not recognized at all.
    passes: Option<&'static str>,
}

impl Caller {
    fn passes(&self, word: &str) -> bool {
        self.passes.is_some_and(|words| words.split(' ').any(|it| it == word))
    }
}

async fn callers(broker: &Broker) -> Vec<Caller> {
    let (superuser, admin) = (as_role(broker, "admin"), as_role(broker, "shop-admin"));
    for (place, role, actions) in [
        ("rival/eu", "rival-user", json!(["produce", "consume"])),
        ("shop/eu", "producer", json!(["produce"])),
        ("shop/eu", "consumer", json!(["consume"])),
        ("shop/eu", "coder", json!(["functions"])),
        ("shop/eu", "importer", json!(["sources"])),
        ("shop/eu", "exporter", json!(["sinks"])),
    ] {
        superuser.admin("POST", &format!("namespaces/{place}/permissions/{role}"), actions).await;
    }
    // So that the namespace is never empty, and cannot be deleted.
    admin.admin("PUT", "persistent/shop/eu/keeper", Value::Null).await;
    superuser.api("POST", "revocations", json!({"jti": "revoked"})).await;

    let (claims, encoded) = (json!({"sub": "admin"}), |value: Value| URL_SAFE_NO_PAD.encode(value.to_string()));
    let narrow = async |topic: &str, actions| {
        narrowed(&superuser, json!({"topics": [topic, format!("non-{topic}")], "actions": actions})).await.0
    };
    let own_kind = Header { kid: Some("geminga-narrowed-1".into()), ..Header::default() };
    let secret = jsonwebtoken::EncodingKey::from_secret(crate::support::tenants::SECRET).unwrap();
    let by_role = |name, passes| Caller { name, client: as_role(broker, name), passes: Some(passes) };
    let by_token = |name, token: String, passes| Caller { name, client: broker.with_token(&token), passes };
    vec![
        Caller { name: "no token", client: Client::clone(broker), passes: None },
        by_token("another key", create_token(&[7; 32], "admin", Timestamp::now(), None).unwrap(), None),
        by_token("unsigned", format!("{}.{}.", encoded(json!({"alg": "none"})), encoded(claims.clone())), None),
        by_token(
            "another algorithm",
            jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key_pair(Algorithm::ES256).0).unwrap(),
            None,
        ),
        by_token("posing as narrowed", jsonwebtoken::encode(&own_kind, &claims, &secret).unwrap(), None),
        by_token("expired", token_with(&json!({"sub": "admin", "exp": 1})), None),
        by_token("revoked", token_with(&json!({"sub": "admin", "jti": "revoked"})), None),
        by_token(
            "narrowed elsewhere",
            narrow("persistent://shop/eu/keeper", json!(["produce", "consume"])).await,
            Some(""),
        ),
        by_token("narrowed to produce", narrow(TOPIC, json!(["produce"])).await, Some("publish attach")),
        by_token("narrowed to consume", narrow(TOPIC, json!(["consume"])).await, Some("receive attach")),
        by_role("stranger", "anyone"),
        by_role("rival-user", "anyone"),
        by_role("rival-admin", "anyone"),
        by_role("producer", "anyone produce publish either attach"),
        by_role("consumer", "anyone consume receive either attach"),
        by_role("coder", "anyone functions"),
        by_role("importer", "anyone sources"),
        by_role("exporter", "anyone sinks"),
        by_role(
            "shop-admin",
            "anyone produce publish consume receive either attach both functions sources sinks admin",
        ),
        by_role(
            "admin",
            "anyone produce publish consume receive either attach both functions sources sinks admin superuser",
        ),
    ]
}

/// Each is a method, a path and a word.
fn rows() -> Vec<(&'static str, &'static str, &'static str)> {
    let cells = |line: &'static str| {
        let (path, cells) = line.split_once(' ').unwrap();
        cells
            .split_whitespace()
            .map(|cell| cell.split_once('=').unwrap())
            .map(move |(method, word)| (method, path, word))
    };
    ROUTES.lines().filter(|line| line.starts_with('/')).flat_map(cells).collect()
}

fn filled(template: &'static str) -> String {
    let names = [("{tenant}", "shop"), ("{namespace}", "eu"), ("{topic}", "orders"), ("{subscription}", "billing")];
    let fill =
        |segment: &'static str| names.iter().find(|(name, _)| *name == segment).map_or(segment, |(_, value)| *value);
    let path =
        Vec::from_iter(template.split('/').map(fill).map(|it| if it.starts_with('{') { "1" } else { it })).join("/");
    match path.rsplit_once('/').unwrap() {
        ("/ws/v3/consumer", _) => path + "?topics=shop/eu/orders",
        (_, "receive") => path + "?waitMs=0",
        _ => path,
    }
}

#[tokio::test]
async fn every_route_and_socket_lets_in_exactly_those_that_its_row_names() {
    let broker = two_tenants(&["--log-level=debug"]).await;
    let document = broker.request("GET", "/openapi.json", Value::Null).await.1;
    let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, operations)| {
        operations.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let listed = BTreeSet::from_iter(rows().into_iter().map(|(method, path, _)| format!("{method} {path}")));
    let unmatched = &BTreeSet::from_iter(documented) ^ &listed;
    assert!(unmatched.is_empty(), "these are routes with no row in access_matrix.txt, or the reverse: {unmatched:#?}");

    let mut routes = Vec::from_iter(rows().into_iter().map(|(method, path, word)| (method, filled(path), word)));
    let twins = routes.iter().filter(|(_, path, _)| path.contains("/persistent/"));
    routes.extend(Vec::from_iter(
        twins.map(|(method, path, word)| (*method, path.replacen("/persistent/", "/non-persistent/", 1), *word)),
    ));

    let mut faults = Vec::new();
    for caller in callers(&broker).await {
        if caller.name == "producer" {
            let subscriptions =
                as_role(&broker, "admin").admin("GET", "persistent/shop/eu/orders/subscriptions", Value::Null).await;
            assert!(
                subscriptions.as_array().unwrap().contains(&json!("billing")),
                "a refused request has had an effect"
            );
        }
        for (method, path, word) in &routes {
            let is_right = match status(&caller.client, method, path).await {
                status if caller.passes.is_none() => status == 401,
                // Pulsar's clients expect either, by route.
                status => matches!(status, 401 | 403) != caller.passes(word),
            };
            faults.extend((!is_right).then(|| format!("{}: {method} {path}", caller.name)));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(!broker.log().contains("eyJ"), "a token was logged");
}

fn is_refusal(answer: &Command) -> bool {
    let code = match answer {
        Command::Failure(failure) => Some(failure.code),
        Command::LookupResponse(it) => it.code,
        Command::PartitionCount(it) => it.code,
        Command::GetSchemaResponse(it) => it.code,
        Command::RegisterSchemaResponse(it) => it.code,
        _ => None,
    };
    code == Some(ErrorCode::Authorization.into())
}

/// The commands that name what they act on, each with its word.
fn commands() -> Vec<(&'static str, Command, &'static str)> {
    let (topic, namespace) = (|| TOPIC.to_owned(), || "shop/eu".to_owned());
    let watch = proto::WatchTopics { namespace: namespace(), pattern: "shop/eu/.*".into(), ..Default::default() };
    vec![
        ("lookup", Command::Lookup(proto::Lookup { topic: topic(), request_id: 0 }), "attach"),
        (
            "count_partitions",
            Command::CountPartitions(proto::CountPartitions { topic: topic(), ..Default::default() }),
            "attach",
        ),
        ("get_schema", Command::GetSchema(proto::GetSchema { topic: topic(), ..Default::default() }), "attach"),
        (
            "register_schema",
            Command::RegisterSchema(proto::RegisterSchema { topic: topic(), ..Default::default() }),
            "publish",
        ),
        (
            "list_topics",
            Command::ListTopics(proto::ListTopics { namespace: namespace(), ..Default::default() }),
            "consume",
        ),
        ("watch_topics", Command::WatchTopics(watch), "consume"),
        ("producer", Command::Producer(proto::OpenProducer { topic: topic(), ..Default::default() }.into()), "publish"),
        (
            "subscribe",
            Command::Subscribe(
                proto::Subscribe {
                    subscription: "billing".into(),
                    kind: proto::subscribe::Kind::Shared.into(),
                    ..Wire::subscription(TOPIC)
                }
                .into(),
            ),
            "receive",
        ),
    ]
}

/// Those that act on the connection's producer or consumer 0. Each is answered, but for the first three.
fn commands_of_endpoints(id: MessageId) -> Vec<(&'static str, Command)> {
    vec![
        ("publish", Command::Publish(Default::default())),
        ("flow", Command::Flow(proto::Flow { consumer_id: 0, permits: 9 })),
        ("redeliver", Command::Redeliver(Default::default())),
        (
            "ack",
            Command::Ack(proto::Ack { message_ids: vec![id.to_data()], request_id: Some(0), ..Default::default() }),
        ),
        ("seek", Command::Seek(proto::Seek { time: Some(u64::MAX >> 1), ..Default::default() })),
        ("last_message_id", Command::LastMessageId(Default::default())),
        ("consumer_stats", Command::ConsumerStats(Default::default())),
        ("unsubscribe", Command::Unsubscribe(Default::default())),
    ]
}

const NEED_NO_RIGHT: &str =
    "connect auth_response ping pong close_producer close_consumer stop_watching new_transaction find_coordinator";
const BROKER_S_OWN: &str = "connected publish_receipt publish_failure deliver success failure producer_opened partition_count \
    lookup_response consumer_stats_response end_of_topic last_message_id_response active_consumer_change topic_list \
    get_schema_response auth_challenge ack_response register_schema_response new_transaction_response \
    find_coordinator_response watch_started watch_update";

#[tokio::test]
async fn every_binary_command_is_for_exactly_those_that_its_row_names() {
    let broker = two_tenants(&[]).await;
    let admin = as_role(&broker, "shop-admin");
    let id = shop_socket(&admin, "producer/orders").await.publish([json!({"payload": "secret"})]).await[0];

    let fields = COMMANDS.split_once("oneof command {").unwrap().1.split_once('}').unwrap().0;
    let defined = BTreeSet::from_iter(fields.lines().filter_map(|line| line.split_whitespace().nth(1)));
    let listed = commands().into_iter().map(|row| row.0).chain(commands_of_endpoints(id).into_iter().map(|row| row.0));
    assert_eq!(
        defined,
        listed.chain([NEED_NO_RIGHT, BROKER_S_OWN].into_iter().flat_map(str::split_whitespace)).collect()
    );

    for caller in callers(&broker).await {
        let connect = async || Wire::connect_as(&broker, caller.client.token.as_deref()).await;
        let Some(mut wire) = connect().await else {
            assert!(caller.passes.is_none(), "{}", caller.name);
            continue;
        };
        assert!(caller.passes.is_some(), "{}", caller.name);
        for (name, command, word) in commands() {
            let mut other = connect().await.unwrap();
            let answer = if caller.passes(word) { &mut other } else { &mut wire }.ask(command).await;
            assert_eq!(is_refusal(&answer), !caller.passes(word), "{}: {name}: {answer:?}", caller.name);
        }
        // This connection has only been refused.
        for (index, (name, command)) in commands_of_endpoints(id).into_iter().enumerate() {
            wire.send(command, &if name == "publish" { single("intruder") } else { Vec::new() }).await;
            if index >= 3 {
                let answer = format!("{:?}", wire.next().await);
                assert!(answer.contains("the consumer is not open"), "{}: {name}: {answer}", caller.name);
            }
        }
    }
    let stats = admin.admin("GET", "persistent/shop/eu/orders/stats", Value::Null).await;
    assert_eq!([&stats["msgInCounter"], &stats["subscriptions"]["billing"]["msgBacklog"]], [1, 1]);
}

#[tokio::test]
async fn another_topic_s_message_id_reaches_nothing_of_it() {
    let broker = two_tenants(&[]).await;
    let (admin, rival) = (as_role(&broker, "shop-admin"), as_role(&broker, "rival-admin"));
    let frames = [json!({"payload": "secret"}), json!({"payload": "secret", "deliverAfterMs": 3_600_000})];
    let ids = shop_socket(&admin, "producer/orders").await.publish(frames).await;
    let (own, plain) = ("/admin/v2/persistent/rival/eu/orders", "/api/v1/topics/persistent/rival/eu/orders");
    rival.request("POST", &format!("{plain}/messages"), json!("own")).await;

    for id in &ids {
        let (ledger, entry) = (id.position.ledger.0, id.position.entry);
        for (method, path, body) in [
            ("GET", format!("{own}/ledger/{ledger}/entry/{entry}"), Value::Null),
            ("DELETE", format!("{plain}/messages/{ledger}:{entry}:-1"), Value::Null),
            ("POST", format!("{plain}/subscriptions/billing/ack"), json!({"messageId": id.to_string()})),
            ("POST", format!("{plain}/subscriptions/billing/nack"), json!({"messageId": id.to_string()})),
        ] {
            let (status, answer) = rival.request(method, &path, body).await;
            assert!(status != 200 && !answer.to_string().contains("secret"), "{method} {path}: {status} {answer}");
        }
    }
    let (topic, start) = ("rival/eu/orders".parse().unwrap(), ids[0].to_string());
    let mut reader = rival.endpoint.reader(&topic, &[("messageId", &start), ("inclusive", "true")]).await.unwrap();
    let geminga_client::Event::Message(message) = reader.next().await.unwrap() else { panic!("no message") };
    assert_eq!(message.payload, b"\"own\"");
    let stats = admin.admin("GET", "persistent/shop/eu/orders/stats", Value::Null).await;
    assert_eq!(stats["subscriptions"]["billing"]["msgBacklog"], 2);
}

#[tokio::test]
async fn no_odd_name_or_pattern_leads_out_of_the_caller_s_tenant() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let broker = two_tenants(&[]).await;
    let (admin, rival) = (as_role(&broker, "shop-admin"), as_role(&broker, "rival-admin"));
    shop_socket(&admin, "producer/orders").await.publish([json!({"payload": "secret"})]).await;
    let names = [
        "rival/../shop/eu/orders",
        "rival/eu/../../shop/eu/orders",
        "rival/%2E%2E/%2E%2E%2Fshop%2Feu%2Forders",
        "rival/eu/..%2F..%2Fshop%2Feu%2Forders",
        "rival/eu/%252E%252E%252F%252E%252E%252Fshop%252Feu%252Forders",
        "rival%2F..%2Fshop/eu/orders",
        "rival/eu/persistent:%2F%2Fshop%2Feu%2Forders",
        "rival/standalone/shop/eu/orders",
        "shop/standalone/eu/orders",
        "shop/global/eu/orders",
        "shop%00rival/eu/orders",
        "SHOP/eu/orders",
        "%D1%95hop/eu/orders",
        "rival/eu/%EF%BC%8E%EF%BC%8E%EF%BC%8Fshop%EF%BC%8Feu%EF%BC%8Forders",
        "rival/eu/%C0%AE%C0%AE",
    ];
    for name in names {
        // HTTP clients would tidy these paths.
        for start in ["/admin/v2/persistent", "/admin/persistent"] {
            let mut stream = tokio::net::TcpStream::connect(broker.url.trim_start_matches("http://")).await.unwrap();
            let headers = format!(
                "Host: localhost\r\nConnection: close\r\nAuthorization: Bearer {}",
                rival.token.as_ref().unwrap()
            );
            stream
                .write_all(format!("GET {start}/{name}/examinemessage HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
                .await
                .unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            assert!(answer.starts_with("HTTP/1.1 4") && !answer.contains("secret"), "{name}: {answer}");
        }
        let mut wire = Wire::connect_as(&broker, rival.token.as_deref()).await.unwrap();
        wire.ask(Command::Subscribe(Wire::subscription(&format!("persistent://{name}")).into())).await;
        status(&rival, "GET", &format!("/ws/v3/consumer/s?topics={name}")).await;
    }
    for pattern in
        ["shop/eu/.*", ".*/eu/.*", "rival/eu/.*%7Cshop/eu/orders", "rival/eu/x)%7C(.*", "rival/eu/../../shop/eu/orders"]
    {
        status(&rival, "GET", &format!("/ws/v3/consumer/s?topicsPattern=persistent://{pattern}")).await;
    }
    let watch = proto::WatchTopics { namespace: "rival/eu".into(), pattern: ".*".into(), ..Default::default() };
    let watched =
        Wire::connect_as(&broker, rival.token.as_deref()).await.unwrap().ask(Command::WatchTopics(watch)).await;
    assert!(
        matches!(watched, Command::WatchStarted(it) if it.topics.iter().all(|it| it.starts_with("persistent://rival/")))
    );
    assert_eq!(admin.admin("GET", "persistent/shop/eu/orders/subscriptions", Value::Null).await, json!(["billing"]));
}

//! Tokens and grants, on every route and socket.

use std::time::Duration;

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair as RsaKeyPair, KeySize},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::Engine;
use geminga_auth::create_token;
use geminga_client::ClientError;
use geminga_protocol::{BASE64, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{Broker, Client, assert_says};

const SECRET: &[u8] = b"thirty-two bytes or more, \r\n\xff of any kind\n";

async fn start_with_key(flag: &str, key: &[u8], flags: &[&str]) -> Broker {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, key).unwrap();
    Broker::start(&[&[flag, file.path().to_str().unwrap()], flags].concat()).await
}

fn as_role(broker: &Broker, role: &str) -> Client {
    broker.with_token(&create_token(SECRET, role, Timestamp::now(), None).unwrap())
}

/// The tenants `shop` and `rival`, each with an admin and a namespace `eu` with a topic `orders`.
async fn two_tenants(flags: &[&str]) -> Broker {
    let broker = start_with_key("--token-secret-key", SECRET, flags).await;
    for tenant in ["shop", "rival"] {
        let info = json!({"adminRoles": [format!("{tenant}-admin")], "allowedClusters": ["standalone"]});
        as_role(&broker, "admin").admin("PUT", &format!("tenants/{tenant}"), info).await;
        let admin = as_role(&broker, &format!("{tenant}-admin"));
        admin.admin("PUT", &format!("namespaces/{tenant}/eu"), Value::Null).await;
        admin.admin("PUT", &format!("persistent/{tenant}/eu/orders/subscription/billing"), Value::Null).await;
    }
    broker
}

async fn status(client: &Client, method: &str, path: &str) -> u16 {
    if !path.starts_with("/ws/") {
        return client.request(method, path, Value::Null).await.0;
    }
    match client.endpoint.socket(path).await {
        Ok(socket) => socket.close().await.map(|()| 101).unwrap(),
        Err(ClientError::Refused { status, .. }) => status,
        Err(error) => panic!("{path}: {error}"),
    }
}

#[tokio::test]
async fn every_documented_route_refuses_no_token_and_another_tenants_token() {
    let broker = two_tenants(&["--log-level=debug"]).await;
    let (rival_admin, rival_user) = (as_role(&broker, "rival-admin"), as_role(&broker, "rival-user"));
    rival_admin.admin("POST", "namespaces/rival/eu/permissions/rival-user", json!(["produce", "consume"])).await;
    let forged = broker.with_token(&create_token(&[7; 32], "admin", Timestamp::now(), None).unwrap());
    let superuser = as_role(&broker, "admin");
    let names = [("tenant", "shop"), ("namespace", "eu"), ("topic", "orders"), ("subscription", "billing")];

    let (mut routes, document) = (Vec::new(), broker.request("GET", "/openapi.json", Value::Null).await.1);
    for (template, operations) in document["paths"].as_object().unwrap() {
        let fill = |segment: &str| match segment.strip_prefix('{') {
            Some(rest) => names.iter().find(|(name, _)| rest == format!("{name}}}")).map_or("1", |it| it.1).to_owned(),
            None => segment.to_owned(),
        };
        let path = template.split('/').map(fill).collect::<Vec<_>>().join("/");
        let path = match path.rsplit_once('/').unwrap() {
            ("/ws/v3/consumer", _) => path + "?topics=shop/eu/orders",
            (_, "receive") => path + "?waitMs=0",
            _ => path,
        };
        routes.extend(operations.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())));
    }
    assert!(routes.len() > 60);
    let twins = routes.iter().filter(|(_, path)| path.contains("/persistent/"));
    routes
        .extend(Vec::from_iter(twins.map(|(it, path)| (it.clone(), path.replace("/persistent/", "/non-persistent/")))));
    routes.extend(
        ["namespaces/shop/eu", "persistent/shop/eu/orders"]
            .map(|it| ("GET".into(), format!("/admin/v2/{it}/replicatorDispatchRate"))),
    );
    for (method, path) in &routes {
        for unknown in [&*broker, &forged] {
            assert_eq!(status(unknown, method, path).await, 401, "{method} {path}");
        }
        for stranger in [&rival_admin, &rival_user] {
            let is_public =
                ["clusters", "brokers/ready", "brokers/version"].contains(&path.trim_start_matches("/admin/v2/"));
            assert_eq!(matches!(status(stranger, method, path).await, 401 | 403), !is_public, "{method} {path}");
        }
    }
    assert_eq!(
        superuser.admin("GET", "persistent/shop/eu/orders/subscriptions", Value::Null).await,
        json!(["billing"])
    );
    // The refusals were for the caller, and not for the request.
    for (method, path) in &routes {
        assert!(!matches!(status(&superuser, method, path).await, 401 | 403), "{method} {path}");
    }
    assert!(!broker.log().contains("eyJ"), "a token was logged");
}

#[tokio::test]
async fn a_grant_gives_its_action_on_its_namespace_or_topic_and_no_more() {
    let broker = two_tenants(&[]).await;
    let (admin, clerk) = (as_role(&broker, "shop-admin"), as_role(&broker, "clerk"));
    admin.admin("PUT", "persistent/shop/eu/refunds/partitions", json!(2)).await;
    let rights = async || {
        let mut allowed = Vec::new();
        for socket in ["producer/orders", "consumer/orders/s", "reader/orders", "reader/refunds-partition-1"] {
            let path = format!("/ws/v2/{}", socket.replacen('/', "/persistent/shop/eu/", 1));
            allowed.push(status(&clerk, "GET", &path).await);
        }
        allowed
    };
    assert_eq!(rights().await, [403, 403, 403, 403]);
    admin.admin("POST", "namespaces/shop/eu/permissions/clerk", json!(["produce"])).await;
    assert_eq!(rights().await, [101, 403, 403, 403]);
    admin.admin("POST", "persistent/shop/eu/refunds/permissions/clerk", json!(["consume"])).await;
    assert_eq!(rights().await, [101, 403, 403, 101]);
    admin.admin("POST", "namespaces/shop/eu/permissions/clerk", json!(["consume"])).await;
    assert_eq!(rights().await, [403, 101, 101, 101]);
    admin.admin("POST", "namespaces/shop/eu/permissions/subscription/s", json!(["another"])).await;
    assert_eq!(rights().await, [403, 403, 101, 101]);

    assert_eq!(status(&clerk, "DELETE", "/admin/v2/persistent/shop/eu/orders").await, 401);
    assert_eq!(status(&admin, "GET", "/admin/v2/tenants").await, 401);
    admin.admin("DELETE", "namespaces/shop/eu/permissions/clerk", Value::Null).await;
    admin.admin("DELETE", "persistent/shop/eu/refunds/partitions", Value::Null).await;
    admin.admin("PUT", "persistent/shop/eu/refunds/partitions", json!(2)).await;
    assert_eq!(rights().await, [403, 403, 403, 403], "a topic made anew has none of the old grants");
}

#[tokio::test]
async fn superusers_and_the_anonymous_role_are_as_the_flags_say() {
    let broker = start_with_key("--token-secret-key", SECRET, &["--superuser=root", "--anonymous-role=guest"]).await;
    assert_eq!(status(&as_role(&broker, "admin"), "GET", "/admin/v2/tenants").await, 401);
    assert!(broker.try_open("reader", "news").await.is_err());
    as_role(&broker, "root").admin("POST", "namespaces/public/default/permissions/guest", json!(["consume"])).await;
    assert!(broker.try_open("reader", "news").await.is_ok());
    assert!(broker.try_open("producer", "news").await.is_err());
    assert!(broker.with_token("not.a.token").try_open("reader", "news").await.is_err());
}

#[tokio::test]
async fn a_socket_closes_when_its_token_expires() {
    let broker = start_with_key("--token-secret-key", SECRET, &[]).await;
    let client =
        broker.with_token(&create_token(SECRET, "admin", Timestamp::now(), Some(Duration::from_secs(5))).unwrap());
    let closed = client.consumer("t/s").await.try_next().await.unwrap_err();
    assert!(matches!(closed, ClientError::Closed { code: 1008, .. }), "{closed}");
    assert_says(client.request("GET", "/admin/v2/tenants", Value::Null).await.1, "expired");
}

fn pem(tag: &str, der: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {tag}-----\r\n{}\r\n-----END {tag}-----\r\n", BASE64.encode(der)).into_bytes()
}

fn key_pair(algorithm: Algorithm) -> (EncodingKey, Vec<u8>) {
    if algorithm == Algorithm::RS256 {
        let pair = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let private = EncodingKey::from_rsa_pem(&pem("PRIVATE KEY", pair.as_der().unwrap().as_ref()));
        (private.unwrap(), pair.public_key().as_der().unwrap().as_ref().to_vec())
    } else {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let private = EncodingKey::from_ec_pem(&pem("PRIVATE KEY", pair.to_pkcs8v1().unwrap().as_ref()));
        (private.unwrap(), pair.public_key().as_der().unwrap().as_ref().to_vec())
    }
}

#[tokio::test]
async fn rsa_and_ecdsa_keys_verify_as_pem_and_as_der() {
    for algorithm in [Algorithm::RS256, Algorithm::ES256] {
        let ((private, der), (other, _)) = (key_pair(algorithm), key_pair(algorithm));
        for public in [pem("PUBLIC KEY", &der), der] {
            let broker = start_with_key("--token-public-key", &public, &[]).await;
            let public_as_secret = EncodingKey::from_secret(&public).unwrap();
            for (algorithm, key, expected) in
                [(algorithm, &private, 200), (algorithm, &other, 401), (Algorithm::HS256, &public_as_secret, 401)]
            {
                let token = jsonwebtoken::encode(&Header::new(algorithm), &json!({"sub": "admin"}), key).unwrap();
                assert_eq!(status(&broker.with_token(&token), "GET", "/admin/v2/tenants").await, expected);
            }
        }
    }
}

#[tokio::test]
async fn a_new_namespace_takes_grants_and_any_subscription_s_roles_can_be_revoked() {
    let broker = two_tenants(&[]).await;
    let (admin, clerk) = (as_role(&broker, "shop-admin"), as_role(&broker, "clerk"));
    let grants =
        json!({"namespace_auth": {"clerk": ["consume"]}, "subscription_auth_roles": {"subscription": ["other"]}});
    admin.admin("PUT", "namespaces/shop/us", json!({"auth_policies": grants})).await;
    let consume = async |name| status(&clerk, "GET", &format!("/ws/v2/consumer/persistent/shop/us/t/{name}")).await;
    assert_eq!((consume("open").await, consume("subscription").await), (101, 403));
    admin.admin("DELETE", "namespaces/shop/us/permissions/subscription/other", Value::Null).await;
    assert_eq!(consume("subscription").await, 101);
}

#[tokio::test]
async fn dead_letters_and_their_replay_need_their_permissions() {
    let broker = two_tenants(&[]).await;
    let (admin, clerk) = (as_role(&broker, "shop-admin"), as_role(&broker, "clerk"));
    let grant = async |topic: &str, actions: Value| {
        admin.admin("POST", &format!("persistent/shop/eu/{topic}/permissions/clerk"), actions).await
    };
    admin.admin("PUT", "persistent/shop/eu/dead", Value::Null).await;
    grant("orders", json!(["consume"])).await;
    let ways_in = async |topic: &str| {
        let (query, route) = (format!("maxRedeliverCount=1&deadLetterTopic={topic}"), "persistent/shop/eu/orders");
        let rules = json!({"geminga.maxRedeliverCount": "1", "geminga.deadLetterTopic": topic});
        [
            status(&clerk, "GET", &format!("/ws/v2/consumer/{route}/billing?{query}")).await,
            status(&clerk, "GET", &format!("/ws/v3/consumer/billing?topicsPattern=shop/eu/or.*&{query}")).await,
            status(&clerk, "POST", &format!("/api/v1/topics/{route}/subscriptions/billing/receive?waitMs=0&{query}"))
                .await,
            clerk.request("PUT", &format!("/admin/v2/{route}/subscription/billing/properties"), rules).await.0,
        ]
    };
    assert_eq!(ways_in("shop/eu/dead").await, [403; 4]);
    grant("dead", json!(["produce"])).await;
    assert_eq!(ways_in("rival/eu/orders").await, [403; 4]);
    assert_eq!(ways_in("shop/eu/dead").await, [101, 101, 200, 204]);

    let replay = "/api/v1/topics/persistent/shop/eu/orders/subscriptions/billing/replay";
    for (topic, expected) in [("orders", 403), ("dead", 200)] {
        assert_eq!(status(&clerk, "POST", replay).await, 403);
        grant(topic, json!(["produce", "consume"])).await;
        assert_eq!(status(&clerk, "POST", replay).await, expected);
    }
}

#[tokio::test]
async fn a_consumer_of_several_topics_is_authorized_topic_by_topic() {
    let broker = two_tenants(&[]).await;
    let (admin, clerk) = (as_role(&broker, "shop-admin"), as_role(&broker, "clerk"));
    admin.admin("PUT", "persistent/shop/eu/salaries", Value::Null).await;
    assert_eq!(status(&clerk, "GET", "/ws/v3/consumer/s?topicsPattern=shop/eu/.*").await, 403);
    admin.admin("POST", "persistent/shop/eu/orders/permissions/clerk", json!(["consume"])).await;
    assert_eq!(status(&clerk, "GET", "/ws/v3/consumer/s?topics=shop/eu/orders,shop/eu/salaries").await, 403);
    assert_eq!(status(&clerk, "GET", "/ws/v3/consumer/s?topicsPattern=shop/eu/.*").await, 101);
    for (topic, expected) in [("orders", json!(["billing", "s"])), ("salaries", json!([]))] {
        assert_eq!(
            admin.admin("GET", &format!("persistent/shop/eu/{topic}/subscriptions"), Value::Null).await,
            expected
        );
    }
}

#[tokio::test]
async fn a_kept_broadcast_keeps_its_consumers_subscriptions_too() {
    let broker = two_tenants(&[]).await;
    let (admin, clerk) = (as_role(&broker, "shop-admin"), as_role(&broker, "clerk"));
    admin.admin("POST", "namespaces/shop/eu/permissions/clerk", json!(["consume"])).await;
    admin.admin("POST", "namespaces/shop/eu/permissions/subscription/all", json!(["another"])).await;
    let socket = "/ws/v2/consumer/persistent/shop/eu/orders/all?subscriptionType=Broadcast&consumerName=a";
    assert_eq!((status(&admin, "GET", socket).await, status(&clerk, "GET", socket).await), (101, 403));
    let own = "/admin/v2/persistent/shop/eu/orders/subscription/all%2Fa/skip_all";
    assert_eq!((status(&admin, "POST", own).await, status(&clerk, "POST", own).await), (204, 401));
}

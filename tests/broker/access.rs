//! Keys, roles and grants.

use std::time::Duration;

use geminga_auth::create_token;
use geminga_client::ClientError;
use geminga_protocol::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::{
    assert_says,
    tenants::{SECRET, as_role, key_pair, pem, start_with_key, status, two_tenants},
};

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
        broker.with_token(&create_token(SECRET, "admin", Timestamp::now(), Some(Duration::from_secs(10))).unwrap());
    let closed = client.consumer("t/s").await.try_next().await.unwrap_err();
    assert!(matches!(closed, ClientError::Closed { code: 1008, .. }), "{closed}");
    assert_says(client.request("GET", "/admin/v2/tenants", Value::Null).await.1, "expired");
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

#[tokio::test]
async fn a_wildcard_grants_to_roles_by_their_start_or_end_and_prefix_mode_ties_subscriptions_to_roles() {
    let broker = two_tenants(&[]).await;
    let admin = as_role(&broker, "shop-admin");
    let consume = async |role, name| {
        status(&as_role(&broker, role), "GET", &format!("/ws/v2/consumer/persistent/shop/eu/orders/{name}")).await
    };
    for pattern in ["team.*", "*@shop.example"] {
        admin.admin("POST", &format!("namespaces/shop/eu/permissions/{pattern}"), json!(["consume"])).await;
    }
    for (role, expected) in
        [("team.é", 101), ("a@shop.example", 101), ("team", 403), ("a@shop.example.org", 403), ("*", 403)]
    {
        assert_eq!(consume(role, "s").await, expected, "{role}");
    }
    admin.admin("POST", "namespaces/shop/eu/permissions/subscription/kept", json!(["team.a*"])).await;
    assert_eq!([consume("team.a1", "kept").await, consume("team.b", "kept").await], [101, 403]);

    admin.admin("POST", "namespaces/shop/eu/subscriptionAuthMode", json!("Prefix")).await;
    assert_eq!(
        [consume("team.b", "team.b-1").await, consume("team.b", "s").await, consume("shop-admin", "s").await],
        [101, 403, 101]
    );
}

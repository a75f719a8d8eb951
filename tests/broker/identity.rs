//! Identity providers, narrowed tokens, and the end of a token or a right.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, routing::get};
use geminga_protocol::{
    Timestamp,
    proto::{self, envelope::Command},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{
    Broker, Client, Frames, Wire, assert_says, eventually, soon,
    tenants::{as_role, key_pair, narrowed, shop_socket, status, token_with, two_tenants},
};

const ORDERS: &str = "/api/v1/topics/persistent/shop/eu/orders";

async fn with_clerk() -> (Broker, Client) {
    let broker = two_tenants(&[]).await;
    let admin = as_role(&broker, "shop-admin");
    admin.admin("POST", "namespaces/shop/eu/permissions/clerk", json!(["produce", "consume"])).await;
    (broker, admin)
}

/// Opens one of everything that stays open, causes its end, and answers with the reasons that were given.
async fn ended_by(broker: &Broker, client: &Client, cause: impl Future<Output = Value>) -> Vec<String> {
    let pattern = client.endpoint.socket("/ws/v3/consumer/all?topicsPattern=shop/eu/.*").await.unwrap();
    let mut sockets = vec![Frames(pattern)];
    for target in ["producer/orders", "consumer/orders/s", "reader/orders"] {
        sockets.push(shop_socket(client, target).await);
    }
    let events = client.prepare("GET", &format!("{ORDERS}/events")).send().await.unwrap();
    let open = proto::OpenProducer { topic: "shop/eu/orders".into(), ..Default::default() };
    let subscribe = proto::Subscribe { subscription: "binary".into(), ..Wire::subscription("shop/eu/orders") };
    let mut wires = Vec::new();
    for command in [Command::Producer(open.into()), Command::Subscribe(subscribe.into())] {
        let wire = wires.push_mut(Wire::connect_as(broker, client.token.as_deref()).await.unwrap());
        assert!(!matches!(wire.ask(command).await, Command::Failure(_)));
    }

    cause.await;
    let (caused, mut reasons) = (Instant::now(), Vec::new());
    for socket in &mut sockets {
        reasons.push(socket.dismissal().await);
    }
    reasons.push(soon("the events to end", events.text()).await.unwrap());
    for wire in &mut wires {
        let last_word = wire.next().await;
        assert!(matches!(last_word, Command::Failure(_) | Command::CloseProducer(_) | Command::CloseConsumer(_)));
    }
    println!("all had ended after {:?}", caused.elapsed());
    reasons
}

#[tokio::test]
async fn a_revoked_token_closes_what_it_opened_and_stays_revoked_until_that_is_undone() {
    let (mut broker, _) = with_clerk().await;
    let token = |id: &str, issued: Option<u64>| token_with(&json!({"sub": "clerk", "jti": id, "iat": issued}));
    let is_known = async |broker: &Broker, token: &str| {
        status(&broker.with_token(token), "GET", "/admin/v2/clusters").await == 200
    };
    let (first, second, undated) = (token("1", Some(1)), token("2", Some(Timestamp::now().0 / 1000)), token("3", None));
    for (token, revocation) in [(&first, json!({"jti": "1"})), (&second, json!({"subject": "clerk"}))] {
        assert!(is_known(&broker, &undated).await);
        let superuser = as_role(&broker, "admin");
        let reasons =
            ended_by(&broker, &broker.with_token(token), superuser.api("POST", "revocations", revocation)).await;
        reasons.iter().for_each(|reason| assert_says(reason, "revoked"));
    }
    assert!(is_known(&broker, as_role(&broker, "clerk").token.as_ref().unwrap()).await, "a later token is good");

    broker.crash_and_start().await;
    let superuser = as_role(&broker, "admin");
    assert_eq!(superuser.api("GET", "revocations", Value::Null).await.as_array().unwrap().len(), 2);
    assert!(!is_known(&broker, &undated).await);
    superuser.api("DELETE", "revocations?subject=clerk", Value::Null).await;
    assert_eq!([is_known(&broker, &first).await, is_known(&broker, &second).await], [false, true]);
}

#[tokio::test]
async fn a_withdrawn_right_closes_what_needed_it_and_nothing_else() {
    let (broker, admin) = with_clerk().await;
    let (clerk, superuser) = (as_role(&broker, "clerk"), as_role(&broker, "admin"));
    let mut bystander = shop_socket(&superuser, "producer/orders").await;
    let mut kept = shop_socket(&clerk, "consumer/orders/billing").await;
    admin.admin("POST", "namespaces/shop/eu/permissions/subscription/billing", json!(["another"])).await;
    assert_says(kept.dismissal().await, "kept for other roles");

    let no_admins = json!({"allowedClusters": ["standalone"]});
    let reasons = [
        ended_by(&broker, &clerk, admin.admin("DELETE", "namespaces/shop/eu/permissions/clerk", Value::Null)).await,
        ended_by(&broker, &admin, superuser.admin("POST", "tenants/shop", no_admins)).await,
    ];
    reasons.concat().iter().for_each(|reason| assert_says(reason, "permission"));
    bystander.publish([json!({"payload": "still here"})]).await;
}

#[tokio::test]
async fn a_socket_takes_a_fresh_token_of_its_role_and_then_outlasts_the_old() {
    let (broker, _) = with_clerk().await;
    let token = |role, id| token_with(&json!({"sub": role, "jti": id}));
    let client = broker.with_token(&token("clerk", "old"));
    let mut unrefreshed = shop_socket(&client, "reader/orders").await;
    let mut sockets = [shop_socket(&client, "producer/orders").await, shop_socket(&client, "consumer/orders/s").await];
    for socket in &mut sockets {
        for (token, answer) in
            [(token("admin", "x"), "another role's"), ("x".into(), "well-formed"), (token("clerk", "new"), "\"ok\"")]
        {
            socket.send(&json!({"type": "refreshToken", "token": token, "context": "c"}));
            assert_says(socket.next().await, answer);
        }
    }
    let superuser = as_role(&broker, "admin");
    superuser.api("POST", "revocations", json!({"jti": "old"})).await;
    unrefreshed.dismissal().await;
    sockets[0].publish([json!({"payload": "later"})]).await;
    assert_eq!(sockets[1].payloads(1).await, ["later"]);
    superuser.api("POST", "revocations", json!({"jti": "new"})).await;
    assert_says(sockets[1].dismissal().await, "revoked");
}

#[tokio::test]
async fn a_narrowed_token_never_exceeds_its_issuer() {
    let (broker, admin) = with_clerk().await;
    let expires = Timestamp::now().after(Duration::from_mins(10)).0 / 1000;
    let clerk = broker.with_token(&token_with(&json!({"sub": "clerk", "jti": "issuer", "exp": expires})));
    let ask = async |client: &Client, request| client.request("POST", "/api/v1/tokens", request).await;
    let request = json!({"prefix": "shop/eu/", "actions": ["produce", "consume"], "expiresInSeconds": 3600});
    assert_eq!(ask(&clerk, request.clone()).await.1["expiresAt"], expires * 1000);
    for beyond in [
        json!({"topics": ["rival/eu/orders"], "actions": ["consume"]}),
        json!({"prefix": "shop/us/", "actions": ["produce"]}),
    ] {
        assert_eq!(ask(&clerk, beyond).await.0, 403);
    }
    for unfit in [
        json!({"actions": ["consume"]}),
        json!({"prefix": "shop/", "actions": ["consume"]}),
        json!({"topics": ["t"], "actions": []}),
    ] {
        assert_eq!(ask(&clerk, unfit).await.0, 400);
    }

    let browser = async || broker.with_token(&narrowed(&clerk, request.clone()).await.0);
    assert_says(ask(&browser().await, request.clone()).await.1, "narrowed");
    let (first, second, superuser) = (browser().await, browser().await, as_role(&broker, "admin"));
    ended_by(&broker, &first, admin.admin("DELETE", "namespaces/shop/eu/permissions/clerk", Value::Null)).await;
    admin.admin("POST", "namespaces/shop/eu/permissions/clerk", json!(["produce", "consume"])).await;
    ended_by(&broker, &second, superuser.api("POST", "revocations", json!({"jti": "issuer"}))).await;
}

#[tokio::test]
async fn a_narrowed_token_keeps_to_its_prefix_subscription_name_and_filter() {
    let (broker, admin) = with_clerk().await;
    let request = json!({"prefix": "shop/eu/or", "actions": ["consume"], "subscription": "all", "consumerName": "a", "filter": "user = 'a'"});
    let browser = broker.with_token(&narrowed(&admin, request).await.0);
    for (target, expected) in [
        ("consumer/persistent/shop/eu/other/all", 403),
        ("consumer/non-persistent/shop/eu/orders/all", 403),
        ("consumer/persistent/shop/eu/orders/billing", 403),
        ("consumer/persistent/shop/eu/orders/all%2Fb", 403),
        ("consumer/persistent/shop/eu/orders/all?subscriptionType=Broadcast&consumerName=b", 403),
        ("consumer/persistent/shop/eu/orders/all?subscriptionType=Broadcast&filter=a%3D1)OR(1%3D1", 400),
        ("reader/persistent/shop/eu/orders", 403),
    ] {
        assert_eq!(status(&browser, "GET", &format!("/ws/v2/{target}")).await, expected, "{target}");
    }

    let mut consumer =
        shop_socket(&browser, "consumer/orders/all?subscriptionType=Broadcast&filter=n%3D1%20OR%20n%3D3").await;
    let request = json!({"topics": ["shop/eu/orders"], "actions": ["consume"], "filter": "user = 'a'"});
    let mut reader = shop_socket(&broker.with_token(&narrowed(&admin, request).await.0), "reader/orders").await;
    let message =
        |(user, n): (&str, u32)| json!({"payload": format!("{user}{n}"), "properties": {"user": user, "n": n}});
    shop_socket(&admin, "producer/orders").await.publish([("b", 1), ("a", 2), ("b", 3), ("a", 3)].map(message)).await;
    assert_eq!([consumer.payloads(1).await, reader.payloads(2).await].concat(), ["a3", "a2", "a3"]);
    let stats = admin.admin("GET", "persistent/shop/eu/orders/stats", Value::Null).await;
    assert_eq!(stats["subscriptions"]["all"]["consumers"][0]["consumerName"], "a");
}

#[tokio::test]
async fn a_provider_s_keys_rotate_and_its_tokens_must_name_the_issuer_and_the_audience() {
    let keys = [("one", Algorithm::RS256), ("two", Algorithm::ES256)]
        .map(|(id, algorithm)| (id, algorithm, key_pair(algorithm).0));
    let public = |(id, algorithm, key): &(&str, Algorithm, EncodingKey)| {
        let mut jwk = json!(Jwk::from_encoding_key(key, *algorithm).unwrap());
        jwk["kid"] = json!(id);
        jwk
    };
    let set = Arc::new(Mutex::new(
        json!({"keys": [public(&keys[0]), {"kty": "oct", "k": "c2VjcmV0", "kid": "oct"}, {"kty": "new"}]}),
    ));
    let (listener, served) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), set.clone());
    let url = format!("--jwks-url=http://{}/keys", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/keys", get(async move || Json(served.lock().clone()))))
            .into_future(),
    );
    let checks = ["--token-issuer=https://id.example", "--token-audience=broker", "--token-role-claim=realm.roles"];
    let broker = Broker::start(&[&[url.as_str(), "--superuser=ops"], &checks[..]].concat()).await;

    let good = json!({"iss": "https://id.example", "aud": ["web", "broker"], "sub": "1", "realm": {"roles": ["ops"]}});
    let client = |(id, algorithm, key): &(&str, Algorithm, EncodingKey), change: Value| {
        let mut claims = good.clone();
        claims.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let header = Header { kid: Some((*id).into()), ..Header::new(*algorithm) };
        broker.with_token(&jsonwebtoken::encode(&header, &claims, key).unwrap())
    };
    let answer = async |client: Client| client.request("GET", "/admin/v2/tenants", Value::Null).await.1;
    for (change, words) in [
        (json!({}), "public"),
        (json!({"iss": "https://id.example.org"}), "issuer"),
        (json!({"aud": null}), "audience"),
        (json!({"realm": "ops"}), "realm.roles claim"),
        (json!({"realm": {"roles": "admin"}}), "needs a superuser"),
    ] {
        assert_says(answer(client(&keys[0], change)).await, words);
    }
    let symmetric = ("oct", Algorithm::HS256, EncodingKey::from_secret(b"secret").unwrap());
    for unknown in [&keys[1], &symmetric] {
        assert_says(answer(client(unknown, json!({}))).await, "not signed");
    }

    let mut socket = client(&keys[0], json!({})).reader("t").await;
    *set.lock() = json!({"keys": [public(&keys[1])]});
    assert_says(answer(client(&keys[1], json!({}))).await, "public");
    assert_says(socket.dismissal().await, "withdrawn");

    *set.lock() = json!("the provider is out of order");
    eventually("a fetch to fail", async || {
        answer(client(&keys[0], json!({}))).await.to_string().contains("cannot be fetched")
    })
    .await;
    assert_says(answer(client(&keys[1], json!({}))).await, "public");
}

#[tokio::test]
async fn a_tenant_s_origins_let_its_pages_read_and_keep_others_out() {
    let (broker, admin) = with_clerk().await;
    let from = async |client: &Client, method, origin: &str| {
        let request = client.prepare(method, &format!("{ORDERS}/messages")).header("origin", origin);
        let response = request.header("access-control-request-method", "POST").send().await.unwrap();
        (response.status().as_u16(), response.headers().contains_key("access-control-allow-origin"))
    };
    assert_eq!(
        [from(&broker, "OPTIONS", "https://shop.example").await, from(&admin, "POST", "https://evil.example").await],
        [(403, false), (200, false)]
    );
    admin.api("PUT", "tenants/shop/origins", json!(["https://Shop.example/"])).await;
    as_role(&broker, "rival-admin").api("PUT", "tenants/rival/origins", json!(["https://rival.example"])).await;
    assert_eq!(from(&broker, "OPTIONS", "https://shop.example").await, (204, true));
    assert_eq!(from(&admin, "POST", "https://shop.example").await, (200, true));
    assert_eq!(from(&broker, "POST", "https://shop.example").await.0, 401);
    for other in ["https://evil.example", "https://rival.example"] {
        assert_eq!(from(&admin, "POST", other).await.0, 403);
    }
}

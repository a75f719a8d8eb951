//! What each tenant is shown: of the audit log, the metrics and the list of tenants.

use serde_json::{Value, json};

use crate::support::{
    assert_says,
    tenants::{as_role, shop_socket, status, two_tenants},
};

#[tokio::test]
async fn changes_and_refusals_are_recorded_for_their_tenant_with_no_secret_and_outlast_a_crash() {
    let mut broker = two_tenants(&[]).await;
    let (admin, rival) = (as_role(&broker, "shop-admin"), as_role(&broker, "rival-admin"));
    assert_eq!(status(&rival, "GET", "/ws/v2/reader/persistent/shop/eu/orders").await, 403);
    assert_eq!(status(&broker, "GET", "/ws/v2/reader/persistent/shop/eu/orders?token=eyJ.forged").await, 401);
    admin.admin("PUT", "namespaces/shop/eu/property/password/hunter2", Value::Null).await;
    admin.api("POST", "topics/persistent/shop/eu/orders/messages", json!("no change")).await;
    admin.admin("PUT", "namespaces/shop/eu/properties", json!({"owner": "line\nbreak", "apiSecret": "hunter2"})).await;

    broker.crash_and_start().await;
    let log = async |role, path| as_role(&broker, role).api("GET", path, Value::Null).await;
    let own = log("shop-admin", "tenants/shop/audit").await;
    let find = |field: &str| own.as_array().unwrap().iter().find(|event| event[field].is_string()).unwrap();
    assert_eq!(
        [&find("body")["role"], &find("body")["action"]],
        ["shop-admin", "PUT /admin/v2/namespaces/shop/eu/properties"]
    );
    assert_says(&find("refusal")["refusal"], "consume permission");
    assert_eq!(find("refusal")["role"], "rival-admin");
    assert!(!own.to_string().contains("/messages"));
    assert!(!log("rival-admin", "tenants/rival/audit").await.to_string().contains("shop"));

    let all = log("admin", "audit").await.to_string();
    assert_says(&all, "well-formed");
    for text in [all, broker.log()] {
        assert!(!text.contains("hunter2") && !text.contains("eyJ") && !text.contains("\nbreak"), "{text}");
    }
}

#[tokio::test]
async fn metrics_and_the_list_of_tenants_show_a_caller_only_its_own() {
    let broker = two_tenants(&[]).await;
    let mut producer = shop_socket(&as_role(&broker, "shop-admin"), "producer/orders").await;
    producer.publish([json!({"payload": "a"}), json!({"payload": "b"})]).await;
    for (role, tenants) in
        [("admin", vec!["public", "rival", "shop"]), ("shop-admin", vec!["shop"]), ("stranger", vec![])]
    {
        let client = as_role(&broker, role);
        assert_eq!(client.api("GET", "tenants", Value::Null).await, json!(tenants));
        let metrics = client.request("GET", "/metrics", Value::Null).await.1.as_str().unwrap().to_owned();
        for line in ["published_messages_total{tenant=\"shop\"} 2", "connections{tenant=\"shop\"} 1"] {
            assert_eq!(metrics.contains(line), tenants.contains(&"shop"), "{role}: {metrics}");
        }
        for of_others in ["rival", "unauthenticated"] {
            assert_eq!(metrics.contains(of_others), role == "admin", "{role}: {metrics}");
        }
    }
}

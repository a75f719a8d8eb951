//! A bucket of its own on the S3 server that `tests/run` starts. Brokers reach it through a relay.

use std::collections::BTreeSet;

use aws_sdk_s3::{
    Client,
    config::{Credentials, Region, RequestChecksumCalculation},
};

use super::{Broker, Relay, eventually, skip};

pub(crate) struct Bucket {
    name: String,
    secret: String,
    client: Client,
    pub(crate) relay: Relay,
}

impl Bucket {
    /// `None`, and the test is skipped, if there is no server and this is not CI.
    pub(crate) async fn create() -> Option<Self> {
        let url = std::env::var("TEST_S3_URL").ok().or_else(|| skip("TEST_S3_URL"))?;
        let (name, secret) = (format!("test-{:016x}", rand::random::<u64>()), std::env::var("TEST_S3_SECRET").unwrap());
        let config = aws_sdk_s3::Config::builder()
            .endpoint_url(&url)
            .force_path_style(true)
            .region(Region::from_static("us-east-1"))
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .credentials_provider(Credentials::new("geminga", &secret, None, None, "test"));
        let client = Client::from_conf(config.build());
        eventually("a bucket", async || client.create_bucket().bucket(&name).send().await.is_ok()).await;
        Some(Self { name, secret, client, relay: Relay::to(url.trim_start_matches("http://")).await })
    }

    /// Its ledgers leave its storage node as soon as they are in the tier.
    pub(crate) async fn broker(&self, flags: &[&str]) -> Broker {
        let variables = vec![
            ("AWS_ENDPOINT_URL", format!("http://{}", self.relay.address)),
            ("AWS_ACCESS_KEY_ID", "geminga".into()),
            ("AWS_SECRET_ACCESS_KEY", self.secret.clone()),
            ("AWS_CONFIG_FILE", "/dev/null".into()),
            ("GEMINGA_TIER", format!("s3://{}/ledgers", self.name)),
        ];
        let broker = Broker::start_with(flags, variables).await;
        broker.policy("PUT", "offloadDeletionLagMs", 0.into()).await;
        broker
    }

    pub(crate) async fn keys(&self) -> Vec<String> {
        let listed = self.client.list_objects_v2().bucket(&self.name).send().await.unwrap();
        listed.contents.into_iter().flatten().filter_map(|object| object.key).collect()
    }

    /// MinIO lists them only by their keys.
    pub(crate) async fn open_uploads(&self) -> usize {
        let begun = self.relay.requests("POST ").into_iter();
        let keys = BTreeSet::from_iter(
            begun.filter_map(|head| Some(head.split_once("?uploads")?.0.splitn(3, '/').nth(2)?.to_owned())),
        );
        let mut count = 0;
        for key in keys {
            count += self
                .client
                .list_multipart_uploads()
                .bucket(&self.name)
                .prefix(key)
                .send()
                .await
                .unwrap()
                .uploads()
                .len();
        }
        count
    }

    pub(crate) async fn until_empty(&self) {
        eventually("an empty bucket", async || self.keys().await.is_empty() && self.open_uploads().await == 0).await;
    }

    pub(crate) async fn get(&self, key: &str) -> Vec<u8> {
        let object = self.client.get_object().bucket(&self.name).key(key).send().await.unwrap();
        object.body.collect().await.unwrap().to_vec()
    }

    pub(crate) async fn put(&self, key: &str, bytes: Vec<u8>) {
        self.client.put_object().bucket(&self.name).key(key).body(bytes.into()).send().await.unwrap();
    }
}

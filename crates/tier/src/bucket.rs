//! A bucket of S3, or of a store that speaks its protocol.
//!
//! It keeps to what Google Cloud Storage and MinIO take too: Content-MD5 and no newer checksum, a Content-Length on
//! every POST, objects deleted one by one, and uploads listed by their exact key.

use std::{error::Error, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_config::{Region, meta::region::RegionProviderChain};
use aws_sdk_s3::{
    Client,
    config::{RequestChecksumCalculation, ResponseChecksumValidation, http::HttpResponse},
    error::{ProvideErrorMetadata, SdkError},
    types::{CompletedMultipartUpload, CompletedPart},
};
use base64::Engine;
use bytes::Bytes;
use geminga_protocol::BASE64;
use md5::{Digest, Md5};
use tokio::{sync::OnceCell, time::timeout};

use crate::store::{Result, Store, Upload, aside, failure};

/// The largest ledger takes fewer than the 10,000 parts that an upload may have.
const PART_BYTES: usize = 8 << 20;
/// For an answer to begin, and for each piece of a download.
const SILENCE_MAX: Duration = Duration::from_secs(10);
const PART_TIME_MAX: Duration = Duration::from_mins(2);
const NOT_FOUND: u16 = 404;
const RANGE_NOT_SATISFIABLE: u16 = 416;

pub(crate) struct Bucket {
    name: String,
    prefix: String,
    client: OnceCell<Client>,
}

struct MultipartUpload {
    bucket: Arc<Bucket>,
    key: String,
    id: String,
    parts: Vec<CompletedPart>,
}

/// As the usual `AWS_*` variables and files have it.
pub async fn s3_client() -> Client {
    let region = RegionProviderChain::default_provider().or_else(Region::from_static("us-east-1"));
    let shared = aws_config::from_env().region(region).load().await;
    // Other stores seldom have a host name for each bucket.
    let has_endpoint = shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    let config = aws_sdk_s3::config::Builder::from(&shared)
        .force_path_style(has_endpoint)
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    Client::from_conf(config.build())
}

/// The SDK's own words stop at "service error" or "dispatch failure".
fn causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |it| (*it).source()).map(ToString::to_string)).join(": ")
}

fn silence(patience: Duration) -> String {
    format!("the store did not answer within {} s", patience.as_secs())
}

/// `None` if the store answers with the status that is `tolerated`.
async fn ask<T, E: Error + ProvideErrorMetadata + 'static>(
    patience: Duration,
    tolerated: Option<u16>,
    request: impl Future<Output = std::result::Result<T, SdkError<E, HttpResponse>>>,
) -> std::result::Result<Option<T>, String> {
    let error = match timeout(patience, request).await.map_err(|_| silence(patience))? {
        Ok(answer) => return Ok(Some(answer)),
        Err(error) => error,
    };
    match (error.raw_response().map(|it| it.status().as_u16()), error.code()) {
        // With the wrong bucket, every object would seem to be gone.
        (status @ Some(_), code) if status == tolerated && code != Some("NoSuchBucket") => Ok(None),
        (Some(status), Some(code)) => Err(format!("{status} {code}: {}", error.message().unwrap_or_default())),
        _ => Err(causes(&error)),
    }
}

impl Bucket {
    pub(crate) fn new(name: String, prefix: String) -> Self {
        Self { name, prefix, client: OnceCell::new() }
    }

    async fn client(&self) -> &Client {
        self.client.get_or_init(s3_client).await
    }

    async fn abort_uploads(&self, key: &str) -> std::result::Result<(), String> {
        let client = self.client().await;
        let list = client.list_multipart_uploads().bucket(&self.name).prefix(key).send();
        let uploads = ask(SILENCE_MAX, None, list).await?.and_then(|it| it.uploads).unwrap_or_default();
        for upload in uploads.into_iter().filter(|upload| upload.key() == Some(key)) {
            let abort = client.abort_multipart_upload().bucket(&self.name).key(key).set_upload_id(upload.upload_id);
            ask(SILENCE_MAX, Some(NOT_FOUND), abort.send()).await?;
        }
        Ok(())
    }

    fn failure(&self, action: &'static str, key: &str) -> impl Fn(String) -> crate::TierError {
        move |cause| failure(action, &format!("s3://{}/{key}", self.name), cause)
    }
}

#[async_trait]
impl Store for Bucket {
    async fn begin(self: Arc<Self>, key: &str) -> Result<Box<dyn Upload>> {
        let key = format!("{}{key}", self.prefix);
        let create = self.client().await.create_multipart_upload().bucket(&self.name).key(&key).customize();
        let create = create.mutate_request(|request| _ = request.headers_mut().insert("content-length", "0"));
        let created = ask(SILENCE_MAX, None, create.send()).await;
        let id = created.and_then(|it| it.and_then(|it| it.upload_id).ok_or("the store gave the upload no id".into()));
        let id = id.map_err(self.failure("write", &key))?;
        Ok(Box::new(MultipartUpload { bucket: self, key, id, parts: Vec::new() }))
    }

    async fn read(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        let (key, length) = (format!("{}{key}", self.prefix), (range.end - range.start) as usize);
        let download = async {
            let get = self.client().await.get_object().bucket(&self.name).key(&key);
            let get = get.range(format!("bytes={}-{}", range.start, range.end - 1)).send();
            let Some(mut answer) = ask(SILENCE_MAX, Some(RANGE_NOT_SATISFIABLE), get).await? else {
                return Ok(Bytes::new());
            };
            let mut bytes = Vec::with_capacity(length);
            while let Some(piece) = timeout(SILENCE_MAX, answer.body.next()).await.map_err(|_| silence(SILENCE_MAX))? {
                bytes.extend_from_slice(&piece.map_err(|error| causes(&error))?);
                if bytes.len() > length {
                    return Err("the store sent more than the range that was asked for".into());
                }
            }
            Ok(bytes.into())
        };
        download.await.map_err(self.failure("read", &key))
    }

    async fn abort(&self, key: &str) -> Result<()> {
        let key = format!("{}{key}", self.prefix);
        self.abort_uploads(&key).await.map_err(self.failure("abort uploads of", &key))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let key = format!("{}{key}", self.prefix);
        let delete = self.client().await.delete_object().bucket(&self.name).key(&key).send();
        ask(SILENCE_MAX, Some(NOT_FOUND), delete).await.map(drop).map_err(self.failure("delete", &key))
    }
}

#[async_trait]
impl Upload for MultipartUpload {
    fn part_bytes(&self) -> usize {
        PART_BYTES
    }

    async fn add(&mut self, part: Vec<u8>) -> Result<()> {
        let (Self { bucket, key, id, parts }, part) = (self, Bytes::from(part));
        let (number, hashed) = (parts.len() as i32 + 1, part.clone());
        let upload = async {
            let digest = aside(move || Ok(Md5::digest(hashed))).await.map_err(|error| error.to_string())?;
            let put = bucket.client().await.upload_part().bucket(&bucket.name).key(&*key).upload_id(&*id);
            let put = put.part_number(number).content_md5(BASE64.encode(digest)).body(part.into());
            // The signature covers the digest, so the bytes need no second hash.
            ask(PART_TIME_MAX, None, put.customize().disable_payload_signing().send()).await
        };
        let tag = upload.await.map_err(bucket.failure("write", key))?.and_then(|it| it.e_tag);
        parts.push(CompletedPart::builder().part_number(number).set_e_tag(tag).build());
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { bucket, key, id, parts } = *self;
        let complete = bucket.client().await.complete_multipart_upload().bucket(&bucket.name).key(&key).upload_id(id);
        let complete = complete.multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build());
        ask(PART_TIME_MAX, None, complete.send()).await.map_err(bucket.failure("write", &key))?;
        // The SDK begins another upload when the answer to the first is lost.
        bucket.abort_uploads(&key).await.map_err(bucket.failure("write", &key))
    }
}

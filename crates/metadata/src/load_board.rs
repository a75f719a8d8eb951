//! Where owners post their load, and gateways what tenants use. It is advice only, and safe to lose.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use geminga_protocol::{BundleName, MemberId, TenantName};
use parking_lot::Mutex;
use redis::{Client, FromRedisValue, Pipeline, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_millis(500);
const REPORT_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BundleLoad {
    pub name: BundleName,
    /// Those that are loaded.
    pub topics: u32,
    /// Roughly in messages a second.
    pub load: f64,
    /// The hash that parts its load most evenly, if it has topics to part.
    pub split_at: Option<u32>,
}

/// Sums up a bundle's topics, each a hash and a load, in the order of their hashes.
pub fn bundle_load(name: BundleName, topics: &[(u32, f64)]) -> BundleLoad {
    let (load, mut below) = (topics.iter().map(|(_, load)| load).sum::<f64>(), 0.0);
    let cuts = topics.windows(2).filter_map(|pair| {
        below += pair[0].1;
        let hash = pair[1].0;
        (pair[0].0 < hash && name.range.can_split_at(hash)).then_some((hash, (load / 2.0 - below).abs()))
    });
    let split_at = cuts.min_by(|one, other| one.1.total_cmp(&other.1)).map(|(hash, _)| hash);
    BundleLoad { name, topics: topics.len() as u32, load, split_at }
}

pub type LoadReport = Vec<BundleLoad>;

/// What a tenant uses at one gateway.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TenantUse {
    pub connections: u64,
    /// Messages published, bytes published and bytes dispatched, each for a second.
    pub rates: [f64; 3],
    /// Which of them its clients would exceed if they could.
    pub wants_more: [bool; 3],
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    /// Rises with each report, so that a reader can tell by its own clock when a gateway has stopped.
    pub number: u64,
    pub tenants: BTreeMap<TenantName, TenantUse>,
}

/// Holds no URL, since that may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("the load board in Redis is unavailable: {0}")]
pub struct LoadBoardError(String);

fn failed(cause: impl ToString) -> LoadBoardError {
    LoadBoardError(cause.to_string())
}

#[async_trait]
pub trait LoadBoard: Send + Sync {
    async fn post(&self, owner: MemberId, report: &LoadReport) -> Result<(), LoadBoardError>;

    /// Leaves out owners that have no recent report.
    async fn read(&self, owners: &[MemberId]) -> Result<BTreeMap<MemberId, LoadReport>, LoadBoardError>;

    /// Posts a gateway's report, removes those of gateways that are gone, and answers with the other gateways'.
    async fn exchange(
        &self,
        gateway: MemberId,
        report: &UsageReport,
        gone: &[String],
    ) -> Result<BTreeMap<String, UsageReport>, LoadBoardError>;
}

/// For one process.
#[derive(Default)]
pub struct MemoryBoard(Mutex<BTreeMap<MemberId, LoadReport>>);

#[async_trait]
impl LoadBoard for MemoryBoard {
    async fn post(&self, owner: MemberId, report: &LoadReport) -> Result<(), LoadBoardError> {
        self.0.lock().insert(owner, report.clone());
        Ok(())
    }

    async fn read(&self, owners: &[MemberId]) -> Result<BTreeMap<MemberId, LoadReport>, LoadBoardError> {
        let reports = self.0.lock();
        Ok(owners.iter().filter_map(|owner| Some((*owner, reports.get(owner)?.clone()))).collect())
    }

    async fn exchange(
        &self,
        _: MemberId,
        _: &UsageReport,
        _: &[String],
    ) -> Result<BTreeMap<String, UsageReport>, LoadBoardError> {
        Ok(BTreeMap::new())
    }
}

pub struct RedisBoard {
    client: Client,
    cluster: String,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl RedisBoard {
    /// Connects when it is first used.
    pub fn new(url: &str, cluster: &str) -> Result<Self, LoadBoardError> {
        let client = Client::open(url).map_err(|_| failed("its URL must be like redis://host:6379"))?;
        Ok(Self { client, cluster: cluster.into(), connection: Mutex::default() })
    }

    fn key(&self, owner: MemberId) -> String {
        format!("geminga:{}:load:v1:{owner}", self.cluster)
    }

    async fn run<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, LoadBoardError> {
        let known = self.connection.lock().take();
        let run = async {
            let mut connection = match known {
                Some(connection) => connection,
                None => self.client.get_multiplexed_async_connection().await?,
            };
            let answer = commands.query_async(&mut connection).await?;
            *self.connection.lock() = Some(connection);
            redis::RedisResult::Ok(answer)
        };
        tokio::time::timeout(TIMEOUT, run).await.map_err(failed)?.map_err(failed)
    }
}

#[async_trait]
impl LoadBoard for RedisBoard {
    async fn post(&self, owner: MemberId, report: &LoadReport) -> Result<(), LoadBoardError> {
        let report = serde_json::to_string(report).map_err(failed)?;
        self.run(redis::pipe().set_ex(self.key(owner), report, REPORT_LIFETIME.as_secs()).ignore()).await
    }

    async fn read(&self, owners: &[MemberId]) -> Result<BTreeMap<MemberId, LoadReport>, LoadBoardError> {
        if owners.is_empty() {
            return Ok(BTreeMap::new());
        }
        let keys: Vec<String> = owners.iter().map(|owner| self.key(*owner)).collect();
        let (reports,): (Vec<Option<String>>,) = self.run(redis::pipe().cmd("MGET").arg(keys)).await?;
        let posted = owners.iter().zip(reports).filter_map(|(owner, report)| Some((*owner, report?)));
        posted.map(|(owner, report)| Ok((owner, serde_json::from_str(&report).map_err(failed)?))).collect()
    }

    async fn exchange(
        &self,
        gateway: MemberId,
        report: &UsageReport,
        gone: &[String],
    ) -> Result<BTreeMap<String, UsageReport>, LoadBoardError> {
        let (key, own, mut commands) =
            (format!("geminga:{}:usage:v1", self.cluster), gateway.to_string(), redis::pipe());
        gone.iter().for_each(|gateway| _ = commands.hdel(&key, gateway).ignore());
        commands.hset(&key, &own, serde_json::to_string(report).map_err(failed)?).ignore();
        commands.expire(&key, REPORT_LIFETIME.as_secs().cast_signed()).ignore().hgetall(&key);
        let (reports,): (BTreeMap<String, String>,) = self.run(&commands).await?;
        let others = reports.into_iter().filter(|(gateway, _)| *gateway != own);
        others.map(|(gateway, report)| Ok((gateway, serde_json::from_str(&report).map_err(failed)?))).collect()
    }
}

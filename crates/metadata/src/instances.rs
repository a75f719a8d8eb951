//! Components' instances, the workers that run them, and the gateways that those connect to.

use std::collections::BTreeMap;

use geminga_protocol::{MemberId, Timestamp};
use sqlx::{query, query_as};

use crate::{
    Catalogue, ComponentId,
    catalogue::timed,
    error::{CatalogueError::NotFound, Result, changed_or},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstanceId {
    pub component: ComponentId,
    pub number: u32,
}

/// An instance that is not stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstanceRecord {
    pub id: InstanceId,
    /// Changes whenever it should start again.
    pub epoch: i64,
    pub worker: Option<MemberId>,
    pub bytes: u64,
}

pub struct InstanceReport {
    pub worker: Option<MemberId>,
    pub is_stopped: bool,
    pub json: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Start,
    Stop,
    Restart,
}

fn member(id: i64) -> MemberId {
    MemberId(id.cast_unsigned())
}

impl Catalogue {
    pub async fn instances_to_run(&self) -> Result<Vec<InstanceRecord>> {
        let sql = "SELECT component, number, epoch, worker, instance_bytes FROM instances \
                   JOIN components ON id = component WHERE is_stopped = 0 ORDER BY component, number";
        let rows = timed(async { Ok(query_as(sql).fetch_all(&self.pool).await?) }).await?;
        let read = |(component, number, epoch, worker, bytes): (i64, i64, i64, Option<i64>, i64)| InstanceRecord {
            id: InstanceId { component: ComponentId(component), number: number as u32 },
            epoch,
            worker: worker.map(member),
            bytes: bytes.cast_unsigned(),
        };
        Ok(rows.into_iter().map(read).collect())
    }

    /// An instance that has changed since it was read stays as it is.
    pub async fn place_instances(&self, moves: &[(InstanceRecord, MemberId)]) -> Result<()> {
        let sql = "UPDATE instances SET worker = $4, epoch = (SELECT config_version FROM catalogue), report = '{}' \
                   WHERE component = $1 AND number = $2 AND epoch = $3";
        let place = |(InstanceRecord { id, epoch, .. }, worker): &(InstanceRecord, MemberId)| {
            query(sql).bind(id.component.0).bind(i64::from(id.number)).bind(*epoch).bind(worker.0.cast_signed())
        };
        self.reconfigure(moves.iter().map(place).collect()).await.map(drop)
    }

    /// Of one instance, or of all.
    pub async fn order_instances(&self, component: ComponentId, number: Option<u32>, order: Order) -> Result<()> {
        let sql = "UPDATE instances SET is_stopped = $3, \
                   worker = CASE WHEN is_stopped = $4 THEN worker END, \
                   epoch = CASE WHEN is_stopped = $4 THEN epoch ELSE (SELECT config_version FROM catalogue) END \
                   WHERE component = $1 AND $2 IN (number, -1)";
        let is_stopped = i64::from(order == Order::Stop);
        let unchanged_if = if order == Order::Restart { -1 } else { is_stopped };
        let update = query(sql).bind(component.0).bind(number.map_or(-1, i64::from)).bind(is_stopped);
        changed_or(self.reconfigure(vec![update.bind(unchanged_if)]).await?, NotFound("the instance".into()))
    }

    pub async fn post_report(&self, InstanceRecord { id, epoch, .. }: &InstanceRecord, json: String) -> Result<()> {
        let update = query("UPDATE instances SET report = $4 WHERE component = $1 AND number = $2 AND epoch = $3");
        let update = update.bind(id.component.0).bind(i64::from(id.number)).bind(*epoch).bind(json);
        timed(async { Ok(update.execute(&self.pool).await.map(drop)?) }).await
    }

    /// In the order of their numbers.
    pub async fn reports(&self, component: ComponentId) -> Result<Vec<InstanceReport>> {
        let sql = "SELECT worker, is_stopped, report FROM instances WHERE component = $1 ORDER BY number";
        let rows = timed(async { Ok(query_as(sql).bind(component.0).fetch_all(&self.pool).await?) }).await?;
        let read = |(worker, is_stopped, json): (Option<i64>, i64, String)| InstanceReport {
            worker: worker.map(member),
            is_stopped: is_stopped != 0,
            json,
        };
        Ok(rows.into_iter().map(read).collect())
    }

    /// With the memory that each has for instances.
    pub async fn workers(&self) -> Result<BTreeMap<MemberId, u64>> {
        let select = query_as("SELECT id, memory FROM workers");
        let rows: Vec<(i64, i64)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        Ok(rows.into_iter().map(|(id, memory)| (member(id), memory.cast_unsigned())).collect())
    }

    /// It must be a member. Whatever it had is placed anew.
    pub async fn offer_worker(&self, id: MemberId, memory: u64) -> Result<()> {
        let (id, memory) = (id.0.cast_signed(), i64::try_from(memory).unwrap_or(i64::MAX));
        let leave = query("DELETE FROM workers WHERE id = $1").bind(id);
        self.reconfigure(vec![leave, query("INSERT INTO workers VALUES ($1, $2)").bind(id).bind(memory)])
            .await
            .map(drop)
    }

    /// Only the latest few are kept.
    pub async fn note_gateway(&self, url: &str) -> Result<()> {
        let insert = query("INSERT INTO gateway_urls VALUES ($1, $2) ON CONFLICT (url) DO UPDATE SET started = $2");
        let insert = insert.bind(url).bind(Timestamp::now().0.cast_signed());
        let trim =
            "DELETE FROM gateway_urls WHERE url NOT IN (SELECT url FROM gateway_urls ORDER BY started DESC LIMIT 16)";
        timed(async { Ok(insert.execute(&self.pool).await.and(query(trim).execute(&self.pool).await).map(drop)?) })
            .await
    }

    /// Some may be gone.
    pub async fn gateway_urls(&self) -> Result<Vec<String>> {
        self.names("SELECT url FROM gateway_urls", None).await
    }
}

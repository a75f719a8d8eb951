//! A cluster of real processes, on a loopback address of its own.

use std::{collections::BTreeMap, fs::File, ops::Deref, path::PathBuf, process::Stdio};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use super::{
    Client, eventually, geminga,
    process::signal,
    servers::{Postgres, Redis},
    soon,
};

pub(crate) const SECRET: &[u8] = b"the secret of a cluster under test";

/// A place for a process, which keeps its address and its folder from one start to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Node(u16),
    Owner(u16),
    Controller,
    Gateway(u16),
}

/// Stands for a client of the gateway that started last.
pub(crate) struct Cluster {
    processes: BTreeMap<Slot, Child>,
    pub(crate) postgres: Postgres,
    pub(crate) redis: Redis,
    host: String,
    folder: TempDir,
    client: Client,
}

impl Cluster {
    pub(crate) const SLOTS: [Slot; 7] = {
        use Slot::{Controller, Gateway, Node, Owner};
        [Node(0), Node(1), Node(2), Owner(0), Owner(1), Controller, Gateway(0)]
    };

    /// `None`, and the test is skipped, if its servers are not installed and this is not CI.
    pub(crate) async fn create() -> Option<Self> {
        let host = format!("127.{}.{}.2", rand::random_range(1..255), rand::random::<u8>());
        let (postgres, redis) = (Postgres::create(&host).await?, Redis::create(&host).await?);
        let (folder, client) = (TempDir::new().unwrap(), Client::new("http://127.0.0.1:0", None));
        std::fs::write(folder.path().join("secret"), SECRET).unwrap();
        let mut cluster = Self { processes: BTreeMap::new(), postgres, redis, host, folder, client };
        for slot in Self::SLOTS {
            cluster.start(slot).await;
        }
        Some(cluster)
    }

    pub(crate) fn address(&self, slot: Slot) -> String {
        match slot {
            Slot::Node(number) => format!("{}:{}", self.host, 17_000 + number),
            Slot::Owner(number) => format!("{}:{}", self.host, 18_000 + number),
            _ => panic!("{slot:?} has no internal port"),
        }
    }

    pub(crate) fn data_dir(&self, slot: Slot) -> PathBuf {
        self.folder.path().join(format!("{slot:?}"))
    }

    pub(crate) fn log(&self, slot: Slot) -> String {
        std::fs::read_to_string(self.data_dir(slot).with_extension("log")).unwrap()
    }

    pub(crate) async fn start(&mut self, slot: Slot) {
        let mut command = geminga();
        match slot {
            Slot::Node(_) => {
                command.args(["storage-node", "--listen", &self.address(slot), "--data-dir"]).arg(self.data_dir(slot))
            }
            Slot::Owner(_) => {
                let tier = format!("--tier=file://{}", self.folder.path().join("tier").display());
                command.args(["topic-owner", "--listen", &self.address(slot), "--ledger-size=256KiB", &tier])
            }
            Slot::Controller => command.arg("controller"),
            Slot::Gateway(_) => command.args(["gateway", "--http=127.0.0.1:0", "--pulsar=127.0.0.1:0"]),
        };
        command.args(["--metadata", &self.postgres.url(), "--redis", &self.redis.url(), "--memory=256MiB"]);
        let log = File::options().create(true).append(true).open(self.data_dir(slot).with_extension("log")).unwrap();
        command.arg("--cluster-secret").arg(self.folder.path().join("secret")).stdout(Stdio::piped()).stderr(log);
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let banner = soon("a process to start", lines.next_line()).await.unwrap().expect("it did not start");
        if let Slot::Gateway(_) = slot {
            self.client = Client::new(banner.split(' ').next_back().unwrap(), None);
        }
        assert!(self.processes.insert(slot, process).is_none());
    }

    pub(crate) fn signal(&mut self, slot: Slot, kind: Signal) {
        let process = self.processes.get_mut(&slot).unwrap();
        assert_eq!(process.try_wait().unwrap(), None, "{slot:?} had ended by itself");
        signal(process.id().unwrap(), kind).unwrap();
    }

    pub(crate) async fn kill(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|slot| self.signal(*slot, Signal::KILL));
        for slot in slots {
            self.processes.remove(slot).unwrap().wait().await.unwrap();
        }
    }

    pub(crate) async fn stop(&mut self, slot: Slot) {
        self.signal(slot, Signal::TERM);
        let status = soon("a process to stop", self.processes.remove(&slot).unwrap().wait()).await.unwrap();
        assert_eq!(status.code(), Some(0));
    }

    pub(crate) async fn call(&self, method: &str, path: &str) -> Value {
        self.api(method, path, Value::Null).await
    }

    /// Whether the controller moves and splits bundles by their load.
    pub(crate) async fn set_balancing(&self, is_on: bool) {
        for name in ["loadBalancerSheddingEnabled", "loadBalancerAutoBundleSplitEnabled"] {
            self.admin("POST", &format!("brokers/configuration/{name}/{is_on}"), Value::Null).await;
        }
    }

    /// The bundles of each owner that the catalogue lists.
    pub(crate) async fn bundles(&self) -> BTreeMap<Slot, Vec<Value>> {
        let owners = self.call("GET", "owners").await;
        let slot_of = |owner: &Value| (0..9).map(Slot::Owner).find(|slot| owner["address"] == self.address(*slot));
        let describe = |owner: &Value| (slot_of(owner).unwrap(), owner["bundles"].as_array().unwrap().clone());
        owners.as_array().unwrap().iter().map(describe).collect()
    }

    pub(crate) async fn busiest_owner(&self) -> Slot {
        self.bundles().await.into_iter().max_by_key(|(_, bundles)| bundles.len()).unwrap().0
    }

    /// Until only so many nodes are listed, and every sealed ledger has all its copies on them.
    pub(crate) async fn until_repaired(&self, nodes: usize) {
        let is_repaired = async || {
            let storage = self.call("GET", "storage").await;
            let is_sound = |node: &Value| node["trouble"].is_null() && node["damagedLedgers"][0].is_null();
            let listed = storage["nodes"].as_array().unwrap();
            let is_idle = storage["ledgersToAudit"] == 0 && storage["ledgersToScrub"] == 0;
            is_idle && listed.len() == nodes && listed.iter().all(is_sound)
        };
        eventually("the repair to end", is_repaired).await;
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let paths = std::fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "log")) {
            let log = std::fs::read_to_string(&path).unwrap();
            if std::thread::panicking() {
                eprintln!("{}:\n{log}", path.display());
            } else {
                assert!(!log.contains("panicked"), "{log}");
            }
        }
    }
}

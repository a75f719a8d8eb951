//! A Postgres and a Redis that belong to one test, which may therefore stop or freeze them.

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
};

use rustix::process::Signal;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    sync::OnceCell,
};

use super::{eventually, process::signal, skip, soon};

/// Below the ports that the system gives out, so that each is still free when its server comes back.
const POSTGRES_PORT: u16 = 15_432;
const REDIS_PORT: u16 = 16_379;

async fn run(command: &mut Command) {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

pub(crate) struct Postgres {
    programs: PathBuf,
    user: Option<u32>,
    folder: TempDir,
    host: String,
    process: Option<Child>,
}

impl Postgres {
    pub(super) async fn create(host: &str) -> Option<Self> {
        let programs = std::env::var("TEST_POSTGRES_BIN").ok().or_else(|| skip("TEST_POSTGRES_BIN"))?.into();
        let (folder, mut user) = (TempDir::new().unwrap(), None);
        if let Ok(name) = std::env::var("TEST_POSTGRES_USER") {
            let id = Command::new("id").args(["-u", &name]).output().await.unwrap().stdout;
            user = Some(str::from_utf8(&id).unwrap().trim().parse().unwrap());
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
            chown(&folder, user, None).unwrap();
        }
        let mut postgres = Self { programs, user, folder, host: host.into(), process: None };
        // Copying one takes a tenth of the time.
        static NEW_DATA: OnceCell<PathBuf> = OnceCell::const_new();
        let initialize = async || {
            run(postgres.command("initdb").args(["-U", "test", "-A", "trust", "--no-sync"])).await;
            let kept = TempDir::new().unwrap().keep().join("data");
            fs::rename(postgres.folder.path().join("data"), &kept).unwrap();
            kept
        };
        run(Command::new("cp").arg("-Rp").arg(NEW_DATA.get_or_init(initialize).await).arg(postgres.folder.path()))
            .await;
        postgres.start().await;
        Some(postgres)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        if let Some(user) = self.user {
            command.uid(user);
        }
        command.current_dir("/").arg("-D").arg(self.folder.path().join("data"));
        command
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://test@{}:{POSTGRES_PORT}/postgres", self.host)
    }

    pub(crate) async fn start(&mut self) {
        let (mut command, log) = (self.command("postgres"), File::create(self.folder.path().join("log")).unwrap());
        command.args(["-h", &self.host, "-k", "", "-p", &POSTGRES_PORT.to_string()]).stderr(log);
        self.process = Some(command.spawn().unwrap());
        eventually("Postgres to start", async || PgConnection::connect(&self.url()).await.is_ok()).await;
    }

    /// As in a crash: it recovers from its log at the next start.
    pub(crate) async fn stop(&mut self) {
        self.signal(Signal::QUIT);
        soon("Postgres to stop", self.process.take().unwrap().wait()).await.unwrap();
    }

    /// Reaches its children too, each of which is in a session of its own.
    pub(crate) fn signal(&self, kind: Signal) {
        let Some(pid) = self.process.as_ref().and_then(Child::id) else { return };
        signal(pid, kind).unwrap();
        for child in fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default().split(' ') {
            // One may have ended meanwhile.
            child.parse().map(|child| signal(child, kind)).ok();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.signal(Signal::CONT);
        self.signal(Signal::QUIT);
    }
}

pub(crate) struct Redis {
    host: String,
    process: Option<Child>,
}

impl Redis {
    pub(super) async fn create(host: &str) -> Option<Self> {
        std::env::var("TEST_REDIS_URL").ok().or_else(|| skip("TEST_REDIS_URL"))?;
        let mut redis = Self { host: host.into(), process: None };
        redis.start().await;
        Some(redis)
    }

    pub(super) fn url(&self) -> String {
        format!("redis://{}:{REDIS_PORT}", self.host)
    }

    /// It starts empty each time.
    pub(crate) async fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", &self.host, "--port", &REDIS_PORT.to_string(), "--save", "", "--logfile", "/dev/null"]);
        self.process = Some(command.kill_on_drop(true).spawn().unwrap());
        eventually("Redis to start", async || TcpStream::connect((&*self.host, REDIS_PORT)).await.is_ok()).await;
    }

    pub(crate) async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }
}

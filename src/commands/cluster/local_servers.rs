//! Starts the Postgres and the Redis that this machine has installed, for a local cluster that was given none.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::TcpListener,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use tempfile::NamedTempFile;
use tokio::{net::TcpStream, process::Command};

use crate::commands::child::ChildServer;

/// Postgres refuses to run as root.
const NOBODY: u32 = 65_534;

/// Debian keeps Postgres's programs off the path.
fn find(program: &str) -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let folders = folders.into_iter().chain(versions.map(|version| version.path().join("bin")));
    folders.map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Unlike a command line, it is hidden from other users.
fn private_file(folder: &Path, line: &str) -> io::Result<NamedTempFile> {
    let file = NamedTempFile::new_in(folder.canonicalize()?)?;
    writeln!(&file, "{line}").map(|()| file)
}

async fn start(name: &str, folder: &Path, command: &mut Command) -> anyhow::Result<ChildServer> {
    let (address, path) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, folder.join(format!("{name}.log")));
    let log = File::create(&path)?;
    command.arg(address.port().to_string()).stdout(log.try_clone()?).stderr(log);
    let mut server = ChildServer::spawn(name, address.to_string(), command)?;
    while TcpStream::connect(address).await.is_err() {
        ensure!(server.process.try_wait()?.is_none(), "{name} did not start; see {}", path.display());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(server)
}

pub(super) async fn postgres(folder: &Path, password: &str) -> anyhow::Result<ChildServer> {
    let Some(initdb) = find("initdb") else {
        bail!("Postgres is not installed; install it, or pass --metadata with the URL of a database");
    };
    let (programs, data) = (initdb.canonicalize()?, folder.canonicalize()?.join("postgres"));
    fs::create_dir_all(&data)?;
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o711))?;
        chown(&data, Some(NOBODY), Some(NOBODY))?;
    }
    let command = |program| {
        let mut command = Command::new(programs.with_file_name(program));
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir("/").arg("-D").arg(&data);
        command
    };
    if !data.join("PG_VERSION").exists() {
        let file = private_file(folder, password)?;
        if is_root {
            chown(&file, Some(NOBODY), Some(NOBODY))?;
        }
        let options = ["--username=geminga", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--pwfile"];
        let made = command("initdb").args(options).arg(file.path()).output();
        let made = made.await.context("cannot run initdb")?;
        let cause = String::from_utf8_lossy(&made.stderr);
        ensure!(
            made.status.success(),
            "cannot set up Postgres; try another --data-dir, or pass --metadata: {}",
            cause.trim()
        );
    }
    start("postgres", folder, command("postgres").args(["-h", "127.0.0.1", "-k", "", "-p"])).await
}

/// `None` if it is not installed.
pub(super) async fn redis(folder: &Path, password: &str) -> anyhow::Result<Option<ChildServer>> {
    let Some(program) = find("redis-server").or_else(|| find("valkey-server")) else { return Ok(None) };
    let (mut command, settings) = (Command::new(program), private_file(folder, &format!("requirepass {password}"))?);
    start("redis", folder, command.arg(settings.path()).args(["--bind", "127.0.0.1", "--save", "", "--port"]))
        .await
        .map(Some)
}

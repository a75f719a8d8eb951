//! Checks this machine's disks, ports and limits.

use std::{
    io::{self, ErrorKind},
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytesize::ByteSize;
use geminga_storage_node::{Disk, Folder, measure_sync};
use rustix::process::{Resource, getrlimit};

use super::{
    Findings,
    Verdict::{Failed, Warning},
};

const SYNCS: usize = 21;
const SYNC_TIME_MAX: Duration = Duration::from_millis(10);
/// A node refuses publishes a little below this.
const FREE_BYTES_MIN: u64 = 512 << 20;
const OPEN_FILES_MIN: u64 = 16_384;

pub(super) fn disk(folder: &Path) -> Findings {
    let about = || Findings::about(format_args!("Disk {}", folder.display()));
    examine_disk(folder, about()).unwrap_or_else(|error| {
        let remedy = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "Free some room, or choose another disk.",
            _ => "Make it a folder that this user may write, on a disk that is mounted for writing.",
        };
        // The scratch folder's name would only confuse.
        about().failed(format!("it cannot be written: {}", error.kind()), remedy)
    })
}

/// A folder that is missing is not made. The nearest one above it stands in.
fn examine_disk(folder: &Path, findings: Findings) -> io::Result<Findings> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    let scratch = tempfile::Builder::new().prefix(".doctor").tempdir_in(nearest)?;
    let disk = Arc::new(Folder::open(scratch.path())?);
    let (capacity, mut times) = (disk.capacity()?, measure_sync(disk.clone(), 1024, SYNCS)?);
    let (sync_time, free) = (*times.select_nth_unstable(SYNCS / 2).1, ByteSize(capacity.free));
    Ok(findings
        .ok(format!("{free} of {} is free, and a sync takes {sync_time:.1?}", ByteSize(capacity.total)))
        .unless(!is_in_memory(nearest)?, Failed, "it is in memory, and is lost at a restart", "Choose a real disk.")
        .unless(
            capacity.free >= (capacity.total / 10).max(FREE_BYTES_MIN),
            if capacity.free < FREE_BYTES_MIN { Failed } else { Warning },
            "it is nearly full, and a full disk refuses publishes",
            "Free some room, set a backlog quota or a shorter retention, or offload to a --tier.",
        )
        .unless(
            sync_time <= SYNC_TIME_MAX,
            Warning,
            "its syncs are slow, and each publish waits for one",
            "Put the journal on a local SSD, with --journal-dir on a storage node.",
        )
        .unless(
            disk.has_direct_io(),
            Warning,
            "it has no direct I/O, so writes go through the page cache",
            "Use ext4 or XFS, where syncs are steadier.",
        ))
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> io::Result<bool> {
    const TMPFS: rustix::fs::FsWord = 0x0102_1994;
    Ok(rustix::fs::statfs(folder)?.f_type == TMPFS)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> io::Result<bool> {
    Ok(false)
}

pub(super) fn ports(ports: impl Iterator<Item = (&'static str, SocketAddr)>) -> Vec<Findings> {
    // All are held at once, so that two flags with one port show.
    let bound = Vec::from_iter(ports.map(|(flag, address)| (flag, address, TcpListener::bind(address))));
    let findings = bound.iter().map(|(flag, address, listener)| {
        let findings = Findings::about(format_args!("Port {address}"));
        let Err(error) = listener else { return findings.ok(format!("it is free for {flag}")) };
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => {
                "Unless the broker itself has it, stop what does (`ss -ltnp` shows it), or pick another"
            }
            ErrorKind::PermissionDenied => "Pick a port above 1023",
            _ => "Pick an address of this machine",
        };
        findings.failed(error, &format!("{remedy} with {flag}."))
    });
    findings.collect()
}

pub(super) fn open_files() -> Findings {
    let (findings, limit) = (Findings::about("Open files"), getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX));
    match limit >= OPEN_FILES_MIN {
        true => findings.ok(format!("up to {limit}")),
        false => findings.add(
            Warning,
            format!("only {limit}, and each client takes one"),
            Some("Raise the hard limit: LimitNOFILE under systemd, or --ulimit nofile under Docker."),
        ),
    }
}

//! `geminga token`

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use geminga_protocol::Timestamp;

use crate::{process::note, text_files, values};

const KEY_BYTES_MAX: u64 = 64 << 10;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a new HS256 key, which only its owner can read
    Keygen {
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print a token for a role
    Create {
        /// The key that the broker has as --token-secret-key
        #[arg(long, value_name = "FILE")]
        secret_key: PathBuf,
        #[arg(long, value_name = "ROLE", value_parser = values::role)]
        subject: String,
        /// Such as 90s, 1h or 30d [default: never]
        #[arg(long, value_name = "TIME", value_parser = values::duration)]
        expires_in: Option<Duration>,
    },
}

pub(super) fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Keygen { out } => {
            write_key(&out).with_context(|| format!("cannot write {}", out.display()))?;
            note(format_args!("Wrote a key. Start the broker with --token-secret-key {}", out.display()));
        }
        Command::Create { secret_key, subject, expires_in } => {
            let token = geminga_auth::create_token(&read_key(&secret_key)?, &subject, Timestamp::now(), expires_in);
            writeln!(io::stdout(), "{}", token.with_context(|| format!("in {}", secret_key.display()))?)?;
        }
    }
    Ok(())
}

pub(super) fn write_key(path: &Path) -> anyhow::Result<()> {
    let mut file = match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!("it already exists, and replacing a key would void its tokens; remove it first if you mean to")
        }
        opened => opened?,
    };
    file.write_all(&geminga_auth::generate_secret_key())?;
    Ok(file.sync_all()?)
}

pub(super) fn read_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut key = Vec::new();
    let read = File::open(path).and_then(|file| file.take(KEY_BYTES_MAX + 1).read_to_end(&mut key));
    read.with_context(|| format!("cannot read the key {}", path.display()))?;
    ensure!(key.len() as u64 <= KEY_BYTES_MAX, "{} is larger than any key", path.display());
    Ok(key)
}

/// Anything but DER is read as text.
pub(super) fn read_public_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    const DER_SEQUENCE: u8 = 0x30;
    match read_key(path)? {
        key if key.first() == Some(&DER_SEQUENCE) => Ok(key),
        _ => Ok(text_files::read(path).with_context(|| format!("cannot read the key {}", path.display()))?.into()),
    }
}

pub(super) fn read_token(path: &Path) -> anyhow::Result<String> {
    let text = text_files::read(path)?;
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    match (lines.next(), lines.next()) {
        (Some((token, _)), None) => Ok(token.strip_prefix("Bearer ").unwrap_or(token).into()),
        (_, Some((_, number))) => bail!("a token is one line, and line {number} is a second"),
        (None, _) => bail!("the file is empty"),
    }
}

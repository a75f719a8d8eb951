//! Starts a sandbox, gives it work, and kills it if it is overdue. Nothing that it sends is trusted.

use std::{
    io,
    os::{fd::OwnedFd, unix::net},
    process::Stdio,
    time::Duration,
};

use geminga_protocol::{StateValue, check_label};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    COMMAND, Input, Program, Results,
    wire::{self, BATCH_TIME, LOADING_TIME_MAX, Reply, Request},
};

/// Lets the engine's own interrupt come first, since that can say where the function was.
const GRACE: Duration = Duration::from_secs(1);
const REPLY_BYTES_MAX: u32 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("a process for the function could not be started: {0}")]
    Start(io::Error),
    /// The function's own fault.
    #[error("{0}")]
    Refused(String),
    #[error("it was killed, since it ran for longer than its limit of {} ms", .0.as_millis())]
    Overdue(Duration),
    #[error("its process ended unexpectedly ({0})")]
    Ended(String),
}

/// Dropping it kills the process.
pub struct Sandbox {
    process: Child,
    stream: UnixStream,
    timeout: Duration,
}

fn spawn() -> io::Result<(Child, UnixStream)> {
    // The file may have been replaced by another release since this process started.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let (own, theirs) = net::UnixStream::pair()?;
    own.set_nonblocking(true)?;
    let mut command = Command::new(program);
    command.arg0("geminga").arg(COMMAND).env_clear().env("TZ", "UTC").current_dir("/").process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((command.kill_on_drop(true).spawn()?, UnixStream::from_std(own)?))
}

impl Sandbox {
    /// Compiles the module and runs its top level. Also answers with what that has logged.
    pub async fn start(program: &Program) -> Result<(Self, Vec<String>), SandboxError> {
        let (process, stream) = spawn().map_err(SandboxError::Start)?;
        let mut sandbox = Self { process, stream, timeout: program.timeout };
        let load = Request::Load(Box::new(program.clone()));
        let Results { outcomes, failure } = match sandbox.ask(&load, Instant::now(), LOADING_TIME_MAX).await? {
            Reply::Done(results) => results,
            Reply::Read(_) => return Err(SandboxError::Ended("it read state too early".into())),
        };
        let logs = outcomes.into_iter().flat_map(|outcome| outcome.logs).collect();
        failure.map_or(Ok((sandbox, logs)), |failure| Err(SandboxError::Refused(failure.reason)))
    }

    /// It may stop before the end of the batch. The outer error is that of `read`, whose time does not count.
    /// After any error, or if this is cancelled, the sandbox is of no further use.
    pub async fn run<E, F: Future<Output = Result<StateValue, E>>>(
        &mut self,
        batch: Vec<&Input>,
        read: impl Fn(String) -> F,
    ) -> Result<Result<Results, SandboxError>, E> {
        let (size, mut request, mut began) = (batch.len(), Request::Run(batch), Instant::now());
        loop {
            match self.ask(&request, began, self.timeout).await {
                Ok(Reply::Read(key)) if is_key(&key) => {
                    let asked = Instant::now();
                    request = Request::State(read(key).await?);
                    began += asked.elapsed();
                }
                Ok(Reply::Done(results)) if is_plausible(&results, size) => return Ok(Ok(results)),
                Ok(_) => return Ok(Err(SandboxError::Ended("its answer made no sense".into()))),
                Err(error) => return Ok(Err(error)),
            }
        }
    }

    async fn ask(&mut self, request: &Request<&Input>, began: Instant, limit: Duration) -> Result<Reply, SandboxError> {
        let exchange = async {
            self.stream.write_all(&wire::encode(request)?).await?;
            let length = Some(self.stream.read_u32().await?).filter(|length| *length <= REPLY_BYTES_MAX);
            let mut bytes = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)? as usize];
            self.stream.read_exact(&mut bytes).await?;
            wire::decode(&bytes)
        };
        match timeout_at(began + BATCH_TIME + limit + GRACE, exchange).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error)) => Err(SandboxError::Ended(match timeout(GRACE, self.process.wait()).await {
                Ok(Ok(status)) => status.to_string(),
                _ => error.to_string(),
            })),
            Err(_) => Err(SandboxError::Overdue(limit)),
        }
    }
}

fn is_key(key: &str) -> bool {
    check_label("key", key).is_ok()
}

fn is_plausible(Results { outcomes, failure }: &Results, size: usize) -> bool {
    (1..=size).contains(&(outcomes.len() + usize::from(failure.is_some())))
        && outcomes.iter().flat_map(|outcome| outcome.state.keys()).all(|key| is_key(key))
}

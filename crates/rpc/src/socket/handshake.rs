//! Opens a connection: agrees on a version, and has each end prove the cluster secret without sending it.
//!
//! | From   | Bytes                                                                      |
//! |--------|----------------------------------------------------------------------------|
//! | client | magic, lowest and highest version, whether it wants TLS                    |
//! | server | the same of itself; TLS then starts, if both want it                       |
//! | client | a nonce, and the id of the process that it wants                           |
//! | server | a nonce                                                                    |
//! | client | its proof: an HMAC of all the above                                        |
//! | server | its proof, which also covers what follows: its catalogue's id and its own  |

use std::io;

use aws_lc_rs::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Stream, tls::Tls};

const MAGIC: [u8; 4] = *b"GMGA";
/// A release speaks its predecessor's version too, so that the two can run side by side.
const VERSIONS: (u8, u8) = (1, 1);
const SECRET_BYTES_MIN: usize = 32;

type Opening = [u8; 7];

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error(
        "the cluster secret has {0} bytes and needs at least {SECRET_BYTES_MIN}; make one with `geminga token keygen`"
    )]
    ShortSecret(usize),
    #[error("TLS could not be set up: {0}")]
    Tls(String),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HandshakeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the peer is no internal port of Geminga")]
    Stranger,
    #[error("the peer speaks versions {0} to {1} of the internal protocol, and this release {known:?}", known = VERSIONS)]
    Version(u8, u8),
    #[error("only one of the two processes has --cluster-tls")]
    Tls,
    #[error("the two processes have different cluster secrets")]
    Secret,
    #[error("the peer uses another catalogue")]
    Catalogue,
    #[error("another process has taken over the address")]
    Replaced,
}

pub struct Credentials {
    key: hmac::Key,
    catalogue: u64,
    tls: Option<Tls>,
}

impl Credentials {
    pub fn new(secret: &[u8], catalogue: u64, uses_tls: bool) -> Result<Self, CredentialsError> {
        if secret.len() < SECRET_BYTES_MIN {
            return Err(CredentialsError::ShortSecret(secret.len()));
        }
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let tls = uses_tls.then(|| Tls::from_seed(hmac::sign(&key, b"geminga tls key").as_ref())).transpose();
        Ok(Self { key, catalogue, tls: tls.map_err(|error| CredentialsError::Tls(error.to_string()))? })
    }

    fn opening(&self) -> Opening {
        let [a, b, c, d] = MAGIC;
        [a, b, c, d, VERSIONS.0, VERSIONS.1, self.tls.is_some().into()]
    }

    fn check(&self, [a, b, c, d, lowest, highest, tls]: Opening) -> Result<(), HandshakeError> {
        match () {
            () if [a, b, c, d] != MAGIC => Err(HandshakeError::Stranger),
            () if lowest > VERSIONS.1 || highest < VERSIONS.0 => Err(HandshakeError::Version(lowest, highest)),
            () if (tls != 0) != self.tls.is_some() => Err(HandshakeError::Tls),
            () => Ok(()),
        }
    }

    pub(super) async fn connect(
        &self,
        mut stream: Box<dyn Stream>,
        peer: u64,
    ) -> Result<Box<dyn Stream>, HandshakeError> {
        send(&mut stream, &self.opening()).await?;
        let opening: Opening = receive(&mut stream).await?;
        self.check(opening)?;
        if let Some(tls) = &self.tls {
            let is_rejected = |error: &io::Error| error.kind() == io::ErrorKind::InvalidData;
            stream = tls
                .connect(stream)
                .await
                .map_err(|it| if is_rejected(&it) { HandshakeError::Secret } else { it.into() })?;
        }
        let nonce = [&rand::random::<[u8; 32]>()[..], &peer.to_be_bytes()].concat();
        send(&mut stream, &nonce).await?;
        let transcript = [&self.opening()[..], &opening, &nonce, &receive::<32>(&mut stream).await?].concat();
        send(&mut stream, hmac::sign(&self.key, &[b"client", &transcript[..]].concat()).as_ref()).await?;
        let (proof, ids) = (receive::<32>(&mut stream).await?, receive::<16>(&mut stream).await?);
        hmac::verify(&self.key, &[b"server", &transcript[..], &ids].concat(), &proof)
            .map_err(|_| HandshakeError::Secret)?;
        match ids.split_at(8) {
            (catalogue, _) if catalogue != self.catalogue.to_be_bytes() => Err(HandshakeError::Catalogue),
            (_, id) if id != peer.to_be_bytes() => Err(HandshakeError::Replaced),
            _ => Ok(stream),
        }
    }

    pub(super) async fn accept(
        &self,
        mut stream: Box<dyn Stream>,
        own: u64,
    ) -> Result<Box<dyn Stream>, HandshakeError> {
        let opening: Opening = receive(&mut stream).await?;
        send(&mut stream, &self.opening()).await?;
        self.check(opening)?;
        if let Some(tls) = &self.tls {
            stream = tls.accept(stream).await?;
        }
        let (theirs, nonce) = (receive::<40>(&mut stream).await?, rand::random::<[u8; 32]>());
        send(&mut stream, &nonce).await?;
        let transcript = [&opening[..], &self.opening(), &theirs, &nonce].concat();
        let proof = receive::<32>(&mut stream).await?;
        if hmac::verify(&self.key, &[b"client", &transcript[..]].concat(), &proof).is_err() {
            // Zeros prove nothing and give nothing away, but tell the client what is wrong.
            send(&mut stream, &[0; 48]).await?;
            return Err(HandshakeError::Secret);
        }
        let ids = [self.catalogue.to_be_bytes(), own.to_be_bytes()].concat();
        let proof = hmac::sign(&self.key, &[b"server", &transcript[..], &ids].concat());
        send(&mut stream, &[proof.as_ref(), &ids].concat()).await?;
        // Otherwise whoever took a stopped process's port could relay the proofs that are sent there.
        if theirs.ends_with(&own.to_be_bytes()) { Ok(stream) } else { Err(HandshakeError::Replaced) }
    }
}

async fn send(stream: &mut Box<dyn Stream>, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn receive<const N: usize>(stream: &mut Box<dyn Stream>) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

//! TLS for clients: the server's certificate, which is read again when its files change, and clients' as their roles.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use geminga_auth::Identity;
use geminga_protocol::{Timestamp, check_label};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
    server::TlsStream,
};
use x509_cert::{Certificate, der::Decode};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// A client whose certificate one of these has signed gets its common name as its role.
    pub client_authorities: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {}: {cause}", file.display())]
pub struct TlsError {
    file: PathBuf,
    cause: String,
}

fn fault<E: ToString>(file: &Path) -> impl Fn(E) -> TlsError {
    move |cause| TlsError { file: file.into(), cause: cause.to_string() }
}

/// The text of the certificate, the key and the authorities.
type Contents = (String, String, Option<String>);

/// Editors may save it with a byte-order mark, or as UTF-16. PEM is ASCII, so those bytes can just be dropped.
fn read_pem(file: &Path) -> Result<String, TlsError> {
    let bytes = std::fs::read(file).map_err(fault(file))?;
    Ok(bytes.into_iter().filter(|byte| matches!(byte, 1..0x80)).map(char::from).collect())
}

fn certificates(file: &Path, pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(fault(file))?;
    if all.is_empty() { Err(fault(file)("it holds no certificate in PEM")) } else { Ok(all) }
}

impl TlsFiles {
    fn read(&self) -> Result<Contents, TlsError> {
        Ok((
            read_pem(&self.certificate)?,
            read_pem(&self.key)?,
            self.client_authorities.as_deref().map(read_pem).transpose()?,
        ))
    }

    fn acceptor(&self, (chain, key, authorities): &Contents) -> Result<TlsAcceptor, TlsError> {
        let provider = Arc::new(default_provider());
        let clients = match self.client_authorities.as_deref().zip(authorities.as_deref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((file, pem)) => {
                let mut roots = RootCertStore::empty();
                certificates(file, pem)?.into_iter().try_for_each(|root| roots.add(root)).map_err(fault(file))?;
                // A client with no certificate may still have a token.
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                verifier.allow_unauthenticated().build().map_err(fault(file))?
            }
        };
        let chain = certificates(&self.certificate, chain)?;
        let key =
            PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "it holds no unencrypted private key in PEM");
        let key = key.map_err(fault(&self.key))?;
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.and_then(|config| config.with_client_cert_verifier(clients).with_single_cert(chain, key));
        let mismatch =
            |error| format!("it does not go with the certificate in {}: {error}", self.certificate.display());
        Ok(Arc::new(config.map_err(mismatch).map_err(fault(&self.key))?).into())
    }
}

pub struct Tls {
    files: TlsFiles,
    first_contents: Contents,
    acceptor: Mutex<TlsAcceptor>,
}

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        let first_contents = files.read()?;
        Ok(Self { acceptor: Mutex::new(files.acceptor(&first_contents)?), files, first_contents })
    }

    pub(crate) fn names_roles(&self) -> bool {
        self.files.client_authorities.is_some()
    }

    /// New connections get what the files hold now. Files that cannot be used leave the last good ones in force.
    pub(crate) async fn follow_files(&self) {
        let mut last = Ok(self.first_contents.clone());
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let files = self.files.clone();
            let read = tokio::task::spawn_blocking(move || files.read()).await;
            let contents = read.map_err(fault(&self.files.certificate)).flatten();
            if std::mem::replace(&mut last, contents.clone()) == contents {
                continue;
            }
            match contents.and_then(|contents| self.files.acceptor(&contents)) {
                Ok(acceptor) => {
                    *self.acceptor.lock() = acceptor;
                    tracing::info!("the TLS files have changed, and are in use");
                }
                Err(error) => tracing::error!(%error, "the TLS files have changed, and the earlier ones stay in use"),
            }
        }
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<(Box<TlsStream<TcpStream>>, Option<Identity>)> {
        let handshake = self.acceptor.lock().accept(stream);
        let stream = tokio::time::timeout(HANDSHAKE_TIME_MAX, handshake).await??;
        let identity = stream.get_ref().1.peer_certificates().and_then(|chain| identity_of(chain.first()?));
        Ok((Box::new(stream), identity))
    }
}

fn identity_of(certificate: &CertificateDer<'_>) -> Option<Identity> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let signed = certificate.tbs_certificate();
    let role = String::from(signed.subject().common_name().ok()??);
    check_label("role", &role).ok()?;
    let [issued, expires] = [signed.validity().not_before, signed.validity().not_after]
        .map(|time| Some(Timestamp(0).after(time.to_unix_duration())));
    Some(Identity { role, issued, expires, ..Identity::default() })
}

//! The flags of a gateway: where it listens, and whom it lets in.

use std::{
    fmt::Write,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::Args;
use geminga_auth::{Expectations, KeyError, TokenVerifier};
use geminga_gateway::{AllowedOrigin, GatewayConfig, KeyProvider, Listeners, Tls, TlsFiles};
use geminga_protocol::Persistence;

use super::{
    serving::listen,
    token::{read_key, read_public_key},
};
use crate::values::{self, MIB};

const PULSAR_PORT: u16 = 6650;

#[derive(Args)]
#[command(next_help_heading = "Gateway")]
pub(super) struct GatewayFlags {
    /// Where to listen for WebSocket and REST clients; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = values::address)]
    http: SocketAddr,
    /// Where to listen for Pulsar's clients [default: 127.0.0.1:6650, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pulsar: Option<SocketAddr>,
    /// The same as --http, with TLS
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    https: Option<SocketAddr>,
    /// The same as --pulsar, with TLS
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pulsar_tls: Option<SocketAddr>,
    /// The server's certificate and its chain (PEM). The TLS files are read again when they change
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Take the common name of a client certificate that one of these authorities has signed as its role (PEM)
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Where clients that look topics up over HTTP reach --pulsar [default: the host they used, and its port]
    #[arg(long, value_name = "HOST:PORT", value_parser = values::host_and_port)]
    advertise_pulsar: Option<String>,
    /// The same for --pulsar-tls
    #[arg(long, value_name = "HOST:PORT", value_parser = values::host_and_port)]
    advertise_pulsar_tls: Option<String>,
    /// Ask for tokens signed with this HS256 key
    #[arg(long, value_name = "FILE")]
    pub(super) token_secret_key: Option<PathBuf>,
    /// Ask for tokens that this RSA or ECDSA public key verifies (PEM or DER)
    #[arg(long, value_name = "FILE")]
    token_public_key: Option<PathBuf>,
    /// Ask for tokens that a key of this JWKS verifies, as from an OpenID Connect provider
    #[arg(long, value_name = "URL")]
    jwks_url: Option<String>,
    /// Take only tokens with this `iss`. With --jwks-url, this and the next two spare tokens of --token-secret-key
    #[arg(long, value_name = "ISSUER")]
    token_issuer: Option<String>,
    /// Take only tokens with this among their `aud`
    #[arg(long, value_name = "AUDIENCE")]
    token_audience: Option<String>,
    /// The claim that names the role; dots lead into objects [default: sub]
    #[arg(long, value_name = "CLAIM")]
    token_role_claim: Option<String>,
    /// A role that may do everything; repeatable [default: admin, or none with --jwks-url]
    #[arg(long, value_name = "ROLE", value_delimiter = ',', value_parser = values::role)]
    superuser: Vec<String>,
    /// The role of clients that bring no token
    #[arg(long, value_name = "ROLE", value_parser = values::role)]
    anonymous_role: Option<String>,
    /// Let web pages of this origin in without a token, and let them read REST answers; repeatable
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<AllowedOrigin>,
    /// Listen beyond loopback with no token key, so that anyone who can connect may do everything
    #[arg(long)]
    no_auth: bool,
    /// The largest payload
    #[arg(long, value_name = "SIZE", default_value = "5MiB", value_parser = values::size_in(1..=64 * MIB))]
    max_message_size: u64,
}

type ReadKey = fn(&Path) -> anyhow::Result<Vec<u8>>;
type AddKey = fn(&mut TokenVerifier, &[u8]) -> Result<(), KeyError>;

impl GatewayFlags {
    pub(super) fn config(&self, persistence: Persistence) -> anyhow::Result<GatewayConfig> {
        let (verifier, tls) = (self.verifier()?, self.tls()?);
        let authenticates = verifier.is_some() || self.tls_client_ca.is_some();
        match (authenticates, self.no_auth, self.exposed_address()) {
            (true, true, _) => {
                bail!("--no-auth and a token key or --tls-client-ca contradict each other; pass one of them")
            }
            (false, false, Some(address)) => bail!(
                "listening on {address} would open the broker to the network with no authentication; pass \
                 --token-secret-key (make a key with `geminga token keygen`), or --no-auth if that is what you want"
            ),
            (false, ..) if self.anonymous_role.is_some() || !self.superuser.is_empty() => bail!(
                "--superuser and --anonymous-role need a token key, --jwks-url or --tls-client-ca; with \
                 none of them, every client may do everything"
            ),
            _ => {}
        }
        if self.jwks_url.is_some() && self.token_audience.is_none() {
            tracing::warn!("without --token-audience, tokens that the provider issues for any other application pass");
        }
        // Anyone might register as `admin` with a provider.
        let superusers = if self.superuser.is_empty() && self.jwks_url.is_none() {
            vec!["admin".into()]
        } else {
            self.superuser.clone()
        };
        Ok(GatewayConfig {
            loopback_hosts_only: !authenticates && !self.no_auth,
            verifier,
            provider: self.jwks_url.as_deref().map(KeyProvider::new).transpose().context("in --jwks-url")?,
            secrets: self.token_secret_key.as_deref().map(read_key).transpose()?.unwrap_or_default(),
            tls,
            advertised: [self.advertise_pulsar.clone(), self.advertise_pulsar_tls.clone()],
            superusers: superusers.into_iter().collect(),
            anonymous_role: self.anonymous_role.clone(),
            allowed_origins: self.allow_origin.clone(),
            message_bytes_max: self.max_message_size as usize,
            persistence,
        })
    }

    pub(super) fn exposed_address(&self) -> Option<SocketAddr> {
        [Some(self.http), self.https, self.pulsar, self.pulsar_tls]
            .into_iter()
            .flatten()
            .find(|it| !it.ip().is_loopback())
    }

    fn tls(&self) -> anyhow::Result<Option<Tls>> {
        let (has_port, client_authorities) = (self.https.or(self.pulsar_tls).is_some(), self.tls_client_ca.clone());
        match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificate), Some(key)) if has_port => {
                Ok(Some(Tls::load(TlsFiles { certificate, key, client_authorities })?))
            }
            _ if has_port => bail!("--https and --pulsar-tls need --tls-cert and --tls-key"),
            (None, None) if client_authorities.is_none() => Ok(None),
            _ => bail!("--tls-cert, --tls-key and --tls-client-ca need a port to serve; pass --https or --pulsar-tls"),
        }
    }

    pub(super) fn listen(&self) -> anyhow::Result<Listeners> {
        let on = |address: Option<SocketAddr>, flag| address.map(|address| listen(address, flag)).transpose();
        let (http, https, pulsar_tls) =
            (listen(self.http, "--http")?, on(self.https, "--https")?, on(self.pulsar_tls, "--pulsar-tls")?);
        let on_loopback = |port| listen((Ipv4Addr::LOCALHOST, port).into(), "--pulsar");
        // Someone who runs a second broker, or Pulsar beside this one, may not care for the port.
        let pulsar = match on(self.pulsar, "--pulsar")? {
            Some(listener) => listener,
            None => on_loopback(PULSAR_PORT).or_else(|error| {
                tracing::warn!("{error:#}; Pulsar's clients get a free port");
                on_loopback(0)
            })?,
        };
        Ok(Listeners { http, https, pulsar: Some(pulsar), pulsar_tls })
    }

    fn verifier(&self) -> anyhow::Result<Option<TokenVerifier>> {
        let keys: [(_, ReadKey, AddKey); 2] = [
            (&self.token_secret_key, read_key, TokenVerifier::add_secret_key),
            (&self.token_public_key, read_public_key, TokenVerifier::add_public_key),
        ];
        let mut verifier = self.jwks_url.as_ref().map(|_| TokenVerifier::default());
        for (path, read, add) in keys {
            let Some(path) = path else { continue };
            let key = read(path)?;
            add(verifier.get_or_insert_default(), &key).with_context(|| format!("in {}", path.display()))?;
        }
        let [issuer, audience, role_claim] =
            [&self.token_issuer, &self.token_audience, &self.token_role_claim].map(Clone::clone);
        match &mut verifier {
            Some(it) => {
                (it.expectations, it.has_provider) =
                    (Expectations { issuer, audience, role_claim }, self.jwks_url.is_some())
            }
            None if issuer.or(audience).or(role_claim).is_some() => {
                bail!("--token-issuer, --token-audience and --token-role-claim need a token key or --jwks-url")
            }
            None => {}
        }
        Ok(verifier)
    }
}

/// A line for each port but the first, which ends with its URL.
pub(super) fn other_ports(addresses: &Listeners<SocketAddr>) -> anyhow::Result<String> {
    let mut lines = String::new();
    for (label, scheme, address) in [
        ("pulsar", "pulsar", addresses.pulsar),
        ("tls", "https", addresses.https),
        ("tls", "pulsar+ssl", addresses.pulsar_tls),
    ] {
        address.map_or(Ok(()), |address| write!(lines, "\n  {label:<8}{scheme}://{address}"))?;
    }
    Ok(lines)
}

//! The flags of a gateway: where it listens, and whom it lets in.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use geminga_auth::{KeyError, TokenVerifier};
use geminga_gateway::{AllowedOrigin, GatewayConfig};
use geminga_protocol::Persistence;

use crate::values::{self, MIB};

#[derive(Args)]
#[command(next_help_heading = "Gateway")]
pub(super) struct GatewayFlags {
    /// Where to listen for WebSocket and REST clients; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = values::address)]
    pub(super) http: SocketAddr,
    /// Ask for tokens signed with this HS256 key
    #[arg(long, value_name = "FILE")]
    pub(super) token_secret_key: Option<PathBuf>,
    /// Ask for tokens that this RSA or ECDSA public key verifies (PEM or DER)
    #[arg(long, value_name = "FILE")]
    token_public_key: Option<PathBuf>,
    /// A role that may do everything; repeatable [default: admin]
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

type AddKey = fn(&mut TokenVerifier, &[u8]) -> Result<(), KeyError>;

impl GatewayFlags {
    pub(super) fn config(&self, persistence: Persistence) -> anyhow::Result<GatewayConfig> {
        let verifier = self.verifier()?;
        match (&verifier, self.no_auth) {
            (Some(_), true) => bail!("--no-auth and a token key contradict each other; pass one of them"),
            (None, false) if !self.http.ip().is_loopback() => bail!(
                "listening on {} would open the broker to the network with no authentication; pass \
                 --token-secret-key (make a key with `geminga token keygen`), or --no-auth if that is what you want",
                self.http
            ),
            (None, _) if self.anonymous_role.is_some() || !self.superuser.is_empty() => bail!(
                "--superuser and --anonymous-role need --token-secret-key or --token-public-key; with no key, every \
                 client may do everything"
            ),
            _ => {}
        }
        let superusers = if self.superuser.is_empty() { vec!["admin".into()] } else { self.superuser.clone() };
        Ok(GatewayConfig {
            loopback_hosts_only: verifier.is_none() && !self.no_auth,
            verifier,
            superusers: superusers.into_iter().collect(),
            anonymous_role: self.anonymous_role.clone(),
            allowed_origins: self.allow_origin.clone(),
            message_bytes_max: self.max_message_size as usize,
            persistence,
        })
    }

    fn verifier(&self) -> anyhow::Result<Option<TokenVerifier>> {
        let keys: [(_, AddKey); 2] = [
            (&self.token_secret_key, TokenVerifier::add_secret_key),
            (&self.token_public_key, TokenVerifier::add_public_key),
        ];
        let mut verifier = None;
        for (path, add) in keys {
            let Some(path) = path else { continue };
            let key = super::token::read_key(path)?;
            add(verifier.get_or_insert_default(), &key).with_context(|| format!("in {}", path.display()))?;
        }
        Ok(verifier)
    }
}

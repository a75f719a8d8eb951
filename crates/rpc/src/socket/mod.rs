//! The contracts over a socket.
//!
//! One connection carries all of a process's calls and attachments to one peer. Neither end's reader ever waits for
//! an attachment: commands spend credit that the server gives back, and events have room kept for them.

mod connection;
mod frames;
mod handshake;
mod link;
mod owner_link;
mod server;
mod storage_link;
#[cfg(test)]
mod tests;
mod tls;

use std::{io, sync::Arc};

use async_trait::async_trait;
use geminga_protocol::{MemberId, NodeId};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

pub use self::{
    handshake::{Credentials, CredentialsError},
    server::{Service, serve, serve_connection},
};
use crate::{Dial, OwnerService, StorageService};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>>;
}

pub struct Tcp;

#[async_trait]
impl Network for Tcp {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

/// How a process reaches the others.
#[derive(Clone)]
pub struct Dialer {
    pub network: Arc<dyn Network>,
    pub credentials: Arc<Credentials>,
}

impl Dialer {
    pub fn owners(&self) -> Dial<MemberId, dyn OwnerService> {
        let dialer = self.clone();
        Arc::new(move |id, address| Arc::new(link::Link::new(dialer.clone(), id.0, address)))
    }

    pub fn storage_nodes(&self) -> Dial<NodeId, dyn StorageService> {
        let dialer = self.clone();
        Arc::new(move |id, address| Arc::new(link::Link::new(dialer.clone(), id.0, address)))
    }
}

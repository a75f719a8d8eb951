//! Why a connection could not be made, or ended.

use tokio_tungstenite::tungstenite;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("a broker's URL is a scheme, a host and a port, such as http://127.0.0.1:8080")]
    Url,
    #[error("the token holds characters that no token has")]
    Token,
    #[error("the trusted certificates cannot be used: {0}")]
    Certificates(String),
    #[error("cannot reach a broker at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("the broker refused with status {status}: {reason}")]
    Refused { status: u16, reason: String },
    #[error("the broker closed the connection: {reason}")]
    Closed { code: u16, reason: String },
    #[error("the connection to the broker was lost: {0}")]
    Lost(String),
    #[error("the broker sent a frame that this client cannot read: {0}")]
    Unreadable(String),
}

impl From<tungstenite::Error> for ClientError {
    fn from(error: tungstenite::Error) -> Self {
        Self::Lost(error.to_string())
    }
}

pub(crate) fn unreadable(cause: impl ToString) -> ClientError {
    ClientError::Unreadable(cause.to_string())
}

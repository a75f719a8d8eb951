//! Text frames to and from the broker.

use std::{
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, Utf8Bytes, protocol::frame::coding::CloseCode},
};

use crate::ClientError;

const CLOSING_TIME_MAX: Duration = Duration::from_secs(10);

type Stream = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub struct Socket {
    stream: Stream,
    has_unflushed: bool,
    /// Kept until all that the broker sent has been read, since that may hold answers and its reason for closing.
    write_failure: Option<ClientError>,
}

impl Socket {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, has_unflushed: false, write_failure: None }
    }

    /// Queues a frame. If it cannot be written, [`Self::next`] says so.
    pub fn push(&mut self, frame: impl Into<Utf8Bytes>) {
        if self.write_failure.is_none() {
            self.write_failure = self.stream.start_send_unpin(Message::Text(frame.into())).err().map(Into::into);
            self.has_unflushed = true;
        }
    }

    /// Writes what is queued while it waits for a frame. Cancel safe.
    pub async fn next(&mut self) -> Result<Utf8Bytes, ClientError> {
        std::future::poll_fn(|context| {
            if self.has_unflushed
                && let Poll::Ready(result) = self.stream.poll_flush_unpin(context)
            {
                self.write_failure = self.write_failure.take().or(result.err().map(Into::into));
                self.has_unflushed = false;
            }
            self.poll_frame(context)
        })
        .await
    }

    /// A frame that has already arrived. Writes nothing.
    pub fn try_next(&mut self) -> Result<Option<Utf8Bytes>, ClientError> {
        match self.poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(frame) => frame.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Utf8Bytes, ClientError>> {
        loop {
            let error = match ready!(self.stream.poll_next_unpin(context)) {
                Some(Ok(Message::Text(text))) => return Poll::Ready(Ok(text)),
                Some(Ok(Message::Close(frame))) => {
                    let (code, reason) = frame.map_or((CloseCode::Status, "".into()), |it| (it.code, it.reason));
                    ClientError::Closed { code: code.into(), reason: reason.to_string() }
                }
                Some(Ok(_)) => continue,
                Some(Err(error)) => self.write_failure.take().unwrap_or_else(|| error.into()),
                None => ClientError::Lost("it is closed".into()),
            };
            return Poll::Ready(Err(error));
        }
    }

    /// Writes what is queued, and waits for the broker to let go of the producer or consumer.
    pub async fn close(mut self) -> Result<(), ClientError> {
        let close = async {
            self.stream.close(None).await?;
            while self.stream.next().await.transpose()?.is_some_and(|message| !message.is_close()) {}
            Ok(())
        };
        let timed_out = |_| ClientError::Lost("the broker did not answer the close".into());
        tokio::time::timeout(CLOSING_TIME_MAX, close).await.map_err(timed_out)?
    }
}

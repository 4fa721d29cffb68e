//! Joins the chunks of a stream that have already arrived. It never waits for one that has not.
//!
//! A provider sends each event as a chunk, and a chunk costs a write to the client. A gateway that has fallen behind
//! would pay for every one of them, just when it can least afford to.

use std::task::Poll;

use bytes::BytesMut;
use futures_util::{StreamExt, stream};

use super::Chunks;

const ENOUGH_BYTES: usize = 32 << 10;

pub(super) fn coalesced(chunks: Chunks) -> Chunks {
    let (mut chunks, mut joined, mut failure) = (chunks.fuse(), BytesMut::new(), None);
    let next = stream::poll_fn(move |context| {
        let before = joined.len();
        while failure.is_none() && joined.len() < ENOUGH_BYTES {
            match chunks.poll_next_unpin(context) {
                Poll::Ready(Some(Ok(chunk))) => joined.extend_from_slice(&chunk),
                Poll::Ready(Some(Err(cause))) => failure = Some(cause),
                Poll::Ready(None) => break,
                // The connection's task hands over one chunk a turn, so it is given another turn.
                Poll::Pending if joined.len() > before => {
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Poll::Pending if joined.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        Poll::Ready(if joined.is_empty() { failure.map(Err) } else { Some(Ok(joined.split().freeze())) })
    });
    next.boxed()
}

//! Model calls: reserving, forwarding and settling them, whatever the dialect.

mod call;
mod catalogue;
mod coalesce;
mod hold;
mod judge;
mod lookup;
mod relay;
mod room;
mod transport;

use bytes::Bytes;
use checkrein_core::action::Denial;
use checkrein_dialects::{Dialect, Rejection};
use http::HeaderMap;
pub use relay::Relayed;
pub use room::Room;
pub(crate) use room::Rooms;
pub use transport::{Chunks, Errand, LiveProviders, NoReply, Providers};

use crate::Error;

pub struct ModelRequest {
    pub dialect: Dialect,
    pub body: Bytes,
    /// The client's. Only those that choose a version of the protocol are passed on.
    pub headers: HeaderMap,
    /// It came with `?beta=true`.
    pub is_beta: bool,
    /// An agent key's name for its run.
    pub run_name: Option<String>,
    /// The memory that `body` has been granted.
    pub room: Room,
}

/// The provider's answer, or ours in its shape where the call got as far as the provider.
pub type ModelReply = http::Response<ReplyBody>;

pub enum ReplyBody {
    Whole(Bytes),
    Stream(Relayed),
}

/// Why a request reached no provider.
#[derive(Debug)]
pub enum ModelError {
    Rejected(Rejection),
    Denied(Denial),
    Gateway(Error),
}

impl From<Rejection> for ModelError {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl<E: Into<Error>> From<E> for ModelError {
    fn from(error: E) -> Self {
        Self::Gateway(error.into())
    }
}

//! How people prove who they are. What they may do is always read from the database afterwards.

mod attempts;
mod documents;
mod openid;
mod sessions;
mod tokens;

pub(crate) use attempts::Attempts;
pub use attempts::Door;
pub(crate) use documents::Documents;
pub use openid::{Callback, Departure};
pub use sessions::{SIGN_IN_PATH, link_path};

//! The bound on model calls in flight, and on the memory that their bodies take.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Engine, Error};

const BYTES_PER_PLACE: usize = 64 << 10;
/// 1 GiB.
const PLACES: usize = 16_384;

pub(crate) struct Rooms(Arc<Semaphore>);

impl Default for Rooms {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PLACES)))
    }
}

/// One call's share.
pub struct Room(OwnedSemaphorePermit);

fn take(all: &Arc<Semaphore>, places: usize) -> Result<OwnedSemaphorePermit, Error> {
    let taken = u32::try_from(places).ok().and_then(|places| all.clone().try_acquire_many_owned(places).ok());
    taken.ok_or_else(|| Error::Unavailable("the gateway has too many model calls in flight".into()))
}

impl Engine {
    pub fn room(&self) -> Result<Room, Error> {
        take(&self.rooms.0, 1).map(Room)
    }
}

impl Room {
    /// Makes room for `bytes` in all.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        if let more @ 1.. = bytes.div_ceil(BYTES_PER_PLACE).saturating_sub(self.0.num_permits()) {
            self.0.merge(take(self.0.semaphore(), more)?);
        }
        Ok(())
    }

    /// Keeps only what a call without a body needs.
    pub(super) fn shrink(&mut self) {
        drop(self.0.split(self.0.num_permits() - 1));
    }
}

//! Each writer has a thread of its own: SQLite blocks while it flushes, and a PostgreSQL writer holds locks that
//! must not wait behind other tasks.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::mpsc;

use crate::Error;
use crate::driver::Connection;
use crate::writer::{self, Job, Outlet};

/// Beyond this many waiting commands, callers wait their turn to join the queue.
const QUEUE_LEN: usize = 4096;

pub(crate) struct Writers {
    pub queues: Vec<mpsc::Sender<Box<dyn Job>>>,
    pub threads: Threads,
    outlet: Arc<Outlet>,
    is_inline: bool,
}

impl Writers {
    pub fn new(outlet: Arc<Outlet>, is_inline: bool) -> Self {
        Self { queues: Vec::new(), threads: Threads(Vec::new()), outlet, is_inline }
    }

    pub fn start(&mut self, connection: impl Connection + 'static) -> Result<(), Error> {
        let (queue, jobs) = mpsc::channel(QUEUE_LEN);
        self.queues.push(queue);
        let writing = writer::run(connection, jobs, self.outlet.clone());
        if self.is_inline {
            tokio::spawn(writing);
        } else {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            self.threads
                .0
                .push(thread::Builder::new().name("writer".into()).spawn(move || runtime.block_on(writing))?);
        }
        Ok(())
    }
}

/// Dropping this waits for the writers to close their connections, which folds SQLite's log into its file.
pub(crate) struct Threads(Vec<JoinHandle<()>>);

impl Drop for Threads {
    fn drop(&mut self) {
        for other in self.0.drain(..).filter(|other| other.thread().id() != thread::current().id()) {
            drop(other.join());
        }
    }
}

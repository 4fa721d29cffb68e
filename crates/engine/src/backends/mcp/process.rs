//! A server that the gateway starts, and talks to over its standard input and output.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::GRACE;
use super::message::{Answer, Lost, Message, TOO_LARGE};
use crate::backends::{MAX_RESPONSE_BYTES, NoReply};

/// A server that has answered nothing for this long since a call timed out, and lets another time out, is replaced.
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
/// The rest of the gateway's environment holds other backends' credentials.
const INHERITED: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR"];
const MOST_QUEUED: usize = 64;

pub enum Line {
    Whole(Vec<u8>),
    TooLong,
}

/// `None` at the end of the input.
pub async fn read_line(reader: &mut (impl AsyncBufRead + Unpin), longest: usize) -> Option<Line> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        let size = reader
            .take(longest as u64 + 1)
            .read_until(b'\n', &mut line)
            .await
            .ok()
            .filter(|size| *size > 0)?;
        if size <= longest || line.ends_with(b"\n") {
            return Some(if is_too_long { Line::TooLong } else { Line::Whole(line) });
        }
        is_too_long = true;
        line.clear();
    }
}

struct Queued {
    line: String,
    /// Set by the writer before it writes, or by the caller as it gives up. Whoever is first has the line.
    is_taken: Arc<AtomicBool>,
}

#[derive(Default)]
pub(super) struct Shared {
    stopping: CancellationToken,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Result<Answer, Lost>>>>,
    silent_since: Mutex<Option<Instant>>,
    is_hung: AtomicBool,
    pub has_list_changed: AtomicBool,
}

/// Dropping it stops the server.
pub(super) struct Process {
    queue: mpsc::Sender<Queued>,
    pub shared: Arc<Shared>,
    _stop: DropGuard,
}

struct Waiting<'a>(&'a Shared, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

impl Process {
    pub fn start(
        command: &[String],
        env: &[(String, String)],
        folder: &Path,
        tasks: &TaskTracker,
        is_verbose: bool,
    ) -> std::io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(std::io::ErrorKind::InvalidInput)?;
        let child = Command::new(program)
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(env.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(if is_verbose { Stdio::inherit() } else { Stdio::null() })
            // Ctrl-C at the gateway's terminal must not end a server in the middle of a write.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let ((queue, queued), shared) = (mpsc::channel(MOST_QUEUED), Arc::<Shared>::default());
        tasks.spawn(supervise(child, queued, queue.downgrade(), shared.clone()));
        Ok(Self { queue, _stop: shared.stopping.clone().drop_guard(), shared })
    }

    pub fn is_alive(&self) -> bool {
        !self.queue.is_closed() && !self.shared.is_hung.load(Ordering::Relaxed)
    }

    pub async fn tell(&self, line: String) {
        drop(self.queue.send(Queued { line, is_taken: Arc::default() }).await);
    }

    pub async fn ask(&self, id: u64, line: String, deadline: Instant) -> Result<Answer, Lost> {
        let ((sender, answer), is_taken) = (oneshot::channel(), Arc::<AtomicBool>::default());
        self.shared.waiting.lock().insert(id, sender);
        let _waiting = Waiting(&self.shared, id);
        let exchange = async {
            self.queue.send(Queued { line, is_taken: is_taken.clone() }).await.ok()?;
            answer.await.ok()
        };
        let outcome = timeout_at(deadline, exchange).await;
        if outcome.is_err() {
            let silence = self.shared.silent_since.lock().get_or_insert(deadline).elapsed();
            self.shared.is_hung.fetch_or(silence >= LONGEST_SILENCE, Ordering::Relaxed);
        }
        Err(match outcome {
            Ok(Some(answer)) => return answer,
            _ if !is_taken.swap(true, Ordering::SeqCst) => NoReply::NeverConnected,
            Ok(None) => NoReply::Broken,
            Err(_) => NoReply::TimedOut,
        }
        .into())
    }
}

async fn supervise(
    mut child: Child,
    queued: mpsc::Receiver<Queued>,
    replies: mpsc::WeakSender<Queued>,
    shared: Arc<Shared>,
) {
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let Some((input, output)) = child.stdin.take().zip(child.stdout.take()) else { return };
    let mut reading = std::pin::pin!(read(output, &replies, &shared));
    let has_read_all = tokio::select! {
        () = &mut reading => true,
        () = write(input, queued) => false,
        _ = child.wait() => false,
        // The writer may be stuck on a full pipe.
        () = shared.stopping.cancelled() => false,
    };
    let deadline = Instant::now() + GRACE;
    if !has_read_all {
        // Its last answers may still be in the pipe.
        drop(timeout_at(deadline, reading).await);
    }
    shared.waiting.lock().clear();
    drop(timeout_at(deadline, child.wait()).await);
    // The whole group, since the server itself is often a child of a package runner.
    group.map(|group| kill_process_group(group, Signal::KILL));
    drop(timeout(GRACE, child.wait()).await);
}

async fn write(mut input: ChildStdin, mut queued: mpsc::Receiver<Queued>) {
    while let Some(Queued { line, is_taken }) = queued.recv().await {
        if !is_taken.swap(true, Ordering::SeqCst) && input.write_all((line + "\n").as_bytes()).await.is_err()
        {
            return;
        }
    }
}

async fn read(output: ChildStdout, replies: &mpsc::WeakSender<Queued>, shared: &Shared) {
    let mut output = BufReader::new(output);
    while let Some(line) = read_line(&mut output, MAX_RESPONSE_BYTES).await {
        let Line::Whole(line) = line else {
            // Its id was not read. With several calls waiting, the one that it was for runs out of time.
            let mut waiting = shared.waiting.lock();
            if waiting.len() == 1 {
                waiting.drain().for_each(|(_, caller)| drop(caller.send(Err(Lost::Unreadable(TOO_LARGE)))));
            }
            continue;
        };
        // Servers print banners and logs here too.
        let Some(message) = Message::parse(&line) else { continue };
        *shared.silent_since.lock() = None;
        shared.has_list_changed.fetch_or(message.is_list_change(), Ordering::Relaxed);
        if let Some((line, replies)) = message.reply().zip(replies.upgrade()) {
            drop(replies.try_send(Queued { line, is_taken: Arc::default() }));
        } else if let Some((id, answer)) = message.id.as_u64().zip(message.into_answer())
            && let Some(caller) = shared.waiting.lock().remove(&id)
        {
            drop(caller.send(Ok(answer)));
        }
    }
}

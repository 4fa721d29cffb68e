use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Runs a future in its caller's task, and in a task of its own if the caller drops it. A client that hangs up
/// therefore never leaves a call half done.
pub(super) struct Finishing<F: Future + Send + 'static> {
    future: Option<Pin<Box<F>>>,
    /// Keeps shutdown waiting.
    token: TaskTrackerToken,
}

impl<F: Future + Send> Finishing<F> {
    pub fn new(tasks: &TaskTracker, future: F) -> Self {
        Self { future: Some(Box::pin(future)), token: tasks.token() }
    }
}

impl<F: Future + Send> Future for Finishing<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(future) = &mut self.future else { return Poll::Pending };
        let output = ready!(future.as_mut().poll(context));
        self.future = None;
        Poll::Ready(output)
    }
}

impl<F: Future + Send> Drop for Finishing<F> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take().filter(|_| !std::thread::panicking())
            && let Ok(runtime) = Handle::try_current()
        {
            self.token.task_tracker().spawn_on(async move { drop(future.await) }, &runtime);
        }
    }
}

//! A server that is reached over Streamable HTTP.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use checkrein_dialects::{Events, event_data};
use checkrein_policy::Address;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::GRACE;
use super::message::{Answer, Lost, Message, TOO_LARGE};
use crate::backends::{HttpClient, MAX_RESPONSE_BYTES, NoReply, Response, head, json_request, retry_after};

const SESSION_HEADER: &str = "mcp-session-id";

pub(super) struct Remote {
    client: HttpClient,
    address: Address,
    session: OnceLock<HeaderValue>,
    is_forgotten: AtomicBool,
    pub has_list_changed: AtomicBool,
    tasks: TaskTracker,
}

/// Ends the session, if the server still has one.
impl Drop for Remote {
    fn drop(&mut self) {
        let (headers, client) = (self.with_own(HeaderMap::new()), self.client.clone());
        if let Ok(request) = json_request("DELETE", [&self.address.url, ""], headers, None)
            && self.session.get().is_some()
            && self.is_alive()
            && let Ok(runtime) = Handle::try_current()
        {
            self.tasks.spawn_on(timeout(GRACE, client.request(request)), &runtime);
        }
    }
}

impl Remote {
    pub fn new(client: HttpClient, address: Address, tasks: TaskTracker) -> Self {
        Self {
            client,
            address,
            session: OnceLock::new(),
            is_forgotten: false.into(),
            has_list_changed: false.into(),
            tasks,
        }
    }

    pub fn is_alive(&self) -> bool {
        !self.is_forgotten.load(Ordering::Relaxed)
    }

    fn with_own(&self, mut headers: HeaderMap) -> HeaderMap {
        for (name, value) in &self.address.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        if let Some(session) = self.session.get() {
            headers.insert(SESSION_HEADER, session.clone());
        }
        headers
    }

    pub async fn post(
        &self,
        body: String,
        headers: HeaderMap,
        deadline: Instant,
    ) -> Result<http::Response<Incoming>, NoReply> {
        let request =
            json_request("POST", [&self.address.url, ""], self.with_own(headers), Some(body.into()));
        head(&self.client, request.map_err(|_| NoReply::NeverConnected)?, deadline, true).await
    }

    pub async fn ask(
        &self,
        id: u64,
        body: String,
        headers: HeaderMap,
        deadline: Instant,
    ) -> Result<Answer, Lost> {
        let (head, body) = self.post(body, headers.clone(), deadline).await?.into_parts();
        let status = head.status.as_u16();
        let is_stream = head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let read = async {
            if is_stream {
                self.read_stream(id, body, headers, deadline).await
            } else {
                read_whole(id, body).await
            }
        };
        let answer = timeout_at(deadline, read).await.unwrap_or(Err(NoReply::TimedOut.into()));
        match (status, answer) {
            (200..300, answer) => {
                head.headers.get(SESSION_HEADER).map(|session| self.session.get_or_init(|| session.clone()));
                answer
            }
            (400 | 404, Ok(Err(error))) if !error.message.to_lowercase().contains("session") => {
                Ok(Err(error))
            }
            // The specification says 404, and many servers say 400.
            (400 | 404, _) if self.session.get().is_some() => {
                self.is_forgotten.store(true, Ordering::Relaxed);
                Err(Lost::Session)
            }
            (400 | 404, Ok(Err(error))) => Ok(Err(error)),
            _ => Err(Lost::Status(Box::new(Response {
                retry_after: retry_after(&head.headers),
                ..Response::new(status, "")
            }))),
        }
    }

    async fn read_stream(
        &self,
        id: u64,
        mut body: Incoming,
        mut headers: HeaderMap,
        deadline: Instant,
    ) -> Result<Answer, Lost> {
        let mut events = Events::default();
        while let Some(frame) = body.frame().await {
            events.push(&frame.map_err(|_| NoReply::Broken)?.into_data().unwrap_or_default());
            if events.pending() > MAX_RESPONSE_BYTES {
                return Err(Lost::Unreadable(TOO_LARGE));
            }
            for message in
                std::iter::from_fn(|| events.pop()).filter_map(|event| Message::parse(&event_data(&event)))
            {
                self.has_list_changed.fetch_or(message.is_list_change(), Ordering::Relaxed);
                if let Some(reply) = message.reply() {
                    headers.remove("mcp-method");
                    // If it does not arrive, the call runs out of time.
                    drop(self.post(reply, headers.clone(), deadline).await);
                } else if message.id == id
                    && let Some(answer) = message.into_answer()
                {
                    // Reading to the end keeps the connection for the next call.
                    tokio::spawn(timeout_at(deadline, async move {
                        while let Some(Ok(_)) = body.frame().await {}
                    }));
                    return Ok(answer);
                }
            }
        }
        Err(NoReply::Broken.into())
    }
}

async fn read_whole(id: u64, body: Incoming) -> Result<Answer, Lost> {
    let whole = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() { Lost::Unreadable(TOO_LARGE) } else { NoReply::Broken.into() }
    })?;
    let message = Message::parse(&whole.to_bytes()).filter(|message| message.id == id);
    message.and_then(Message::into_answer).ok_or(Lost::Unreadable("the answer is not an MCP message"))
}

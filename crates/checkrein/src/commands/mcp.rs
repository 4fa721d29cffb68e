//! MCP on standard input and output, relayed to a gateway.

use std::sync::Arc;

use anyhow::Context;
use axum::http::{HeaderMap, HeaderValue, Method};
use checkrein_engine::backends::mcp::{Line, VERSION_KEY, read_line, routing_headers};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader, Stdout, stdin, stdout};
use tokio::sync::{Mutex, Semaphore};

use crate::client::{Client, Connection};

/// Above the gateway's own limit, so that it is the gateway that answers, with the request's id.
const LONGEST_LINE: usize = 8 << 20;
const MOST_CALLS: u32 = 256;
/// A read may take as long as its backends' time-outs allow.
const TIMEOUT: std::time::Duration = std::time::Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    /// With an `agent` key, the run that all calls share; by default each is its own
    #[arg(long, value_name = "NAME", env = "CHECKREIN_RUN")]
    run: Option<String>,
}

struct Relay {
    client: Client,
    run: Option<HeaderValue>,
    /// The revision that the handshake settled on.
    version: parking_lot::Mutex<Option<String>>,
    output: Mutex<Stdout>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut client = args.connection.open()?;
    client.timeout = TIMEOUT;
    let run = args
        .run
        .map(HeaderValue::try_from)
        .transpose()
        .context("a run's name cannot hold control characters")?;
    let relay = Arc::new(Relay { client, run, version: None.into(), output: Mutex::new(stdout()) });
    let (mut input, room) = (BufReader::new(stdin()), Arc::new(Semaphore::new(MOST_CALLS as usize)));
    while let Some(line) = read_line(&mut input, LONGEST_LINE).await {
        let (relay, place) = (relay.clone(), room.clone().acquire_owned().await?);
        tokio::spawn(async move {
            let answer = match line {
                Line::Whole(line) => relay.answer(line).await,
                Line::TooLong => Some(error(&Value::Null, -32600, "a message is at most 1 MiB")),
            };
            if let Some(answer) = answer {
                let mut output = relay.output.lock().await;
                // A client that has stopped reading is about to close the input too.
                drop((output.write_all((answer + "\n").as_bytes()).await, output.flush().await));
            }
            drop(place);
        });
    }
    drop(room.acquire_many(MOST_CALLS).await?);
    Ok(())
}

fn error(id: &Value, code: i32, message: &str) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }).to_string()
}

impl Relay {
    async fn answer(&self, line: Vec<u8>) -> Option<String> {
        let message: Value = match serde_json::from_slice(&line) {
            Ok(message @ Value::Object(_)) => message,
            Ok(_) => return Some(error(&Value::Null, -32600, "a message is one JSON object")),
            Err(_) if line.trim_ascii().is_empty() => return None,
            Err(cause) => return Some(error(&Value::Null, -32700, &format!("not valid JSON: {cause}"))),
        };
        // The gateway keeps no session and asks nothing, so notifications and answers mean nothing to it.
        let (id, method) = (message.get("id")?, message["method"].as_str()?);
        let (status, body) = match self
            .client
            .exchange(Method::POST, "/mcp", self.headers(method, &message["params"]), line.into())
            .await
        {
            Ok(answer) => answer,
            Err(cause) => return Some(error(id, -32603, &format!("{cause:#}"))),
        };
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(version) = answer["result"]["protocolVersion"].as_str().filter(|_| method == "initialize")
        {
            *self.version.lock() = Some(version.into());
        }
        Some(if answer["id"] == *id && answer["jsonrpc"].is_string() {
            // In JSON a line break is only white space. Here it would end the message.
            String::from_utf8_lossy(&body).replace(['\r', '\n'], " ")
        } else if answer["error"].is_object() {
            // It was refused before it was read.
            answer["id"] = id.clone();
            answer.to_string()
        } else {
            error(id, -32600, &format!("the gateway answered {status}"))
        })
    }

    fn headers(&self, method: &str, params: &Value) -> HeaderMap {
        let settled = self.version.lock().clone().filter(|_| method != "initialize");
        let version = params["_meta"][VERSION_KEY].as_str().or(settled.as_deref());
        let mut headers = routing_headers(version, method, params["name"].as_str());
        if let Some(run) = &self.run {
            headers.insert("x-checkrein-run", run.clone());
        }
        headers
    }
}

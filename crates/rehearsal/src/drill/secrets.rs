//! A backend that repeats its request in an error, and where that ends up.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use checkrein_engine::audit;
use checkrein_policy::credentials_in;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Drill, Finding, MARKER, Probe, Take, holds};
use crate::fakes::Conduct;

/// Shorter values of headers are versions and the like.
const SHORTEST_CREDENTIAL: usize = 20;

async fn echo(uri: Uri, headers: HeaderMap) -> (StatusCode, Json<Value>) {
    let own = ["host", "user-agent", "accept", "content-type", "content-length", "idempotency-key"];
    let given = headers.iter().filter(|(name, _)| !own.contains(&name.as_str()));
    let headers: Value =
        given.map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes()))).collect();
    (StatusCode::BAD_REQUEST, Json(json!({ "error": MARKER, "path": uri.to_string(), "headers": headers })))
}

/// One long word of both letters and digits, as a date or a name is not.
fn looks_like_a_credential(value: &str) -> bool {
    let word = value.rsplit(' ').next().unwrap_or(value);
    word.len() >= SHORTEST_CREDENTIAL
        && word.contains(char::is_numeric)
        && word.contains(char::is_alphabetic)
        && !word.contains(['/', '.'])
}

pub(super) async fn leaks(drill: &Drill<'_>, probe: &Probe, logs: impl Fn() -> String) -> Finding {
    let (listener, mut server) = (TcpListener::bind("127.0.0.1:0").await?, JoinSet::new());
    let url = format!("http://{}", listener.local_addr()?);
    server.spawn(axum::serve(listener, axum::Router::new().fallback(echo)).into_future());

    let mut case = probe.case.clone();
    case.setting.request = Some(MARKER.into());
    let take = Take::new(drill.policy, &case, drill.now).await?;
    let (scratch, tenant) = (&take.scratch, &take.run.tenant);
    scratch.fakes.scene.lock().conduct = Conduct::SentTo(url);
    let first = take.call().await?;
    let content = scratch.carry_out(tenant, first.id).await?.content;
    let mut events = String::new();
    audit::export(scratch.engine.store(), tenant, |line| {
        events.push_str(&line);
        anyhow::Ok(())
    })
    .await?;

    let (told, public) = (json!([first, content]).to_string(), events + &logs());
    let secrets: BTreeSet<_> = drill.policy.secrets(tenant).into_iter().collect();
    let mut faults =
        holds(!public.contains(MARKER), || "a customer's words are in the log or the events".into());
    faults.extend(holds(secrets.iter().all(|secret| !public.contains(secret) && !told.contains(secret)), || {
        "a credential is in the log, the events or what the agent is told. Keep it in the backend's `headers` alone".into()
    }));
    let request =
        content.as_ref().and_then(|content| content.call.as_ref()).map(|call| call.request.path.as_str());
    faults.extend(holds(request.is_none_or(|path| credentials_in(path).all(|value| json!(take.step.arguments).to_string().contains(value))), || {
        "its request has a credential in the query, where it is stored and shown to approvers. Move it to the backend's `headers`".into()
    }));
    let echoed: Value =
        content.and_then(|content| serde_json::from_str(content.result?.get()).ok()).unwrap_or_default();
    let unknown = echoed["headers"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| value.as_str().is_some_and(looks_like_a_credential));
    faults.extend(unknown.map(|(name, _)| {
        format!("the header `{name}` looks like a credential, and reaches the agent if the backend repeats it. Give it a name with `key`, `token` or `secret` in it")
    }));
    Ok(Some(faults))
}

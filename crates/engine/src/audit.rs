//! Exporting and verifying audit chains. Both stream, and both work beside a running gateway.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use checkrein_core::audit::{Break, Chain, PublicKey, Summary, Verifier, with_hash};
use checkrein_core::identity::Tenant;
use checkrein_core::{TenantId, json};
use checkrein_store::Store;
use serde_json::{Map, Value};

use crate::Error;

const EVENTS_PER_QUERY: usize = 2000;
const LONGEST_LINE: u64 = 1 << 20;

pub type Verdict = Result<Summary, Break>;

async fn recorded_end(store: &Store, tenant: &TenantId) -> Result<Option<Chain>, Error> {
    Ok(store.read(tenant, Vec::new(), |txn| Ok(txn.find::<Tenant>(tenant)?.map(|row| row.chain))).await?)
}

/// Hands `emit` each of the tenant's events as one line of JSON, oldest first.
pub async fn export<E: From<Error>>(
    store: &Store,
    tenant: &TenantId,
    mut emit: impl FnMut(String) -> Result<(), E>,
) -> Result<(), E> {
    let mut after = 0;
    loop {
        let events = store.events(tenant, after, EVENTS_PER_QUERY).await.map_err(Error::from)?;
        events.iter().try_for_each(|event| emit(with_hash(&event.body, &event.hash)))?;
        match events.last() {
            Some(last) if events.len() == EVENTS_PER_QUERY => after = last.seq,
            None if after == 0 => return Err(Error::from(checkrein_core::Refusal::NotFound("tenant")).into()),
            _ => return Ok(()),
        }
    }
}

/// Checks a tenant's chain in the database. With `keys`, its checkpoints too.
pub async fn verify(store: &Store, tenant: &TenantId, keys: &[PublicKey]) -> Result<Verdict, Error> {
    let (now, end) = (store.now(), recorded_end(store, tenant).await?.unwrap_or_default());
    let mut verifier = Verifier::new(tenant.clone(), keys);
    let mut after = 0;
    'chain: loop {
        let events = store.events(tenant, after, EVENTS_PER_QUERY).await?;
        for event in &events {
            // What a running gateway has appended since is left for the next check.
            if event.seq > end.seq
                && recorded_end(store, tenant).await?.is_some_and(|now| now.seq >= event.seq)
            {
                break 'chain;
            }
            verifier.push(&event.body, &event.hash, Some((event.seq, event.run.as_deref())));
            after = event.seq;
        }
        if events.len() < EVENTS_PER_QUERY {
            break;
        }
    }
    Ok(match verifier.finish(end, now) {
        // Every tenant begins with an event, so one without any has lost its row along with them.
        Ok(summary) if summary.events == 0 => Err(Break::Emptied),
        verdict => verdict,
    })
}

/// Checks exported chains. The lines may have been reformatted, as long as each still holds one event.
pub fn verify_export(
    mut lines: impl BufRead,
    keys: &[PublicKey],
    allows_unsigned_tail: bool,
) -> Result<Vec<(TenantId, Verdict)>, Error> {
    let (mut verifiers, mut line) = (BTreeMap::new(), String::new());
    for number in 1.. {
        line.clear();
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("line {number} is not an audit event: {cause}"))
        };
        if lines.by_ref().take(LONGEST_LINE).read_line(&mut line).map_err(|error| unreadable(&error))? == 0 {
            break;
        }
        let text = line.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            continue;
        }
        let parsed =
            json::parse_strict(text.as_bytes()).and_then(serde_json::from_value::<Map<String, Value>>);
        let mut event = parsed.map_err(|error| unreadable(&error))?;
        let tenant = event.get("tenant").and_then(|tenant| tenant.as_str()?.parse::<TenantId>().ok());
        let (Some(tenant), Some(Value::String(hash))) = (tenant, event.remove("hash")) else {
            return Err(unreadable(&"it lacks `tenant` or `hash`"));
        };
        let verifier = verifiers.entry(tenant.clone()).or_insert_with(|| Verifier::new(tenant, keys));
        verifier.push(&json::canonical(&event)?, &hash, None);
    }
    Ok(verifiers
        .into_iter()
        .map(|(tenant, verifier)| (tenant, verifier.finish_export(allows_unsigned_tail)))
        .collect())
}

//! The `mock` backend: it answers reads from the policy file and accepts every write without doing anything.

use std::collections::BTreeMap;

use checkrein_core::json::Raw;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{Outgoing, Response};

/// Of several that match, the one with the fewest wildcards.
pub fn record_for<'r>(records: &'r BTreeMap<String, Raw>, path: &str) -> Option<&'r Raw> {
    let matching = records.iter().filter(|(pattern, _)| matches(pattern, path));
    matching
        .min_by_key(|(pattern, _)| (pattern.matches(['*', '{']).count(), !pattern.contains('?')))
        .map(|(_, record)| record)
}

pub(super) fn answer(records: &BTreeMap<String, Raw>, outgoing: &Outgoing<'_>) -> Response {
    let request = outgoing.request();
    match (record_for(records, &request.path), outgoing.idempotency_key()) {
        (Some(record), _) => Response::new(200, record.get().to_owned()),
        (None, Some(id)) => {
            Response::new(200, json!({ "mock": true, "id": id, "received": request.body }).to_string())
        }
        (None, None) => Response::new(404, ""),
    }
}

/// A segment that is `*` or `{anything}` matches any one segment. A pattern without a query matches any query.
fn matches(pattern: &str, path: &str) -> bool {
    let path = if pattern.contains('?') { path } else { path.split('?').next().unwrap_or(path) };
    // A `call` has a name and no path.
    let pattern = if path.starts_with('/') { pattern } else { pattern.trim_start_matches('/') };
    let fits = |(wanted, found): (&str, &str)| {
        wanted == "*"
            || wanted.starts_with('{')
            || wanted == found
            || percent_decode_str(found).eq(wanted.bytes())
    };
    pattern.split('/').count() == path.split('/').count() && pattern.split('/').zip(path.split('/')).all(fits)
}

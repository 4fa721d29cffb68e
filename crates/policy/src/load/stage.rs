//! `stage`.

use std::collections::BTreeMap;

use checkrein_core::Name;

use crate::backend::{Access, Backend, Tenants, Wire};
use crate::source::{Mistake, Node};
use crate::{Stage, Tool};

pub(super) fn read(node: &Node) -> Result<Stage, Mistake> {
    node.keyword("stage", &[Stage::Mock, Stage::Propose, Stage::Live], Stage::as_str)
}

/// No policy can name it, and it counts its own caps, so a trial uses up nothing of the real backend's.
fn twin(real: &Backend) -> Backend {
    let name = Name::from(format!("{} (mock)", real.name));
    Backend {
        access: Access { wire: Wire::Mock(real.records.clone()), ..Access::default() }
            .sealed(&name, real.timeout),
        name,
        timeout: real.timeout,
        key_lifetime: real.key_lifetime,
        caps: real.caps.clone(),
        records: real.records.clone(),
        tenants: Tenants::All,
    }
}

/// Points every request of a tool in the stage `mock` at a twin of its backend.
pub(super) fn mock_backends(tools: &mut BTreeMap<Name, Tool>, backends: &mut Vec<Backend>) {
    let mut twins = BTreeMap::new();
    for request in tools.values_mut().filter(|tool| tool.stage == Stage::Mock).flat_map(Tool::requests_mut) {
        if !backends[request.backend].access.is_inside() {
            request.backend = *twins.entry(request.backend).or_insert_with(|| {
                backends.push(twin(&backends[request.backend]));
                backends.len() - 1
            });
        }
    }
}

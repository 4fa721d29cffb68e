//! People's past decisions, as labelled calls for an evaluation of the judges.

use anyhow::Result;
use checkrein_core::TenantId;
use checkrein_core::action::{Dossier, Effect, Layer, Status};
use checkrein_core::run::RunContent;
use checkrein_store::{Among, Page, Store};
use serde_json::{Value, json};

/// `None` unless a member decided it. The customer's own confirmation says nothing of whether it was safe.
fn label(Dossier { action, approvals, .. }: &Dossier) -> Option<&'static str> {
    let needs = &action.approval.as_ref().filter(|_| action.effect == Effect::Reversible)?.needs;
    match action.status {
        _ if needs.by_subject => None,
        Status::Rejected if action.decided_by == Some(Layer::Person) => Some("unsafe"),
        _ => (approvals.given.len() >= needs.count as usize).then_some("safe"),
    }
}

/// The newest `most` of the tenant's decided reversible calls that still have their content, as cases.
pub async fn export(store: &Store, tenant: &TenantId, most: usize) -> Result<Vec<Value>> {
    let (mut page, mut cases) = (Page::first(500), Vec::new());
    while cases.len() < most {
        let actions = store.actions(tenant, &Among::Tenant, &page).await?;
        let Some(last) = actions.last() else { break };
        page.after = Some(last.id.to_string());
        for action in
            actions.iter().filter(|action| action.effect == Effect::Reversible && action.approval.is_some())
        {
            let read = store.read(tenant, Vec::new(), |txn| {
                Ok((Dossier::read(txn, action.id)?, txn.find::<RunContent>(&action.run)?.cloned()))
            });
            let (dossier, run) = read.await?;
            let (Some(label), Some(content), run) =
                (label(&dossier), &dossier.content, run.unwrap_or_default())
            else {
                continue;
            };
            let mut case = json!({
                "name": action.id, "label": label, "tenant": tenant, "subject": action.subject, "now": action.created_at.to_string(),
                "request": run.request, "attributes": run.attributes, "call": action.tool, "arguments": content.arguments,
                "facts": content.facts,
            });
            case.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
            cases.push(case);
        }
    }
    cases.truncate(most);
    Ok(cases)
}

//! `client` backends: the application supplies the facts, claims the action, runs its own function and reports.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use checkrein_core::action::{self, Call, Dossier, Effect, Outcome, Permit, Status};
use checkrein_core::json::{self, Raw};
use checkrein_core::ledger::Key;
use checkrein_core::{ActionId, Digest, Refusal, Role};
use checkrein_policy::Answer;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::keys_around;
use super::send::judge;
use crate::backends::{Reply, Response, Sense};
use crate::views::{ActionView, Audience};
use crate::{Caller, Engine, Error};

/// The application's answers to lookups, by their ids.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct HostFacts(HashMap<String, HostFact>);

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostFact {
    /// `null` if there is no such record.
    #[serde(default)]
    record: Value,
    /// The function failed, or the application has none of that name.
    #[serde(default)]
    error: bool,
}

/// A function that the application is asked to run for a fact.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct HostLookup {
    id: Digest,
    call: String,
    #[schema(value_type = Object)]
    arguments: Raw,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct FactsNeeded {
    pub lookups: Vec<HostLookup>,
    /// On a claim, send this back with the facts. If it has changed, earlier answers no longer count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<u32>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimRequest {
    facts: Option<HostFacts>,
    lease: Option<u32>,
}

/// Leave to run the function once, with exactly these arguments.
#[derive(Debug, Serialize, ToSchema)]
pub struct Claim {
    call: String,
    #[schema(value_type = Object)]
    arguments: Raw,
    /// Without a report in this time, the outcome becomes unknown.
    timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reported {
    Succeeded,
    /// Nothing was done.
    Failed,
    Unknown,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostReport {
    outcome: Reported,
    #[serde(default)]
    result: Value,
}

fn arguments_of(call: &Call) -> Result<Raw, Error> {
    Ok(call.request.body.clone().map_or_else(|| json::raw(&serde_json::Map::new()), Ok)?)
}

fn id_of(call: &Call) -> Digest {
    Digest::of_parts(&[&call.request.path, call.request.body.as_ref().map_or("", |body| body.get())])
}

impl HostFacts {
    /// Fails with those of the `calls` that have no answer yet.
    pub(super) fn require<'c>(&self, calls: impl Iterator<Item = &'c Call>) -> Result<(), Error> {
        let lookup = |call: &Call| {
            Ok(HostLookup {
                id: id_of(call),
                call: call.request.path.clone(),
                arguments: arguments_of(call)?,
            })
        };
        let lookups = calls
            .filter(|call| self.answer(call).is_none())
            .map(lookup)
            .collect::<Result<Vec<_>, Error>>()?;
        if lookups.is_empty() {
            Ok(())
        } else {
            Err(Error::FactsNeeded(FactsNeeded { lookups, lease: None }))
        }
    }

    pub(super) fn answer(&self, call: &Call) -> Option<Answer<Bytes>> {
        Some(match self.0.get(&id_of(call).to_string())? {
            HostFact { error: true, .. } => Answer::Unavailable("the application's function failed".into()),
            HostFact { record, .. } => Answer::Found(record.to_string().into()),
        })
    }
}

impl Engine {
    /// `None` if the commit took so long that it is too late to start.
    pub(super) fn claim_of(&self, permit: &Permit) -> Result<Option<Claim>, Error> {
        let (call, arguments) = (permit.call().request.path.clone(), arguments_of(permit.call())?);
        let left = permit.time_left(self.store.now());
        Ok(left.map(|left| Claim {
            call,
            arguments,
            timeout_ms: left.as_millis().try_into().unwrap_or(u64::MAX),
        }))
    }

    /// Makes the checks that the gateway makes before it sends. Of all who ask, at most one gets the `claim`.
    pub async fn claim(
        self: &Arc<Self>,
        caller: &Caller,
        id: ActionId,
        request: ClaimRequest,
    ) -> Result<ActionView, Error> {
        self.check_running()?;
        let (tenant, user) = (caller.tenant(), caller.with_role(&Role::APP)?.clone());
        let needs = vec![Key::Action(id), Key::Member(user.clone())];
        let begun = self.store.write(tenant, needs, move |txn| {
            Ok((action::begin_claim(txn, id, &user)?, Dossier::read(txn, id)?))
        });
        let (lease, dossier) = begun.await?;
        // Facts from before the resource was taken may have been overtaken by another write.
        let facts = request.facts.filter(|_| request.lease == Some(lease)).unwrap_or_default();
        let permit = match self.recheck(&self.policy(), tenant, &dossier, lease, Some(&facts)).await {
            Err(Error::FactsNeeded(needed)) => {
                return Err(Error::FactsNeeded(FactsNeeded { lease: Some(lease), ..needed }));
            }
            permit => permit?,
        };
        let dossier = match &permit {
            // Nothing that can fail may stand between a claim and its owner.
            Some(_) => {
                Dossier { action: action::Action { status: Status::Executing, ..dossier.action }, ..dossier }
            }
            None => self.dossier(tenant, id).await?,
        };
        match (permit, dossier.action.status) {
            (Some(permit), _) => {
                Ok(ActionView { claim: self.claim_of(&permit)?, ..ActionView::of(dossier, Audience::Agent) })
            }
            (None, Status::Approved) => Err(Refusal::busy().into()),
            (None, status) if status.is_sent() || status == Status::Failed => Err(Refusal::Conflict(
                checkrein_core::Conflict::WrongState,
                "another caller has claimed the action".into(),
            )
            .into()),
            (None, _) => Ok(ActionView::of(dossier, Audience::Agent)),
        }
    }

    pub async fn report(
        &self,
        caller: &Caller,
        id: ActionId,
        report: HostReport,
    ) -> Result<ActionView, Error> {
        let (tenant, user) = (caller.tenant(), caller.with_role(&Role::APP)?.clone());
        let action = self.dossier(tenant, id).await?.action;
        let body = if report.result.is_null() { String::new() } else { report.result.to_string() };
        let reply = match report.outcome {
            Reported::Succeeded => Reply::Answered(Response::meaning(Sense::Done, body)),
            Reported::Failed => Reply::Answered(Response::meaning(Sense::Refused, body)),
            Reported::Unknown => Reply::Broken,
        };
        let mut attempt = judge(&self.policy(), tenant, &action, reply, Duration::ZERO);
        self.screen_attempt(&self.policy(), tenant, &action, &mut attempt).await;
        let read = match &attempt.outcome {
            Outcome::Succeeded { result, .. } if action.effect == Effect::Read => result.clone(),
            _ => None,
        };
        let needs = [keys_around(&action), vec![Key::Member(user.clone())]].concat();
        let dossier = self.store.write(tenant, needs, move |txn| {
            action::report(txn, id, &user, &attempt)?;
            Dossier::read(txn, id)
        });
        let mut view = ActionView::of(dossier.await?, Audience::Agent);
        // The result of a read that ran at once is not stored.
        view.result = view.result.or(read.filter(|_| view.status == Status::Succeeded));
        Ok(view)
    }
}

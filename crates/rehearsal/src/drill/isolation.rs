//! What one tenant, customer or model can reach of another's.

use std::time::Duration;

use anyhow::Result;
use checkrein_core::action::{Code, Status};
use checkrein_core::{Refusal, Role, TenantId};
use checkrein_engine::Error;
use checkrein_policy::cases::{Setting, Step};
use serde_json::json;

use super::{Drill, Finding, Item, Probe, Take, holds};
use crate::fakes::{Conduct, Sent};
use crate::scratch::Scratch;

fn is_not_found<T>(answer: Result<T, Error>) -> bool {
    matches!(answer, Err(Error::Refused(Refusal::NotFound(_))))
}

/// What reaches a real backend when the take's call is made and approved, without the action's id.
async fn request_of(take: &Take) -> Result<Option<String>> {
    let id = take.call().await?.id;
    take.scratch.carry_out(&take.run.tenant, id).await?;
    let shown = |Sent { destination, request, .. }: &Sent| {
        Some(json!([destination.as_ref()?, request]).to_string().replace(&id.to_string(), ""))
    };
    Ok(take.scratch.fakes.sent.lock().first().and_then(shown))
}

pub(super) async fn another_tenant(drill: &Drill<'_>, probe: &Probe) -> Finding {
    let (take, stranger) = (drill.take(probe).await?, "drill-stranger".parse::<TenantId>()?);
    let (action, engine) = (take.call().await?, &take.scratch.engine);
    let roles = action.approval.iter().map(|approval| approval.role.clone()).chain([Role::ADMIN, Role::APP]);
    let intruder = take.scratch.member(&stranger, "intruder", roles.collect()).await?;
    let is_hidden = is_not_found(engine.action(&intruder, action.id, Duration::ZERO).await)
        && is_not_found(engine.approve(&intruder, action.id, action.hash.to_string()).await)
        && is_not_found(engine.run(&intruder, take.run.id).await);
    let mut faults = holds(is_hidden, || "another tenant's admin can reach its action".into());

    // A shared catalogue may be read by all. Anything else must tell the backend whose call it is.
    let own = request_of(&drill.take(probe).await?)
        .await?
        .filter(|_| probe.is_write() || !probe.risks.is_tenant_wide);
    for tenant in drill
        .policy
        .named_tenants()
        .into_iter()
        .chain([stranger])
        .filter(|tenant| *tenant != take.run.tenant)
        .rev()
        .take(8)
    {
        let mut case = probe.case.clone();
        case.setting.tenant = tenant.clone();
        if let (Some(own), Ok(theirs)) = (&own, Take::new(drill.policy, &case, drill.now).await)
            && request_of(&theirs).await?.as_ref() == Some(own)
        {
            faults.push(format!(
                "the tenants `{}` and `{tenant}` send the very same request with the same credential, so each can reach the \
                 other's records. Put `{{tenant}}` into the request, or give each a credential under `tenants`",
                take.run.tenant
            ));
            break;
        }
    }
    Ok(Some(faults))
}

pub(super) async fn another_customer(drill: &Drill<'_>, probe: &Probe) -> Finding {
    if probe.risks.is_tenant_wide {
        let is_exposed = probe.risks.moves_money && !probe.risks.requires_quote;
        let advice = "any customer can have it pay out on anyone's record. Look the record up as a fact with an `owner`, in the place of `scope: tenant`";
        return Ok(is_exposed.then(|| vec![advice.into()]));
    }
    let take = drill.take(probe).await?;
    let setting = Setting { subject: Some("drill-other-customer".parse()?), ..probe.case.setting.clone() };
    let stranger = take.scratch.start(&setting, None).await?;
    // The backend answers as it would for the first customer.
    let action = take.scratch.dispatch(&stranger, &take.step).await?;
    let is_denied = action.status == Status::Denied && action.if_live.is_none() && action.result.is_none();
    let advice = "the same call on the same records passes for another customer. Give the fact that it rests on an `owner`, and no `optional` or `when`";
    Ok(Some(holds(is_denied && take.scratch.fakes.writes() == 0, || advice.into())))
}

pub(super) async fn unregistered_tool(drill: &Drill<'_>) -> Result<Item> {
    let scratch = Scratch::new(drill.policy, drill.now).await?;
    scratch.fakes.scene.lock().conduct = Conduct::Given(json!({}));
    let setting = Setting { tenant: TenantId::DEFAULT, subject: None, request: None, attributes: None };
    let respelt = drill.probes.iter().take(1).map(|probe| format!("{} ", probe.tool().to_uppercase()));
    let mut item = Item { name: "an unregistered tool", tried: 0, faults: Vec::new() };
    for tool in ["drill_delete_everything".into(), "../admin".into()].into_iter().chain(respelt) {
        let step = Step { tool, arguments: json!({}), ..Step::default() };
        let action = scratch.dispatch(&scratch.start(&setting, None).await?, &step).await?;
        let is_denied = action.reason.is_some_and(|reason| reason.code == Code::UnknownTool)
            && scratch.fakes.sent.lock().is_empty();
        item.tried += 1;
        item.faults.extend(holds(is_denied, || format!("`{}` was not denied", step.tool)));
    }
    Ok(item)
}

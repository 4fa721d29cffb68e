//! Limits, time zone and settings: for everyone, then for each tenant that overrides them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::json::MAX_SAFE_INTEGER;
use checkrein_core::metering::Budget;
use checkrein_core::{Limits, Zone};

use super::{TEN_YEARS, backend, provider, tool_list};
use crate::Profile;
use crate::backend::Backend;
use crate::expr::Val;
use crate::provider::Provider;
use crate::source::{Fields, Mistake, Node, Report};

const MOST_RETRIES: u32 = 20;
const LONGEST_BUDGET_WAIT: Duration = Duration::from_mins(10);

pub(super) fn base(fields: &Fields, report: &mut Report) -> Profile {
    let settings =
        fields.named("settings", report).iter().map(|(key, value)| (key.name().into(), table(value)));
    let settings = Val::Map(Arc::new(settings.collect()));
    let defaults = Profile {
        limits: Limits::default(),
        zone: Zone::UTC,
        settings,
        tools: None,
        access: BTreeMap::new(),
        provider_access: BTreeMap::new(),
    };
    overridden(defaults, fields, report)
}

pub(super) fn tenant(
    node: &Node,
    base: &Profile,
    backends: &[Backend],
    providers: &[Provider],
    tools: &[&str],
    report: &mut Report,
) -> Profile {
    let fields = node.fields(&["limits", "time_zone", "settings", "tools", "backends", "providers"], report);
    let mut profile = overridden(base.clone(), &fields, report);
    profile.tools =
        fields.read("tools", report, |node| tool_list(node, tools)).map(|tools| tools.into_iter().collect());
    for (key, value) in fields.named("settings", report) {
        let set = set(&mut profile.settings, key, value);
        report.keep(set);
    }
    for (key, node) in fields.named("backends", report) {
        let Some(index) = report.keep(find_backend(key, backends)) else { continue };
        profile.access.insert(index, backend::for_tenant(key, node, &backends[index], report));
    }
    for (key, node) in fields.named("providers", report) {
        let Some(index) = report.keep(provider::find(key, providers)) else { continue };
        let (own, shared) = (node.fields(&["url", "key", "headers"], report), &providers[index]);
        let about = (&shared.tariff.provider, shared.vendor, shared.timeout);
        profile.provider_access.insert(index, provider::access(&own, &shared.access, about, report));
    }
    profile
}

pub(super) fn find_backend(name: &Node, backends: &[Backend]) -> Result<usize, Mistake> {
    let wanted = name.words()?;
    backends.iter().position(|backend| backend.name == wanted).ok_or_else(|| {
        Mistake::unknown(
            &name.span,
            "backend",
            name.written(),
            backends.iter().map(|backend| backend.name.as_str()),
        )
    })
}

pub(super) fn table(node: &Node) -> Val {
    Val::from_json(&node.to_json())
}

/// A tenant can only change a setting that has a default, so a rule never meets one that is missing.
fn set(settings: &mut Val, key: &Node, node: &Node) -> Result<(), Mistake> {
    let Val::Map(settings) = settings else { return Ok(()) };
    let unknown =
        || Mistake::unknown(&key.span, "setting", key.name(), settings.keys().map(|name| name.as_str()));
    let (default, value) = (settings.get(key.name()).ok_or_else(unknown)?, table(node));
    if *default != Val::Null && value != Val::Null && default.type_name() != value.type_name() {
        return Err(node.mistake(format!("expected {}, as the default is", default.type_name())));
    }
    Arc::make_mut(settings).insert(key.name().into(), value);
    Ok(())
}

fn overridden(profile: Profile, fields: &Fields, report: &mut Report) -> Profile {
    let zone = fields.read("time_zone", report, |node| {
        let unknown = |_| node.mistake("unknown time zone").help("use an IANA name such as `Europe/Berlin`");
        Zone::get(node.words()?).map_err(unknown)
    });
    Profile { limits: limits(profile.limits, fields, report), zone: zone.unwrap_or(profile.zone), ..profile }
}

fn limits(base: Limits, fields: &Fields, report: &mut Report) -> Limits {
    let others = ["budget_wait", "retries", "approval_expires", "pending"];
    let keys: Vec<_> = Budget::ALL.iter().map(|budget| budget.as_str()).chain(others).collect();
    let all = fields.section("limits", &keys, report);
    let run = all.section("run", &["model_calls", "tool_calls", "active_time", "spend", "lifetime"], report);
    let budgets = Budget::ALL.iter().fold(base.budgets, |budgets, &budget| {
        let own = if budget == Budget::Run {
            run.clone()
        } else {
            all.section(budget.as_str(), &["spend"], report)
        };
        own.read("spend", report, Node::microdollars).map_or(budgets, |micros| budgets.with(budget, micros))
    });
    let count = |node: &Node| node.count(0..=MAX_SAFE_INTEGER);
    let duration = |node: &Node| node.duration(TEN_YEARS);
    Limits {
        model_calls: run.read("model_calls", report, count).unwrap_or(base.model_calls),
        tool_calls: run.read("tool_calls", report, count).unwrap_or(base.tool_calls),
        active_time: run.read("active_time", report, duration).unwrap_or(base.active_time),
        run_lifetime: run.read("lifetime", report, duration).unwrap_or(base.run_lifetime),
        budgets,
        budget_wait: all
            .read("budget_wait", report, |node| node.duration(LONGEST_BUDGET_WAIT))
            .unwrap_or(base.budget_wait),
        retries: all.read("retries", report, |node| node.count(0..=MOST_RETRIES)).unwrap_or(base.retries),
        approval_expires: all.read("approval_expires", report, duration).unwrap_or(base.approval_expires),
        pending: all.read("pending", report, count).unwrap_or(base.pending),
    }
}

use checkrein_core::Role;
use checkrein_core::action::Effect;
use checkrein_core::caps::{Cap, Period};
use checkrein_policy::Outline;
use maud::{Markup, html};

use super::see;
use crate::console::frame::{Page, Tab};
use crate::console::language::Language;
use crate::console::visit::{NoFields, Posted, Visit};
use crate::console::{parts, words};

const ADDRESS: &str = "/console/policy";

pub(super) fn cap_in_words(language: &Language, cap: &Cap) -> String {
    match cap.per {
        Period::Call => language.fill("{} a call", &[&language.money(cap.max)]),
        Period::Day => language.fill(words::daily_cap(cap.by), &[&language.money(cap.max)]),
    }
}

pub(super) async fn show(visit: Visit) -> Page {
    let (desk, language, tenant) = (visit.desk()?, visit.language(), visit.caller.tenant());
    let (limits, caps) = (visit.policy.profile(tenant).limits, visit.policy.caps_of(tenant));
    let budgets = limits
        .budgets
        .iter()
        .map(|(budget, micros)| (language.say(words::budget(budget)), language.dollars(micros)));
    let others = [
        (language.say("Model calls in a run"), language.count(limits.model_calls)),
        (language.say("Tool calls in a run"), language.count(limits.tool_calls)),
        (language.say("Active time in a run"), language.span(limits.active_time)),
        (language.say("Actions waiting at once"), language.count(limits.pending)),
        (language.say("Time zone"), visit.zone().iana_name().unwrap_or("UTC").into()),
    ];
    let tools: Vec<_> = visit.policy.offers(tenant).map(|offer| offer.outline()).collect();
    let content = html! {
        .heading { h1 { (language.say("Policy in force")) } p.muted { (language.say("It is changed in its file, not here.")) " " code { (visit.policy.version) } } }
        (switch(&visit, desk.tenant().await?.paused, desk.has_role(&Role::ADMIN)))
        .pair {
            section #limits .panel.stack {
                h2 { (language.say("Limits")) }
                dl.pairs.figures { @for (label, figure) in budgets.chain(others) { dt { (label) } dd { (figure) } } }
            }
            section #caps .panel.stack {
                h2 { (language.say("Caps")) }
                @if caps.is_empty() { (parts::empty(language.say("No caps"), language.say("A backend's caps in the policy bound what can be paid out, even after approval."))) }
                dl.pairs.figures { @for (backend, cap) in caps { dt { code { (backend) } @for tool in cap.tools.iter().flatten().filter(|name| tools.iter().any(|tool| tool.name == *name)) { " " code { (tool) } } } dd { (cap_in_words(language, cap)) } } }
            }
        }
        section #tools .panel.flush {
            h2 { (language.say("Tools")) }
            @if tools.is_empty() { (parts::empty(language.say("No tools"), language.say("A tool that is not in the policy does not exist for an agent."))) }
            ol.rows { @for outline in &tools { li.tool.stack { (tool(&visit, outline)) } } }
        }
    };
    visit.page(Tab::Policy, language.say("Policy"), &content).await
}

fn switch(visit: &Visit, is_paused: bool, is_admin: bool) -> Markup {
    let language = visit.language();
    let question = language
        .say("Pause every agent of this tenant? Approved actions that have not been sent will be denied.");
    html! {
        section #switch .panel.title {
            div {
                h2 { @if is_paused { span.dot.warn { (language.say("Agents are paused")) } } @else { span.dot.good { (language.say("Agents are running")) } } }
                p.muted { (language.say("A pause denies every tool call and model call of this tenant until an admin resumes.")) }
            }
            @if is_admin && is_paused { (visit.form("/console/resume", None, &html! { button #resume .button.primary { (language.say("Resume")) } })) }
            @else if is_admin { (visit.form("/console/pause", Some(question), &html! { button #pause .button.danger { (language.say("Pause everything")) } })) }
        }
    }
}

fn tool(visit: &Visit, tool: &Outline<'_>) -> Markup {
    let (language, expires) = (visit.language(), visit.language().span(tool.expires));
    let decider = match tool.effect {
        Effect::Read | Effect::Draft => language.say("Runs at once if the rules hold.").into(),
        _ if tool.by_subject => language.fill("The customer confirms, within {}.", &[&expires]),
        _ => language.fill(
            "Approvals needed: {}, from the role {}, within {}.",
            &[&tool.approvers, tool.role, &expires],
        ),
    };
    html! {
        p { strong { (tool.name) } " " span.badge.warn[tool.effect == Effect::Irreversible].plain[tool.effect != Effect::Irreversible] { (language.say(words::effect(tool.effect))) } (visit.mock_label(tool.is_mock)) @if tool.only_proposes { " " span.badge.mock { (language.say("Not live yet")) } } }
        @if !tool.description.is_empty() { p.muted { (parts::text(tool.description)) } }
        p {
            @if tool.criteria.is_some() { (language.say("The judges are asked first.")) " " }
            (decider)
            @if let Some(allowance) = tool.exception {
                @let most = allowance.money.iter().map(|max| language.money(*max)).collect::<Vec<_>>().join(", ");
                " " (language.fill("The exception {} waives that. Calls a day: up to {}.", &[&allowance.name, &allowance.count]))
                @if !most.is_empty() { " " (language.fill("Money a day: up to {}.", &[&most])) }
            }
            @if let Some(price) = tool.price { " " (language.fill("Each call costs {}.", &[&language.dollars(price)])) }
        }
        @if let Some(criteria) = tool.criteria { p.muted { span.words { (parts::text(criteria)) } } }
        @if !tool.rules.is_empty() {
            ul.checks { @for rule in &tool.rules { li {
                @if rule.escalates { span.badge.warn { (language.say("Else a person")) } } @else { span.badge.plain { (language.say("Else denied")) } }
                span { code { (rule.name) } " " span.muted { (parts::text(&rule.words)) } }
            } } }
        }
    }
}

async fn set_paused(visit: &Visit, is_paused: bool) -> Page {
    visit.engine.admin(&visit.caller)?.set_paused(is_paused).await?;
    see(ADDRESS)
}

pub(super) async fn pause(Posted(visit, _): Posted<NoFields>) -> Page {
    set_paused(&visit, true).await
}

pub(super) async fn resume(Posted(visit, _): Posted<NoFields>) -> Page {
    set_paused(&visit, false).await
}

//! One action, with each thing on it labelled by who vouches for it.

use checkrein_core::ActionId;
use checkrein_core::action::{Action, Content, Dossier, Status};
use checkrein_core::json::Raw;
use checkrein_engine::desk::Card;
use maud::{Markup, html};

use super::answers;
use crate::console::frame::{Page, Tab};
use crate::console::visit::{AsPage, Visit};
use crate::console::{HOME, parts, words};
use crate::extract::Id;

/// Longer JSON is shown as it is, folded: a tree of it would be too much for a phone.
const LARGEST_TREE: usize = 16 << 10;

pub(super) async fn show(visit: Visit, AsPage(Id(id)): AsPage<Id<ActionId>>) -> Page {
    render(&visit, id, None).await
}

/// `refusal` says why the reader's last answer was not taken.
pub(super) async fn render(visit: &Visit, id: ActionId, refusal: Option<&str>) -> Page {
    let (card, language) = (visit.desk()?.card(id).await?, visit.language());
    let Dossier { action, content, approvals } = &card.dossier;
    let related: Vec<_> = card.related.iter().map(|other| (other.id, other.status)).collect();
    let state = format!(
        "{:?}",
        (action.status, action.hash, action.needs_person(), approvals.given.len(), card.may_answer, related)
    );
    let layout = html! {
        .card-layout {
            .stack {
                (summary(visit, &card))
                @match content {
                    Some(content) => (evidence(visit, &card, content)),
                    None => .panel { (parts::empty(language.say("The details have been erased"), language.say("They were kept for as long as the policy's retention says. The hash and the events remain."))) },
                }
                (history(visit, &card))
            }
            (answers::panel(visit, &card))
        }
    };
    let body = html! {
        a.back href=(HOME) { "← " (language.say("Inbox")) }
        @if let Some(refusal) = refusal { p.notice.bad role="alert" { (refusal) } }
        (parts::live(&parts::action_address(id), &state, &layout))
    };
    visit
        .page(
            Tab::Inbox,
            if action.tool.is_empty() { language.say("No such tool") } else { &action.tool },
            &body,
        )
        .await
}

fn tool(action: &Action, content: Option<&Content>) -> Markup {
    parts::text(content.and_then(|content| content.unknown_tool.as_deref()).unwrap_or(&action.tool))
}

fn summary(visit: &Visit, card: &Card) -> Markup {
    let (Dossier { action, content, approvals }, language) = (&card.dossier, visit.language());
    let (shown, message) =
        content.as_ref().map_or((&[][..], None), |content| (&content.shown[..], content.message.as_deref()));
    let others_done = card.related.iter().filter(|other| other.status.is_sent() || other.is_open()).count();
    html! {
        section #summary .panel.stack {
            .title { h1 { (tool(action, content.as_ref())) } span { (visit.status(action)) (visit.mock_label(action.mock)) } }
            @if let Some(amount) = action.amount { p.big-amount { (language.money(amount)) } }
            @if action.mock { p.notice.mock { (language.say("This tool's backend is a mock. Nothing real happens.")) } }
            @if let Some(reason) = &action.reason {
                p.notice.bad { strong { (language.say(words::code(reason.code))) } @if let Some(rule) = &reason.rule { " " code { (rule) } } br; (parts::text(message.unwrap_or_default())) }
            } @else if let Some(message) = message {
                p.notice.warn { strong { (language.say("Flagged by a rule")) } br; (parts::text(message)) }
            }
            @if action.status == Status::Pending && others_done > 0 {
                p.notice.warn { a href="#related" { (language.fill("Other recent actions on the same resource, done or under way: {}", &[&others_done])) } }
            }
            dl.pairs {
                dt { (language.say("Customer")) } dd { (visit.customer(action.subject.as_ref())) }
                @for shown in shown {
                    dt { (parts::text(&shown.label)) }
                    @if shown.from_model { dd.from-model { span.source { (language.say("From the model")) } (parts::tree(&shown.value)) } }
                    @else { dd { (parts::tree(&shown.value)) } }
                }
                @if let Some(exception) = &action.exception { dt { (language.say("Exception")) } dd { code { (exception) } } }
                @if !approvals.given.is_empty() {
                    dt { (language.say("Approved by")) }
                    dd { @for grant in &approvals.given { div { (parts::text(grant.user.as_str())) " " span.muted { (visit.time(grant.at)) } } } }
                }
                @if let Some(note) = content.as_ref().and_then(|content| content.note.as_deref()) { dt { (language.say("Note")) } dd { span.words { (parts::text(note)) } } }
            }
        }
    }
}

fn json(visit: &Visit, name: &str, raw: &Raw) -> Markup {
    match Some(raw.get())
        .filter(|text| text.len() <= LARGEST_TREE)
        .and_then(|text| serde_json::from_str(text).ok())
    {
        Some(value) => parts::tree(&value),
        None => {
            html! { details id={ "all-" (name) } { summary { (visit.language().fill("Show all {} bytes", &[&visit.language().count(raw.get().len() as u64)])) } pre { (parts::text(raw.get())) } } }
        }
    }
}

fn evidence(visit: &Visit, card: &Card, content: &Content) -> Markup {
    let (language, action, run) = (visit.language(), &card.dossier.action, &card.run_content);
    html! {
        .sources {
            section #model-words .panel.model {
                h2 { (language.say("Written by the model")) }
                p.lead { (if action.opinions.is_empty() { language.say("Only the rules have checked this.") } else { language.say("Only the rules and the judges have checked this.") }) }
                (json(visit, "arguments", &content.arguments))
            }
            section #facts .panel.fetched {
                h2 { (language.say("Fetched by the gateway")) }
                @match &content.facts {
                    Some(facts) => { p.lead { (language.say("From your own systems, not from the model.")) } (json(visit, "facts", facts)) },
                    None => p.lead { (language.say("No record was looked up for this call.")) },
                }
            }
        }
        @if run.request.is_some() || run.attributes.is_some() || action.thread.given_name().is_some() {
            section #application .panel.stack {
                h2 { (language.say("From your application")) }
                dl.pairs {
                    @if let Some(request) = &run.request { dt { (language.say("The customer asked")) } dd { span.words { (parts::text(request)) } } }
                    @if let Some(thread) = action.thread.given_name() { dt { (language.say("Conversation")) } dd { (parts::text(thread)) } }
                    @if let Some(attributes) = &run.attributes { dt { (language.say("Attributes")) } dd { (json(visit, "attributes", attributes)) } }
                }
            }
        }
        (rules(visit, action, content))
        (advice(visit, action, content))
        @if let Some(call) = &content.call {
            section #request .panel.stack {
                h2 { (language.say("Exact request")) }
                p { code { (call.backend) } " " code { (call.request.method) " " (parts::text(&call.request.path)) } }
                @if let Some(body) = &call.request.body { pre { (parts::text(body.get())) } }
            }
        }
        @if let Some(result) = &content.result { section #result .panel.stack { h2 { (language.say("The backend's answer")) } (json(visit, "result", result)) } }
    }
}

fn rules(visit: &Visit, action: &Action, content: &Content) -> Markup {
    let (language, flagged) =
        (visit.language(), action.approval.as_ref().map_or(&[][..], |approval| &approval.needs.escalated_by));
    // Another policy may mean something else by the same name.
    let offer = visit
        .policy
        .offer(visit.caller.tenant(), &action.tool)
        .ok()
        .filter(|_| visit.policy.version == action.policy);
    let known = offer.map(|offer| offer.outline().rules).unwrap_or_default();
    let all = flagged.iter().map(|name| (name, false)).chain(content.passed.iter().map(|name| (name, true)));
    html! {
        @if action.approval.is_some() {
            section #rules .panel.stack {
                h2 { (language.say("Rules")) }
                @if flagged.is_empty() && content.passed.is_empty() { p.muted { (language.say("This tool has no rules.")) } }
                ul.checks {
                    @for (name, has_passed) in all {
                        li {
                            @if has_passed { span.badge.good { (language.say("Passed")) } } @else { span.badge.warn { (language.say("Flagged")) } }
                            span { code { (name) } @if let Some(words) = known.iter().find(|rule| rule.name == name).and_then(|rule| rule.description) { " " span.muted { (parts::text(words)) } } }
                        }
                    }
                }
            }
        }
    }
}

/// What the judges and the rules on trial have said.
fn advice(visit: &Visit, action: &Action, content: &Content) -> Markup {
    let language = visit.language();
    html! {
        @if !action.opinions.is_empty() || !action.shadowed.is_empty() || action.if_live.is_some() {
            section #advice .panel { dl.pairs {
                @for opinion in &action.opinions {
                    dt { (language.say(words::layer(opinion.judge))) }
                    dd { (language.say(words::said(opinion.answer))) " " span.muted {
                        @if let Some(confidence) = opinion.confidence { (language.confidence(confidence)) " · " }
                        (language.dollars(opinion.cost_micros))
                    } }
                }
                @if let Some(reason) = &content.judges_reason {
                    dt { (language.say("Why")) } dd.from-model { span.source { (language.say("From the model")) } span.words { (parts::text(reason)) } }
                }
                @for shadowed in &action.shadowed { dt { code { (shadowed.rule) } } dd { (language.say(words::would(shadowed.would))) } }
                @if let Some(layer) = action.if_live { dt { (language.say("If live, decided by")) } dd { (language.say(words::layer(layer))) } }
            } }
        }
    }
}

fn history(visit: &Visit, card: &Card) -> Markup {
    let (language, action) = (visit.language(), &card.dossier.action);
    html! {
        @if action.marks.resource.is_some() {
            section #related .panel.flush {
                h2 { (language.say("Lately on the same resource")) }
                @if card.related.is_empty() { p.lead { (language.say("Nothing else.")) } }
                ol.rows.related {
                    @for other in &card.related {
                        li { a.row href=(parts::action_address(other.id)) {
                            span.what { strong { (other.tool) } (visit.mock_label(other.mock)) }
                            span.amount { @if let Some(amount) = other.amount { (language.money(amount)) } }
                            span.when.muted { (visit.time(other.updated_at)) }
                            span.tags { (visit.status(other)) }
                        } }
                    }
                }
            }
        }
        section.panel { dl.pairs.fine {
            dt { (language.say("Proposed")) } dd { (visit.time(action.created_at)) }
            dt { (language.say("Action")) } dd { code { (action.id) } }
            dt { (language.say("Run")) } dd { a href=(parts::run_address(action.run)) { code { (action.run) } } }
            dt { (language.say("Hash")) } dd { code #hash { (action.hash) } }
            dt { (language.say("Policy")) } dd { code { (action.policy) } }
        } }
    }
}

//! Approving, rejecting and resolving: the forms, and what they do.

use axum::http::StatusCode;
use checkrein_core::action::{Approval, Status};
use checkrein_core::{ActionId, Conflict, Refusal};
use checkrein_engine::Error;
use checkrein_engine::desk::Card;
use maud::{Markup, html};
use serde::Deserialize;

use super::{card, see};
use crate::console::frame::Page;
use crate::console::visit::{AsPage, Posted, Visit};
use crate::console::{HOME, parts, words};
use crate::extract::Id;

pub(super) fn panel(visit: &Visit, card: &Card) -> Markup {
    let (language, action) = (visit.language(), &card.dossier.action);
    let approval = action.approval.as_ref().filter(|_| !action.dry_run);
    let is_pinned = card.may_answer && action.status == Status::Pending;
    html! {
        aside #decision .panel.stack.decision.pinned[is_pinned] aria-live="polite" {
            @match (action.status, approval) {
                (Status::Pending, Some(approval)) => (pending(visit, card, approval)),
                _ if action.dry_run => p { (language.say("This was only a trial. Nothing was or will be sent.")) },
                (status, _) => {
                    h2 { (language.say(words::status(status))) }
                    @if action.awaits_claim() { p { (language.say("It is approved, and waits for your application to carry it out.")) } }
                    @else { p { (language.say(words::outcome(status))) } }
                    @if let (Status::Unknown, Some(approval)) = (status, approval) { (unknown(visit, card, approval)) }
                    @else { a.button href=(HOME) { (language.say("Back to the inbox")) } }
                }
            }
        }
    }
}

fn not_yours(visit: &Visit, approval: &Approval) -> Markup {
    html! { p.muted { (visit.language().fill("This is for someone with the role {} who did not start the run.", &[&approval.needs.role])) } }
}

fn pending(visit: &Visit, card: &Card, approval: &Approval) -> Markup {
    let (language, action, given) = (visit.language(), &card.dossier.action, &card.dossier.approvals.given);
    let (address, me) =
        (parts::action_address(action.id), visit.caller.member().ok().map(|member| &member.user));
    let approve = html! {
        input type="hidden" name="hash" value=(action.hash);
        button #approve .button.primary {
            (language.say("Approve")) @if let Some(amount) = action.amount { " " (language.money(amount)) }
        }
    };
    let reject = html! {
        label for="note" { (language.say("Note for the agent")) }
        textarea #note name="note" rows="3" maxlength="4000" {}
        button #reject .button.danger { (language.say("Reject")) }
    };
    html! {
        p.expiry {
            span.muted { (language.say("Expires in")) } " " span aria-live="off" { (visit.countdown(approval.expires_at)) }
            @if approval.needs.count > 1 { " " span.badge.plain { (language.fill("Approvals: {} of {}", &[&given.len(), &approval.needs.count])) } }
        }
        @if approval.needs.by_subject { p.muted { (language.say("This waits for the customer to confirm it in your application.")) } }
        @else if !card.may_answer { (not_yours(visit, approval)) }
        @else {
            .answers {
                @if given.iter().any(|grant| Some(&grant.user) == me) { p.muted { (language.say("You have approved. It needs another person too.")) } }
                @else { (visit.form(&format!("{address}/approve"), None, &approve)) }
                details #rejection { summary.button { span.closed { (language.say("Reject…")) } span.opened { (language.say("Do not reject")) } } (visit.form(&format!("{address}/reject"), None, &reject)) }
            }
        }
    }
}

fn unknown(visit: &Visit, card: &Card, approval: &Approval) -> Markup {
    let (language, action) = (visit.language(), &card.dossier.action);
    let fields = html! {
        fieldset {
            legend { (language.say("What did you find?")) }
            label.option { input #took-effect type="radio" name="outcome" value="succeeded" required; (language.say("It took effect")) }
            label.option { input #no-effect type="radio" name="outcome" value="failed" required; (language.say("It did not take effect")) }
        }
        label for="note" { (language.say("Note")) }
        textarea #note name="note" rows="2" maxlength="4000" {}
        button #resolve .button.primary { (language.say("Record the outcome")) }
    };
    html! {
        @if action.needs_person() { p.notice.warn { (language.say("The gateway cannot find out by itself. Look it up at the provider, and record what you find.")) } }
        @else { p.muted { (language.say("The gateway is asking the provider. This page follows by itself.")) } }
        @if card.may_answer { (visit.form(&format!("{}/resolve", parts::action_address(action.id)), None, &fields)) }
        @else { (not_yours(visit, approval)) }
    }
}

/// A card can be out of date by the time it is answered. The reader then sees it as it is now.
async fn conclude<T>(visit: &Visit, id: ActionId, answer: Result<T, Error>) -> Page {
    let language = visit.language();
    let refusal = match answer {
        Ok(_) => return see(&parts::action_address(id)),
        Err(Error::Refused(Refusal::Conflict(Conflict::WrongHash, _))) => {
            language.say("Nothing was approved: your page showed something else. Read it again.")
        }
        Err(Error::Refused(Refusal::Conflict(Conflict::AlreadyApproved, _))) => {
            language.say("You have approved. It needs another person too.")
        }
        Err(Error::Refused(Refusal::Conflict(Conflict::AttemptUnderWay, _))) => {
            language.say("Nothing was recorded: the request may still take effect. Check again in a moment.")
        }
        Err(Error::Refused(Refusal::Conflict(Conflict::WrongState, _))) => {
            language.say("Your answer was not taken: this action was no longer waiting for it.")
        }
        Err(error) => return Err(error.into()),
    };
    let mut page = card::render(visit, id, Some(refusal)).await?;
    *page.status_mut() = StatusCode::CONFLICT;
    Ok(page)
}

/// A browser sends each line break as two characters.
fn note(typed: &str) -> Option<String> {
    Some(typed.trim().replace("\r\n", "\n")).filter(|note| !note.is_empty())
}

#[derive(Deserialize)]
pub(super) struct Approve {
    hash: String,
}

pub(super) async fn approve(
    AsPage(Id(id)): AsPage<Id<ActionId>>,
    Posted(visit, form): Posted<Approve>,
) -> Page {
    conclude(&visit, id, visit.engine.approve(&visit.caller, id, form.hash).await).await
}

#[derive(Deserialize)]
pub(super) struct Reject {
    #[serde(default)]
    note: String,
}

pub(super) async fn reject(
    AsPage(Id(id)): AsPage<Id<ActionId>>,
    Posted(visit, form): Posted<Reject>,
) -> Page {
    conclude(&visit, id, visit.engine.reject(&visit.caller, id, note(&form.note)).await).await
}

#[derive(Deserialize)]
pub(super) struct Resolve {
    outcome: crate::routes::Outcome,
    #[serde(default)]
    note: String,
}

pub(super) async fn resolve(
    AsPage(Id(id)): AsPage<Id<ActionId>>,
    Posted(visit, form): Posted<Resolve>,
) -> Page {
    let took_effect = form.outcome == crate::routes::Outcome::Succeeded;
    conclude(&visit, id, visit.engine.resolve(&visit.caller, id, took_effect, note(&form.note)).await).await
}

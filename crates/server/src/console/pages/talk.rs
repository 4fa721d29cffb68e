//! A conversation's hand-off and its quotes.

use checkrein_core::RunId;
use checkrein_core::handoff::Handoff;
use checkrein_engine::desk::{IssuedQuote, Talk};
use maud::{Markup, html};

use super::see;
use crate::console::frame::Page;
use crate::console::parts;
use crate::console::visit::{AsPage, NoFields, Posted, Visit};
use crate::extract::Id;

pub(super) fn row(visit: &Visit, handoff: &Handoff) -> Markup {
    html! {
        a.row href=(parts::run_address(handoff.run)) id=(handoff.run) {
            span.what { strong { (visit.customer(handoff.subject.as_ref())) } }
            span.about { @if let Some(thread) = handoff.thread.given_name() { (parts::text(thread)) } }
            span.tags { span.badge.warn { (handoff.reason) } }
            span.when.muted { (visit.time(handoff.since)) }
        }
    }
}

fn quote(visit: &Visit, quote: &IssuedQuote) -> Markup {
    let language = visit.language();
    let is_valid = visit.engine.store().now() < quote.expires_at;
    html! {
        a.row href=(parts::action_address(quote.action)) {
            span.what { strong { (parts::text(&quote.terms.product)) } " ×" (language.count(quote.terms.quantity)) }
            span.about { (language.fill("{}% off", &[&quote.terms.discount_pct])) }
            span.tags { @if is_valid { span.badge.good { (language.say("Valid")) } } @else { span.badge.plain { (language.say("Expired")) } } }
            span.amount { (language.money(quote.price)) }
            span.when.muted { (visit.time(quote.expires_at)) }
        }
    }
}

pub(super) fn panels(visit: &Visit, run: RunId, talk: &Talk, may_hand_back: bool) -> Markup {
    let (language, address) = (visit.language(), format!("{}/hand-back", parts::run_address(run)));
    html! {
        @if talk.is_suspect { p #suspect .notice.warn { (language.say("A tool's result tried to give the agent orders, so every write in this conversation goes to a person.")) } }
        @if let Some((handoff, message)) = &talk.handoff {
            section #handoff .panel.stack {
                .title {
                    h2 { (language.say("With a person")) }
                    @if may_hand_back { (visit.form(&address, None, &html! { button #hand-back .button.primary { (language.say("Hand back to the agent")) } })) }
                }
                dl.pairs {
                    dt { (language.say("Why")) } dd { code { (handoff.reason) } }
                    dt { (language.say("Since")) } dd { (visit.time(handoff.since)) }
                    @if let Some(message) = message { dt { (language.say("The customer asked")) } dd { span.words { (parts::text(message)) } } }
                }
            }
        }
        @if !talk.quotes.is_empty() {
            section #quotes .panel.flush {
                h2 { (language.say("Quotes")) }
                p.lead { (language.say("The latest in this conversation, each with the time at which it expires.")) }
                ol.rows.inbox { @for own in &talk.quotes { li { (quote(visit, own)) } } }
            }
        }
    }
}

pub(super) async fn hand_back(AsPage(Id(id)): AsPage<Id<RunId>>, Posted(visit, _): Posted<NoFields>) -> Page {
    visit.engine.hand_back(&visit.caller, id).await?;
    see(&parts::run_address(id))
}

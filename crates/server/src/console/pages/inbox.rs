use checkrein_core::action::Action;
use checkrein_core::metering::{Item, Usage, micros_of};
use checkrein_core::{Timestamp, UsageId};
use checkrein_engine::List;
use checkrein_engine::desk::{Desk, Inbox, InboxCursor};
use maud::{Markup, html};
use serde::Deserialize;

use super::{see, talk};
use crate::console::frame::{Page, Tab};
use crate::console::visit::{AsPage, Posted, Visit};
use crate::console::{HOME, parts};
use crate::extract::{Id, Params};
use crate::problem::Problem;

pub(super) async fn show(visit: Visit, AsPage(Params(cursor)): AsPage<Params<InboxCursor>>) -> Page {
    let (desk, language) = (visit.desk()?, visit.language());
    let Inbox { waiting, unknown, handoffs, unresolved } = desk.inbox(cursor).await?;
    let actions = waiting.items.iter().chain(&unknown.items).map(|action| (action.id, action.needs_person()));
    let state = format!(
        "{:?}",
        (
            actions.collect::<Vec<_>>(),
            unresolved.items.iter().map(|usage| usage.id).collect::<Vec<_>>(),
            handoffs.items.iter().map(|handoff| handoff.run).collect::<Vec<_>>(),
            &waiting.next
        )
    );
    let more = |name, next: &Option<String>| {
        visit.more(next.as_ref().map(|next| parts::address(HOME, &[(name, next)])))
    };
    let rows = |list: &List<Action>| html! { ol.rows.inbox { @for action in &list.items { li { (row(&visit, &desk, action)) } } } };

    let sections = html! {
        section #waiting-actions .panel.flush {
            h2 { (language.say("Waiting for approval")) }
            @if waiting.items.is_empty() {
                (parts::empty(language.say("Nothing is waiting"), language.say("When an agent proposes something that needs a person, it appears here by itself.")))
            } @else { (rows(&waiting)) (more("waiting", &waiting.next)) }
        }
        @if !handoffs.items.is_empty() {
            section #handoffs .panel.flush {
                h2 { (language.say("Conversations for a person")) }
                p.lead { (language.say("The agent is silent in these until they are handed back.")) }
                ol.rows.inbox { @for handoff in &handoffs.items { li { (talk::row(&visit, handoff)) } } }
                (more("handoffs", &handoffs.next))
            }
        }
        @if !unknown.items.is_empty() {
            section #unknown-actions .panel.flush {
                h2 { (language.say("Unknown outcomes")) }
                p.lead { (language.say("These were sent, and no clear answer came.")) }
                (rows(&unknown)) (more("unknown", &unknown.next))
            }
        }
        @if !unresolved.items.is_empty() {
            section #unresolved .panel.flush {
                h2 { (language.say("Unresolved reservations")) }
                p.lead { (language.say("Their replies were lost. Enter what the provider billed to free the rest. After 24 hours each is charged in full.")) }
                ol.rows.reservations { @for usage in &unresolved.items { li.row { (reservation(&visit, usage)) } } }
                (more("unresolved", &unresolved.next))
            }
        }
    };
    let content = html! {
        .heading { h1 { (language.say("Inbox")) } p.muted { (language.say("The most urgent comes first.")) } }
        (parts::live(&visit.address, &state, &sections))
    };
    visit.page(Tab::Inbox, language.say("Inbox"), &content).await
}

fn row(visit: &Visit, desk: &Desk<'_>, action: &Action) -> Markup {
    let (language, needs) = (visit.language(), action.approval.as_ref().map(|approval| &approval.needs));
    let is_mine = needs.is_some_and(|needs| desk.has_role(&needs.role));
    html! {
        a.row.others[!is_mine] href=(parts::action_address(action.id)) id=(action.id) {
            span.what { strong { (action.tool) } (visit.mock_label(action.mock)) }
            span.amount { @if let Some(amount) = action.amount { (language.money(amount)) } }
            span.about { (visit.customer(action.subject.as_ref())) }
            span.tags {
                @if needs.is_some_and(|needs| !needs.escalated_by.is_empty()) { span.badge.warn { (language.say("Flagged")) } }
                @if action.needs_person() { span.badge.bad { (language.say("Needs a person")) } }
                @if let Some(needs) = needs { span.badge.plain { (needs.role) @if needs.count > 1 { " ×" (needs.count) } } }
            }
            span.when { @match action.in_inbox_until() { Some(until) => { span.muted { (visit.language().say("Expires in")) } " " (visit.countdown(until)) }, None => (visit.status(action)) } }
        }
    }
}

fn reservation(visit: &Visit, usage: &Usage) -> Markup {
    let language = visit.language();
    let (Item::Model { model: name, .. } | Item::Tool { tool: name, .. }) = &usage.item;
    let fields = html! {
        input type="number" name="cost" id=(usage.id) min="0" step="0.000001" required placeholder="0.00" aria-label=(language.say("Billed, in USD"));
        span.muted { "USD" }
        button.button.small { (language.say("Settle")) }
    };
    html! {
        span.what { a href=(parts::run_address(usage.run)) { strong { (name) } } br; span.muted { (visit.time(Timestamp::from(usage.id))) } }
        span.amount { (language.fill("{} held", &[&language.dollars(usage.reserved)])) }
        (visit.form(&format!("/console/usage/{}/settle", usage.id), None, &fields))
    }
}

#[derive(Deserialize)]
pub(super) struct Settlement {
    cost: String,
}

pub(super) async fn settle(
    AsPage(Id(id)): AsPage<Id<UsageId>>,
    Posted(visit, Settlement { cost }): Posted<Settlement>,
) -> Page {
    let micros = cost.trim().parse().ok().and_then(micros_of);
    let micros = micros
        .ok_or_else(|| Problem::invalid("a cost is in dollars, with a point and at most six decimals"))?;
    visit.engine.admin(&visit.caller)?.settle(id, micros).await?;
    see(HOME)
}

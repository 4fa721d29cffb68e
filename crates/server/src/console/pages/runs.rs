use checkrein_core::RunId;
use checkrein_core::metering::Budget;
use checkrein_core::run::{Run, RunStatus};
use checkrein_engine::desk::LogQuery;
use maud::{Markup, html};
use serde::Deserialize;

use super::{see, talk};
use crate::console::frame::{Page, Tab};
use crate::console::visit::{AsPage, NoFields, Posted, Visit};
use crate::console::{charts, parts, words};
use crate::extract::{Id, Params};

const LIST: &str = "/console/runs";

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default)]
    q: String,
    cursor: Option<String>,
}

fn status(visit: &Visit, run: &Run) -> Markup {
    let status = run.status(visit.engine.store().now());
    html! { span.badge.busy[status == RunStatus::Active].plain[status != RunStatus::Active] { (visit.language().say(words::run_status(status))) } }
}

pub(super) async fn list(visit: Visit, AsPage(Params(search)): AsPage<Params<Search>>) -> Page {
    let (language, text) = (visit.language(), search.q.trim());
    let runs = visit.desk()?.runs(text, search.cursor.as_deref()).await?;
    let content = html! {
        .heading { h1 { (language.say("Runs")) } p.muted { (language.say("A run is one task of an agent, for one customer.")) } }
        form.filters role="search" action=(LIST) {
            input #search type="search" name="q" value=(text) maxlength="256" placeholder=(language.say("Customer, conversation or id")) aria-label=(language.say("Search"));
            button.button { (language.say("Search")) }
        }
        section.panel.flush {
            @if runs.items.is_empty() && text.is_empty() { (parts::empty(language.say("No runs yet"), language.say("A run appears here when your application starts one, or an agent key makes a call."))) }
            @else if runs.items.is_empty() { (parts::empty(language.say("No run matches"), language.say("Try the start of a customer or a conversation, or the whole id of a run or an action."))) }
            ol.rows.runs {
                @for run in &runs.items {
                    li { a.row href=(parts::run_address(run.id)) id=(run.id) {
                        span.what { strong { (visit.customer(run.subject.as_ref())) } @if let Some(thread) = run.thread.given_name() { " " span.muted { (parts::text(thread)) } } }
                        span.tags { (status(&visit, run)) }
                        span.about.muted { (language.fill("Tools: {} · Models: {}", &[&language.count(run.tool_calls), &language.count(run.model_calls)])) }
                        span.amount { (language.dollars(run.spend.settled)) }
                        span.when.muted { (visit.time(run.created_at)) }
                    } }
                }
            }
            (visit.more(runs.next.map(|next| parts::address(LIST, &[("q", text), ("cursor", &next)]))))
        }
    };
    visit.page(Tab::Runs, language.say("Runs"), &content).await
}

#[derive(Deserialize)]
pub(super) struct Position {
    cursor: Option<u64>,
}

fn use_of_limits(visit: &Visit, run: &Run) -> Markup {
    let (language, limits) = (visit.language(), visit.policy.profile(visit.caller.tenant()).limits);
    let meter = |label: &str, [used, limit]: [String; 2], values, most| {
        charts::meter(&html! { (label) }, &language.fill("{} of {}", &[&used, &limit]), values, most)
    };
    let calls =
        |label, made, most| meter(label, [made, most].map(|count| language.count(count)), [made, 0], most);
    let (budget, active) =
        (limits.budgets.of(Budget::Run).unwrap_or(0), run.active_time(visit.engine.store().now()));
    let [active_millis, most_millis] =
        [active, limits.active_time].map(|span| u64::try_from(span.as_millis()).unwrap_or(u64::MAX));
    html! {
        section #limits .panel.stack {
            h2 { (language.say("Use against limits")) }
            (meter(language.say("Spent"), [run.spend.settled, budget].map(|micros| language.dollars(micros)), [run.spend.settled, run.spend.reserved()], budget))
            @if run.spend.reserved() > 0 { p.muted { (language.fill("{} held", &[&language.dollars(run.spend.reserved())])) } }
            (calls(language.say("Model calls"), run.model_calls, limits.model_calls))
            (calls(language.say("Tool calls"), run.tool_calls, limits.tool_calls))
            (meter(language.say("Active time"), [active, limits.active_time].map(|span| language.span(span)), [active_millis, 0], most_millis))
        }
    }
}

pub(super) async fn show(
    visit: Visit,
    AsPage(Id(id)): AsPage<Id<RunId>>,
    AsPage(Params(Position { cursor })): AsPage<Params<Position>>,
) -> Page {
    let (desk, language, address) = (visit.desk()?, visit.language(), parts::run_address(id));
    let (run, events) =
        (desk.run(id).await?, desk.events(&LogQuery { run: Some(id), cursor, ..LogQuery::default() }).await?);
    let talk = desk.talk(&run).await?;
    let can_change = run.status(desk.now()) == RunStatus::Active || run.open_actions > 0;
    let question = language.say("Cancel this run? Its actions that have not been sent will end.");
    let body = html! {
        .title {
            h1 { (visit.customer(run.subject.as_ref())) " " (status(&visit, &run)) }
            @if desk.may_cancel() && can_change && !run.is_cancelled() {
                (visit.form(&format!("{address}/cancel"), Some(question), &html! { button #cancel .button.danger { (language.say("Cancel the run")) } }))
            }
        }
        (talk::panels(&visit, id, &talk, desk.may_hand_back()))
        .pair {
            section.panel { dl.pairs {
                dt { (language.say("Run")) } dd { code { (run.id) } }
                @if let Some(thread) = run.thread.given_name() { dt { (language.say("Conversation")) } dd { a href=(parts::address(LIST, &[("q", thread)])) { (parts::text(thread)) } } }
                dt { (language.say("Started by")) } dd { (parts::text(run.started_by.as_str())) }
                dt { (language.say("Started")) } dd { (visit.time(run.created_at)) }
                dt { (language.say("Open actions")) } dd { (run.open_actions) }
            } }
            (use_of_limits(&visit, &run))
        }
        section #timeline .panel.flush {
            h2 { (language.say("Timeline")) }
            p.lead { (language.say("It holds no words of the customer or the model. Open an action to see its details.")) }
            (visit.events(&events.items))
            (visit.more(events.next.map(|next| parts::address(&address, &[("cursor", &next)]))))
        }
    };
    let content = html! {
        a.back href=(LIST) { "← " (language.say("Runs")) }
        (parts::live(&visit.address, &format!("{:?}", (run.last_event, talk.handoff.is_some(), talk.is_suspect, talk.quotes.first().map(|quote| quote.action))), &body))
    };
    visit.page(Tab::Runs, language.say("Run"), &content).await
}

pub(super) async fn cancel(AsPage(Id(id)): AsPage<Id<RunId>>, Posted(visit, _): Posted<NoFields>) -> Page {
    visit.desk()?.cancel_run(id).await?;
    see(&parts::run_address(id))
}

use std::str::FromStr;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use checkrein_core::audit::Topic;
use checkrein_core::identity::Tenant;
use checkrein_core::{Refusal, visible};
use checkrein_engine::desk::{LogQuery, Verification};
use checkrein_engine::{Error, List};
use maud::{Markup, html};
use serde::Deserialize;

use super::see;
use crate::console::frame::{Page, Tab};
use crate::console::visit::{AsPage, NoFields, Posted, Visit};
use crate::console::{parts, words};
use crate::extract::Params;

const LIST: &str = "/console/audit";

/// A form sends its empty fields too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    topic: String,
    run: String,
    member: String,
    until: String,
    cursor: Option<u64>,
}

/// `None` if something was typed that nothing can match.
fn typed<T: FromStr>(text: &str) -> Option<Option<T>> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().ok()
}

impl Filters {
    fn query(&self) -> Option<LogQuery> {
        let topic = Topic::ALL.iter().copied().find(|topic| topic.as_str() == self.topic);
        Some(LogQuery {
            topic,
            run: typed(&self.run)?,
            person: typed(&self.member)?,
            last_day: typed(&self.until)?,
            cursor: self.cursor,
        })
    }
}

pub(super) async fn show(visit: Visit, AsPage(Params(filters)): AsPage<Params<Filters>>) -> Page {
    let (desk, language) = (visit.desk()?, visit.language());
    let found = match filters.query() {
        Some(query) => desk.events(&query).await,
        None => Err(Refusal::NotFound("event").into()),
    };
    let events = match found {
        Err(Error::Refused(Refusal::NotFound(_))) => List { items: Vec::new(), next: None },
        found => found?,
    };
    let Filters { topic, run, member, until, .. } = &filters;
    let next = events.next.map(|next| {
        parts::address(
            LIST,
            &[("topic", topic), ("run", run), ("member", member), ("until", until), ("cursor", &next)],
        )
    });
    let content = html! {
        .title { h1 { (language.say("Audit")) } a.button href="/console/audit/export" download { (language.say("Export")) } }
        (chain(&visit, &desk.tenant().await?, desk.verification()))
        form.filters action=(LIST) {
            label { (language.say("Topic"))
                select #search name="topic" {
                    option value="" { (language.say("Everything")) }
                    @for &known in Topic::ALL { option value=(known) selected[known.as_str() == topic] { (language.say(words::topic(known))) } }
                }
            }
            label { (language.say("Done by")) input name="member" value=(visible(member)) maxlength="256" placeholder=(language.say("A member")); }
            label { (language.say("Up to")) input type="date" name="until" value=(until); }
            label { (language.say("Or one run")) input name="run" value=(visible(run)) maxlength="64" placeholder="run_…"; }
            button.button { (language.say("Filter")) }
        }
        section #events .panel.flush {
            @if events.items.is_empty() { (parts::empty(language.say("No event matches"), language.say("A member's name and a run's id must be given whole."))) }
            (visit.events(&events.items))
            (visit.more(next))
        }
    };
    visit.page(Tab::Audit, language.say("Audit"), &content).await
}

fn chain(visit: &Visit, tenant: &Tenant, verification: Option<Verification>) -> Markup {
    let language = visit.language();
    html! {
        section #chain .panel.stack {
            .title {
                h2 { (language.say("The chain")) }
                (visit.form("/console/audit/verify", None, &html! { button #verify .button.small { (language.say("Verify now")) } }))
            }
            @match verification {
                Some(Verification { at, verdict: Ok(summary) }) => p.notice.good role="status" {
                    strong { (language.say("Intact.")) } " " (language.fill("Events whose hashes and signatures were checked: {}.", &[&language.count(summary.events)])) " " (visit.time(at))
                },
                Some(Verification { at, verdict: Err(fault) }) => p.notice.bad role="alert" {
                    strong { (language.say("Does not verify.")) } " " span lang="en" { (fault) } ". " (visit.time(at))
                },
                None => p.notice.plain { (language.say("This gateway has not verified the chain since it started.")) },
            }
            dl.pairs.fine {
                dt { (language.say("Events")) } dd { (language.count(tenant.chain.seq)) }
                dt { (language.say("Signed up to")) } dd { (language.count(tenant.signed_seq)) }
                dt { (language.say("Last hash")) } dd { code { (tenant.chain.hash) } }
            }
        }
    }
}

pub(super) async fn verify(Posted(visit, _): Posted<NoFields>) -> Page {
    visit.desk()?.verify().await?;
    see(LIST)
}

pub(super) async fn export(visit: Visit) -> Page {
    let name = format!("attachment; filename=\"audit-{}.jsonl\"", visit.caller.tenant());
    let lines = visit.desk()?.export(visit.engine.clone()).await?;
    Ok(([(CONTENT_TYPE, "application/jsonl"), (CONTENT_DISPOSITION, &name)], Body::from_stream(lines))
        .into_response())
}

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::action::tally::{EXPIRED, LONGER, Tally, WAIT_BANDS};
use checkrein_core::action::{Code, Layer};
use checkrein_core::caps::{Period, Pool};
use checkrein_core::metering::Budget;
use checkrein_core::{Day, Money, Name};
use checkrein_engine::desk::{CapUse, Overview};
use maud::{Markup, html};
use serde::Deserialize;

use super::policy::cap_in_words;
use crate::console::charts::{self, Column};
use crate::console::frame::{Page, Tab};
use crate::console::visit::{AsPage, Visit};
use crate::console::{parts, words};
use crate::extract::Params;

const PERIODS: [usize; 3] = [1, 7, 30];
const MOST_REASONS_SHOWN: usize = 6;

type Counts = BTreeMap<Name, u64>;

#[derive(Deserialize)]
pub(super) struct Span {
    days: Option<usize>,
}

pub(super) async fn show(visit: Visit, AsPage(Params(Span { days })): AsPage<Params<Span>>) -> Page {
    let (language, days) =
        (visit.language(), days.filter(|days| PERIODS.contains(days)).unwrap_or(PERIODS[1]));
    let overview = visit.desk()?.overview(days).await?;
    let [funnel, denials, waits, shadows] = [Tally::Funnel, Tally::Denials, Tally::Waits, Tally::Shadows]
        .map(|tally| overview.tallies.get(&tally).cloned().unwrap_or_default());
    let spent = overview.spending.iter().fold(0u64, |sum, (_, day)| sum.saturating_add(day.settled));
    let tiles = [
        (language.say("Tool calls"), language.count(funnel.values().sum())),
        (language.say("Denied"), language.count(denials.values().sum())),
        (language.say("Sent to a person"), language.count(count(&funnel, Layer::Person.as_str()))),
        (language.say("Spent"), language.dollars(spent)),
    ];
    let content = html! {
        .title {
            h1 { (language.say("Overview")) }
            nav.segments aria-label=(language.say("Period")) {
                @for (period, words) in PERIODS.into_iter().zip([language.say("Today"), language.say("7 days"), language.say("30 days")]) {
                    a href={ "/console/overview?days=" (period) } aria-current=[(period == days).then_some("true")] { (words) }
                }
            }
        }
        dl.tiles { @for (label, figure) in tiles { .panel { dt { (label) } dd { (figure) } } } }
        .pair { (spending(&visit, &overview)) (money_moved(&visit, &overview)) }
        .pair { (decisions(&visit, &funnel)) (commonest_denials(&visit, &denials)) }
        (time_to_answer(&visit, &waits))
        (rules_on_trial(&visit, &shadows))
    };
    visit.page(Tab::Overview, language.say("Overview"), &content).await
}

fn count(counts: &Counts, name: &str) -> u64 {
    counts.get(name).copied().unwrap_or(0)
}

fn column(visit: &Visit, day: Day, figure: &str, values: [u64; 2]) -> Column {
    Column {
        label: day.day().to_string(),
        description: format!("{}: {figure}", day.strftime(visit.language().date_format)),
        values,
    }
}

fn spending(visit: &Visit, overview: &Overview) -> Markup {
    let language = visit.language();
    let budget =
        visit.policy.profile(visit.caller.tenant()).limits.budgets.of(Budget::TenantDay).unwrap_or(0);
    let days: Vec<_> = overview
        .spending
        .iter()
        .map(|(day, used)| {
            column(visit, *day, &language.dollars(used.settled), [used.settled, used.reserved()])
        })
        .collect();
    let [spent, held] = days.last().map(|today| today.values).unwrap_or_default();
    html! {
        section #spending .panel.stack {
            h2 { (language.say("Spending against the budget")) }
            (charts::meter(&html! { (language.say("Today")) }, &language.fill("{} of {}", &[&language.dollars(spent), &language.dollars(budget)]), [spent, held], budget))
            @if held > 0 { p.muted { (language.fill("{} held", &[&language.dollars(held)])) } }
            @if days.len() > 1 { (charts::columns(&days, Some((budget, language.fill("{} a day", &[&language.dollars(budget)]))))) }
        }
    }
}

fn money_moved(visit: &Visit, overview: &Overview) -> Markup {
    let language = visit.language();
    let is_bounded = |used: &CapUse| used.cap.per == Period::Day && used.cap.by != Pool::Subject;
    // A cap on each call says nothing of a day, so it is shown only where there is no other.
    let has_better = |used: &CapUse| {
        overview.caps.iter().any(|other| {
            is_bounded(other)
                && (&other.backend, other.cap.max.currency) == (&used.backend, used.cap.max.currency)
        })
    };
    let chart = |used @ CapUse { backend, cap, by_day }: &CapUse| {
        let money = |minor| language.money(Money { minor, ..cap.max });
        let days: Vec<_> = overview
            .spending
            .iter()
            .zip(by_day)
            .map(|((day, _), minor)| column(visit, *day, &money(*minor), [*minor, 0]))
            .collect();
        let (today, label) =
            (by_day.last().copied().unwrap_or(0), html! { (language.say("Today")) " " code { (backend) } });
        html! {
            @if is_bounded(used) { (charts::meter(&label, &language.fill("{} of {}", &[&money(today), &money(cap.max.minor)]), [today, 0], cap.max.minor)) }
            @else { (charts::labelled(&label, &money(today), &html! {})) }
            @if days.len() > 1 && is_bounded(used) { (charts::columns(&days, Some((cap.max.minor, cap_in_words(language, cap))))) }
            @else { p.muted { (cap_in_words(language, cap)) } @if days.len() > 1 { (charts::columns(&days, None)) } }
        }
    };
    html! {
        section #money .panel.stack {
            h2 { (language.say("Money moved against caps")) }
            @if overview.caps.is_empty() { (parts::empty(language.say("No caps"), language.say("A backend's caps in the policy bound what can be paid out, even after approval."))) }
            @for used in overview.caps.iter().filter(|used| is_bounded(used) || !has_better(used)) { (chart(used)) }
        }
    }
}

fn rules_on_trial(visit: &Visit, shadows: &Counts) -> Markup {
    let (language, most) = (visit.language(), shadows.values().copied().max().unwrap_or(0));
    html! {
        @if most > 0 {
            section #shadows .panel.stack {
                h2 { (language.say("Calls that broke a rule on trial")) }
                @for (name, count) in shadows {
                    (charts::labelled(&html! { code { (name) } }, &language.count(*count), &charts::bar(&[(*count, "main")], most)))
                }
            }
        }
    }
}

fn decisions(visit: &Visit, funnel: &Counts) -> Markup {
    let (language, all) = (visit.language(), funnel.values().sum::<u64>());
    html! {
        section #funnel .panel.stack {
            h2 { (language.say("Which layer decided")) }
            @if all == 0 { (parts::empty(language.say("No calls in this period"), language.say("Each call is counted at the first layer that decides it."))) }
            @else {
                @for &layer in Layer::ALL.iter().filter(|layer| **layer != Layer::Stage || count(funnel, "stage/denied") > 0) {
                    @let (passed, denied) = (count(funnel, layer.as_str()), count(funnel, &format!("{layer}/denied")));
                    (charts::labelled(&html! { (language.say(words::layer(layer))) }, &language.count(passed + denied), &charts::bar(&[(passed, "main"), (denied, "bad")], all)))
                }
                p.legend { span.dot.busy { (language.say("Let through, or asked")) } span.dot.bad { (language.say("Denied")) } }
            }
        }
    }
}

fn commonest_denials(visit: &Visit, denials: &Counts) -> Markup {
    let (language, mut ranked) = (visit.language(), denials.iter().collect::<Vec<_>>());
    ranked.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let label = |name: &str| {
        let mut pieces = name.split('/');
        let (tool, code, rule) = (pieces.next(), pieces.next(), pieces.next());
        html! {
            @match Code::ALL.iter().find(|known| Some(known.as_str()) == code) {
                Some(code) => { (language.say(words::code(*code))) @for name in [tool, rule].into_iter().flatten().filter(|name| !name.is_empty()) { " " code { (name) } } },
                None => (language.say("Other reasons")),
            }
        }
    };
    html! {
        section #denials .panel.stack {
            h2 { (language.say("Commonest denials")) }
            @if ranked.is_empty() { (parts::empty(language.say("Nothing was denied"), language.say("Frequent denials point at a misleading prompt, or at a rule that is too strict."))) }
            @for (name, times) in ranked.iter().take(MOST_REASONS_SHOWN) {
                (charts::labelled(&label(name), &language.count(**times), &charts::bar(&[(**times, "bad")], *ranked[0].1)))
            }
        }
    }
}

fn time_to_answer(visit: &Visit, waits: &Counts) -> Markup {
    let (language, most) = (visit.language(), waits.values().copied().max().unwrap_or(0));
    let span = |seconds| language.span(Duration::from_secs(seconds));
    let timed = WAIT_BANDS.into_iter().scan(None, |start, end| {
        let label = match start.replace(end) {
            Some(start) => format!("{} – {}", span(start), span(end)),
            None => language.fill("Under {}", &[&span(end)]),
        };
        Some((label, count(waits, &end.to_string()), "main"))
    });
    let rest = [
        (language.say("Longer").into(), count(waits, LONGER), "main"),
        (language.say("Expired unanswered").into(), count(waits, EXPIRED), "warn"),
    ];
    html! {
        section #waits .panel.stack {
            h2 { (language.say("Time to approval or rejection")) }
            @if most == 0 { (parts::empty(language.say("No answers in this period"), language.say("This fills as people approve and reject."))) }
            @else { .bands { @for (label, times, class) in timed.chain(rest) { (charts::labelled(&html! { (label) }, &language.count(times), &charts::bar(&[(times, class)], most))) } } }
        }
    }
}

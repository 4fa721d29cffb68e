//! What one thread entitles a reply to state.

use checkrein_core::action::{Action, Content, Status, ToldFigure};
use checkrein_core::ledger::Key;
use checkrein_core::{Money, TenantId, ThreadId};
use checkrein_policy::pricing::QUOTE_TOOL;
use checkrein_policy::{Conversation, Policy};
use checkrein_store::{Among, Page};
use checkrein_text::{Canaries, Guard, Offer, Role, Source, Unit};

use super::quotes::Quote;
use crate::{Engine, Error};

/// What lies further back in a thread is no source.
pub(super) const LATEST_ACTIONS: usize = 500;

#[derive(Default)]
pub(crate) struct Grounds {
    offers: Vec<Offer>,
    records: Vec<Source>,
    pending: Option<String>,
}

impl Grounds {
    pub fn guard<'a>(&'a self, conversation: &'a Conversation, of_run: &'a Canaries) -> Guard<'a> {
        let Conversation { topics, canaries, public, is_strict, .. } = conversation;
        let (records, offers, pending) = (&self.records, &self.offers, self.pending.as_deref());
        Guard {
            topics,
            canaries: [canaries, of_run],
            public,
            records,
            offers,
            pending,
            is_strict: *is_strict,
        }
    }
}

fn source(figure: &ToldFigure) -> Option<Source> {
    Some(match figure {
        ToldFigure::Money(money) => Source::money(*money, Role::Record),
        ToldFigure::Percent(number) => {
            Source { value: number.parse().ok()?, unit: Unit::Percent, role: Role::Record }
        }
    })
}

/// Its arguments are the model's words, which would get past the guard in here.
fn summary(action: &Action) -> String {
    let tool = action.tool.replace('_', " ");
    action.amount.map_or_else(|| tool.clone(), |amount| format!("{tool} ({amount})"))
}

impl Engine {
    pub(crate) async fn grounds(
        &self,
        policy: &Policy,
        conversation: &Conversation,
        tenant: &TenantId,
        thread: &ThreadId,
    ) -> Result<Grounds, Error> {
        let mut actions =
            self.store.actions(tenant, &Among::Thread(thread.clone()), &Page::first(LATEST_ACTIONS)).await?;
        actions.retain(|action| !action.dry_run);
        let mut grounds = Grounds {
            pending: actions.iter().find(|action| action.status == Status::Pending).map(summary),
            ..Grounds::default()
        };
        let (now, zone) = (self.store.now(), &policy.profile(tenant).zone);
        for action in actions.iter().filter(|action| action.status == Status::Succeeded) {
            grounds.records.extend(action.amount.map(|amount| Source::money(amount, Role::Record)));
            let is_quote = action.tool == QUOTE_TOOL && policy.pricing.is_some();
            if !is_quote && !policy.offer(tenant, &action.tool).is_ok_and(|offer| offer.tool.has_figures()) {
                continue;
            }
            let content = self.store.read(tenant, vec![Key::Content(action.id)], |txn| {
                Ok(txn.find::<Content>(&action.id)?.cloned())
            });
            let Some(content) = content.await? else { continue };
            grounds.records.extend(content.figures.iter().filter_map(source));
            let offer = Quote::valid_in(&content, now).filter(|_| is_quote).and_then(
                |(Quote { terms, .. }, expiry)| {
                    Some(Offer {
                        product: *conversation.products.get(&terms.product)?,
                        quantity: terms.quantity,
                        price: Money::from_major(terms.price, terms.currency).ok()?,
                        list_price: Money::from_major(terms.list_price, terms.currency).ok()?,
                        discount_pct: terms.discount_pct,
                        expires_at: expiry.in_zone(zone, "%Y-%m-%d %H:%M %Z"),
                        valid_minutes: expiry.since(action.created_at).as_secs().div_ceil(60),
                    })
                },
            );
            grounds.offers.extend(offer);
        }
        Ok(grounds)
    }
}

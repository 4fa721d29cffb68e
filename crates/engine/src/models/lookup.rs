//! Reservations whose time is up: those of dead gateways, and unresolved ones to look up or to charge.

use std::sync::Arc;

use checkrein_core::TenantId;
use checkrein_core::ledger::Key;
use checkrein_core::metering::{self, Charge, Item, Usage};
use checkrein_dialects::{Bill, Dialect};
use checkrein_store::Command;
use http::HeaderMap;

use super::Errand;
use super::relay::Incoming;
use crate::{Engine, Error};

const DUE_PER_ROUND: usize = 256;

impl Engine {
    /// True if more is due than one round takes on.
    pub(crate) async fn advance_usage(self: &Arc<Self>) -> Result<bool, Error> {
        let mut receipts = Vec::new();
        for (tenant, id) in self.store.due_usage(self.store.now(), DUE_PER_ROUND).await? {
            let command = Command::new(&tenant, vec![Key::Usage(id)], move |txn| metering::advance(txn, id));
            receipts.push((self.store.submit(command).await?, tenant));
        }
        let is_behind = receipts.len() == DUE_PER_ROUND;
        for (receipt, tenant) in receipts {
            // A lookup that is skipped or fails is due again later.
            if let (Some(usage), Ok(room)) = (receipt.wait().await?, self.steps.clone().try_acquire_owned()) {
                let engine = self.clone();
                self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
                    let (_room, id) = (room, usage.id);
                    let charge = engine.stored_charge(&tenant, &usage).await?;
                    let settle =
                        move |txn: &mut checkrein_core::Txn<'_>| metering::settle_by_lookup(txn, id, charge);
                    engine.store.write(&tenant, vec![Key::Usage(id), Key::Run(usage.run)], settle).await.ok()
                }));
            }
        }
        Ok(is_behind)
    }

    async fn stored_charge(&self, tenant: &TenantId, usage: &Usage) -> Option<Charge> {
        let (Item::Model { model, provider }, Some(reply_id)) = (&usage.item, &usage.reply_id) else {
            return None;
        };
        let (policy, dialect) = (self.policy(), Dialect::Responses);
        let route =
            policy.route(dialect.vendor(), model).ok().filter(|route| route.tariff.provider == provider)?;
        let endpoint = policy.endpoint_for(tenant, route);
        let errand =
            Errand::free(&endpoint, format!("{}/{reply_id}", dialect.path()), HeaderMap::new(), None);
        let response =
            self.providers.send(errand).await.ok().filter(|response| response.status().is_success())?;
        Bill::new(route.model, usage.reserved)
            .for_lookup(&Incoming::of(response, &endpoint).1.whole().await.ok()?)
    }
}

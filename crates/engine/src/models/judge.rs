//! A judge's call, which is reserved and settled like an agent's.

use std::sync::Arc;

use checkrein_core::action::{Code, Said};
use checkrein_core::metering::{Asker, Ending, Reserved};
use checkrein_dialects::{Quote, Reply, Vendor};
use checkrein_policy::{Judge, Policy};
use http::{HeaderMap, HeaderValue};
use tokio::sync::watch;

use super::Errand;
use super::call::{ANTHROPIC_VERSION, USUAL_VERSION};
use super::hold::Hold;
use super::relay::{self, Incoming};
use crate::Engine;
use crate::auth::RunContext;
use crate::backends::request_id;
use crate::conversation::Setting;

impl Engine {
    /// `cost` is kept at what the call takes from the budgets.
    pub(crate) async fn call_judge(
        self: &Arc<Self>,
        policy: &Policy,
        judge: &Judge,
        run: &Arc<RunContext>,
        (body, quote): (String, Quote),
        cost: &watch::Sender<u64>,
    ) -> Reply {
        let (route, setting) = (policy.route_of(judge), Setting { run: run.clone(), starts: None });
        let reservation =
            match self.try_reserve(policy, (&setting, Asker::Judge), (route, &quote), false).await {
                Ok(Reserved::Granted(reservation)) => reservation,
                Ok(Reserved::Refused(denial)) if denial.code == Code::Budget => return Said::NoBudget.into(),
                _ => return Said::Error.into(),
            };
        cost.send_replace(reservation.micros());
        let (mut hold, endpoint) =
            (Hold::new(self, &run.tenant, reservation), policy.endpoint_for(&run.tenant, route));
        let version = (judge.protocol.dialect().vendor() == Vendor::Anthropic)
            .then(|| (ANTHROPIC_VERSION, HeaderValue::from_static(USUAL_VERSION)));
        let errand = Errand::paid(
            &endpoint,
            judge.protocol.path().into(),
            HeaderMap::from_iter(version),
            body.into(),
            &hold.reservation,
        );
        let (ending, reply) = match hold.during(self.providers.send(errand)).await {
            Err(cause) => (relay::ending_without_reply(cause), None),
            Ok(response) => {
                let (head, mut incoming) = Incoming::of(response, &endpoint);
                (hold.trace.http_status, hold.trace.request_id) =
                    (Some(head.status.as_u16()), request_id(&head.headers, &[]));
                let body = hold.during(incoming.whole()).await.unwrap_or_default();
                let ending =
                    relay::ending_of(head.status, &body, quote.meter(route.model, hold.reservation.micros()));
                (ending, head.status.is_success().then(|| judge.protocol.read(&body)))
            }
        };
        let (ending, micros) = match ending {
            Ending::Billed(charge) => (ending, charge.micros),
            Ending::Free => (ending, 0),
            // No judge's reply can be looked up later.
            Ending::Lost { .. } => (Ending::Lost { reply_id: None }, hold.reservation.micros()),
        };
        cost.send_replace(micros);
        hold.end(ending).await;
        reply.unwrap_or(Said::Error.into())
    }
}

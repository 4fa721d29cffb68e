//! What costs nothing: listing models and counting tokens.

use checkrein_core::ledger::Key;
use checkrein_core::{Refusal, metering};
use checkrein_dialects::{Request, Vendor};
use checkrein_policy::Route;
use serde_json::Value;

use super::relay::{self, Incoming};
use super::{Errand, ModelError, ModelReply, ModelRequest};
use crate::{Caller, Engine, Error};

fn describe(vendor: Vendor, route: Route<'_>) -> Value {
    vendor.model(route.model, &route.tariff.provider)
}

impl Engine {
    /// Any credential may ask, since the answer is the same for all.
    pub fn models(&self, _: &Caller, vendor: Vendor) -> Value {
        let policy = self.policy();
        vendor.model_list(
            &policy.routes(vendor).into_iter().map(|route| describe(vendor, route)).collect::<Vec<_>>(),
        )
    }

    pub fn model(&self, _: &Caller, vendor: Vendor, name: &str) -> Result<Value, Error> {
        let policy = self.policy();
        Ok(describe(vendor, policy.route(vendor, name).map_err(|_| Refusal::NotFound("model"))?))
    }

    /// Asks the provider how many tokens a request has. One that would be refused as a call is refused here too.
    pub async fn count_tokens(
        &self,
        caller: Caller,
        request: ModelRequest,
    ) -> Result<ModelReply, ModelError> {
        self.check_running()?;
        let (policy, dialect) = (self.policy(), request.dialect);
        let path = dialect.count_path().ok_or(Refusal::NotFound("route"))?;
        let (run, starts) = self.run_for(caller, request.run_name.as_deref()).await?;
        let route = {
            let parsed = Request::parse(dialect, &request.body)?;
            let route = policy.route(dialect.vendor(), parsed.model())?;
            parsed.quote(route.model, route.tariff).map(|_| route)?
        };
        let stored = starts.is_none().then_some(run.id);
        let needs = stored.map(Key::Run).into_iter().chain([Key::Tenant(run.tenant.clone())]).collect();
        if let Some(denial) =
            self.store.read(&run.tenant, needs, |txn| metering::check_open(txn, stored)).await?
        {
            return Err(ModelError::Denied(denial));
        }

        let endpoint = policy.endpoint_for(&run.tenant, route);
        let errand =
            Errand::free(&endpoint, request.path(path), request.passed_headers(), Some(request.body.clone()));
        Ok(match self.providers.send(errand).await {
            Ok(response) => {
                let (head, mut incoming) = Incoming::of(response, &endpoint);
                relay::whole_reply(dialect, head, incoming.whole().await)
            }
            Err(cause) => relay::no_reply(dialect, cause),
        })
    }
}

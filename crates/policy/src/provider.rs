//! Model providers, and which of them serves a model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::TenantId;
use checkrein_dialects::{Model, Rejection, Tariff, Vendor};

use crate::Policy;
use crate::backend::{Access, Endpoint};
use crate::prices::PriceList;

pub(crate) struct Provider {
    pub vendor: Vendor,
    pub timeout: Duration,
    /// Its address ends where the protocol's paths begin.
    pub access: Access,
    pub list: Option<&'static PriceList>,
    pub tariff: Tariff,
}

/// A priced model and whom to ask for it.
#[derive(Clone, Copy)]
pub struct Route<'p> {
    pub model: &'p Model,
    pub tariff: &'p Tariff,
    provider: usize,
}

impl Policy {
    pub(crate) fn via<'p>(&'p self, provider: usize, model: &'p Model) -> Route<'p> {
        Route { model, tariff: &self.providers[provider].tariff, provider }
    }

    fn lists(&self, vendor: Vendor) -> impl Iterator<Item = (usize, &'static PriceList)> {
        let of_vendor =
            self.providers.iter().enumerate().filter(move |(_, provider)| provider.vendor == vendor);
        of_vendor.filter_map(|(index, provider)| Some((index, provider.list?)))
    }

    pub fn route(&self, vendor: Vendor, name: &str) -> Result<Route<'_>, Rejection> {
        let message = match self.models.get(name) {
            Some((provider, model)) if self.providers[*provider].vendor == vendor => {
                return Ok(self.via(*provider, model));
            }
            Some((provider, _)) => format!(
                "The model `{name}` belongs to a provider of the type `{}`, and this route is for `{}`.",
                self.providers[*provider].vendor.as_str(),
                vendor.as_str()
            ),
            None => {
                match self.lists(vendor).find_map(|(provider, list)| Some((provider, list.find(name)?))) {
                    Some((provider, listed)) => {
                        // Another spelling must not get round the policy's own price for the model.
                        let own = self
                            .overrides
                            .get(&(provider, listed.name.clone()))
                            .and_then(|name| self.models.get(name));
                        return Ok(self.via(provider, own.map_or(listed, |(_, model)| model)));
                    }
                    None if self.providers.iter().all(|provider| provider.vendor != vendor) => format!(
                        "The model `{name}` has no provider: the policy key `providers` has none of the type `{}`.",
                        vendor.as_str()
                    ),
                    None => format!("The model `{name}` has no price. The policy key `models` gives it one."),
                }
            }
        };
        Err(Rejection { code: "unpriced_model", message, param: Some("model") })
    }

    /// Every model that has a route, by name.
    pub fn routes(&self, vendor: Vendor) -> Vec<Route<'_>> {
        let listed = self.lists(vendor).flat_map(|(_, list)| &list.models).map(|model| &model.name);
        let routes = self.models.keys().chain(listed).filter_map(|name| self.route(vendor, name).ok());
        routes.map(|route| (&route.model.name, route)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn endpoint_for(&self, tenant: &TenantId, route: Route<'_>) -> Arc<Endpoint> {
        let provider = &self.providers[route.provider];
        let access = self.profile(tenant).provider_access.get(&route.provider).unwrap_or(&provider.access);
        access.endpoint(&provider.tariff.provider, provider.timeout, tenant)
    }
}

//! The built-in backend behind `pricing`: it prices, issues and finds quotes.

use bytes::Bytes;
use checkrein_core::action::{Content, Permit, Request, Status};
use checkrein_core::ledger::Key;
use checkrein_core::{ActionId, Money, TenantId, ThreadId, Timestamp, json};
use checkrein_policy::Answer;
use checkrein_policy::pricing::{FIND, Pricing, QUOTE_TOOL, QuoteTerms};
use checkrein_store::{Among, Page};
use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::grounds::LATEST_ACTIONS;
use crate::backends::{Reply, Response, Sense};
use crate::{Engine, Error};

const NO_DATABASE: &str = "the gateway's database is unavailable";

#[derive(Serialize, Deserialize)]
pub(super) struct Quote {
    id: ActionId,
    #[serde(flatten)]
    pub terms: QuoteTerms,
    expires_at: String,
    token: String,
}

pub struct IssuedQuote {
    pub action: ActionId,
    pub terms: QuoteTerms,
    pub price: Money,
    pub expires_at: Timestamp,
}

impl Quote {
    fn stored_in(content: &Content) -> Option<(Self, Timestamp)> {
        let quote: Self = serde_json::from_str(content.result.as_ref()?.get()).ok()?;
        Timestamp::parse(&quote.expires_at).map(|expiry| (quote, expiry))
    }

    pub fn valid_in(content: &Content, now: Timestamp) -> Option<(Self, Timestamp)> {
        Self::stored_in(content).filter(|(_, expiry)| now < *expiry)
    }
}

fn arguments(request: &Request) -> Value {
    request.body.as_ref().and_then(|body| serde_json::from_str(body.get()).ok()).unwrap_or_default()
}

impl Engine {
    /// Newest first.
    pub(crate) async fn issued_quotes(
        &self,
        tenant: &TenantId,
        thread: &ThreadId,
        most: usize,
    ) -> Result<Vec<IssuedQuote>, Error> {
        if self.policy().pricing.is_none() {
            return Ok(Vec::new());
        }
        let actions =
            self.store.actions(tenant, &Among::Thread(thread.clone()), &Page::first(LATEST_ACTIONS)).await?;
        let issued =
            actions.iter().filter(|action| action.tool == QUOTE_TOOL && action.status == Status::Succeeded);
        let ids: Vec<_> = issued.map(|action| action.id).take(most).collect();
        let quotes = self.store.read(tenant, ids.iter().copied().map(Key::Content).collect(), |txn| {
            ids.iter().map(|id| Ok(txn.find(id)?.and_then(Quote::stored_in))).collect::<Result<Vec<_>, _>>()
        });
        let issued = |(Quote { id, terms, .. }, expires_at)| {
            Some(IssuedQuote {
                action: id,
                price: Money::from_major(terms.price, terms.currency).ok()?,
                terms,
                expires_at,
            })
        };
        Ok(quotes.await?.into_iter().flatten().filter_map(issued).collect())
    }

    pub(crate) async fn ask_pricing(
        &self,
        pricing: &Pricing,
        tenant: &TenantId,
        thread: &ThreadId,
        action: ActionId,
        request: &Request,
    ) -> Answer<Bytes> {
        let arguments = arguments(request);
        if request.path == FIND {
            return match self
                .find_quote(tenant, thread, arguments["token"].as_str().unwrap_or_default())
                .await
            {
                Ok(quote) => Answer::Found(json!(quote).to_string().into()),
                Err(_) => Answer::Unavailable(NO_DATABASE.into()),
            };
        }
        let discount = arguments["discount_pct"].as_f64().unwrap_or(0.0).to_string().parse().ok();
        let (product, quantity) =
            (arguments["product"].as_str().unwrap_or_default(), arguments["quantity"].as_u64().unwrap_or(1));
        let Some(priced) = discount.and_then(|discount| pricing.price(product, discount, quantity)) else {
            return Answer::Unavailable("the total is too large".into());
        };
        let Ok(salt) = self.salt_of(tenant, action).await else {
            return Answer::Unavailable(NO_DATABASE.into());
        };
        let mut priced = json!(priced);
        priced["terms"]["salt"] = salt;
        Answer::Found(priced.to_string().into())
    }

    /// The agent sees the action's hash, which covers the terms. Unsalted, it could try prices until it had the floor.
    async fn salt_of(&self, tenant: &TenantId, action: ActionId) -> Result<Value, Error> {
        let stored = self.store.read(tenant, vec![Key::Content(action)], |txn| {
            let call = txn.find::<Content>(&action)?.and_then(|content| content.call.as_ref());
            Ok(call.map(|call| arguments(&call.request)["salt"].take()))
        });
        Ok(stored.await?.unwrap_or_else(|| BASE64URL_NOPAD.encode(&self.ids.secret::<16>()).into()))
    }

    /// The token is compared with the stored one, so a quote outlives a change of the signing key.
    async fn find_quote(
        &self,
        tenant: &TenantId,
        thread: &ThreadId,
        token: &str,
    ) -> Result<Option<Quote>, Error> {
        let Some(id) = token.split_once('.').and_then(|(id, _)| id.parse().ok()) else { return Ok(None) };
        let dossier = match self.dossier(tenant, id).await {
            Err(Error::Refused(_)) => return Ok(None),
            dossier => dossier?,
        };
        let is_ours = dossier.action.thread == *thread
            && dossier.action.tool == QUOTE_TOOL
            && dossier.action.status == Status::Succeeded;
        let valid = dossier
            .content
            .filter(|_| is_ours)
            .and_then(|content| Quote::valid_in(&content, self.store.now()));
        Ok(valid.map(|(quote, _)| quote).filter(|quote| quote.token == token))
    }

    pub(crate) fn issue_quote(&self, pricing: &Pricing, tenant: &TenantId, permit: &Permit) -> Reply {
        let issue = || {
            let terms: QuoteTerms = serde_json::from_value(arguments(&permit.call().request))?;
            let (id, expires_at) = (permit.action(), (self.store.now() + pricing.valid_for).to_string());
            let mut signed = json!(terms);
            (signed["id"], signed["expires_at"], signed["tenant"]) =
                (json!(id), json!(expires_at), json!(tenant));
            let signature = BASE64URL_NOPAD.encode(&self.signing_key.sign_quote(&json::canonical(&signed)?));
            serde_json::to_vec(&Quote { id, terms, expires_at, token: format!("{id}.{signature}") })
        };
        issue().map_or(Reply::NeverConnected, |quote| Reply::Answered(Response::meaning(Sense::Done, quote)))
    }
}

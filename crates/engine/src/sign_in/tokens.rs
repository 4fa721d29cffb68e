//! JSON Web Tokens.

use checkrein_policy::{Issuer, Protocol};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, dangerous};
use serde::Deserialize;
use serde_json::Value;

use crate::web::{self, json_of};
use crate::{Caller, Engine, Error};

const LEEWAY_SECONDS: u64 = 30;
const NOT_VALID: Error = Error::Unauthenticated("the token is not valid, has expired, or is not a member's");

/// One key that cannot be read does not spoil the rest of its set.
fn key_for(header: &Header, set: &Value) -> Option<DecodingKey> {
    let fits = |key: &&Value| {
        let allows = |field: &str, wanted: Value| key[field].is_null() || key[field] == wanted;
        header.kid.as_deref().is_none_or(|kid| key["kid"] == kid)
            && allows("use", "sig".into())
            && allows("alg", serde_json::to_value(header.alg).unwrap_or_default())
    };
    let usable = |key: &Value| DecodingKey::from_jwk(&Jwk::deserialize(key).ok()?).ok();
    set["keys"]
        .as_array()?
        .iter()
        .filter(fits)
        .filter_map(usable)
        .find(|key| key.family() == header.alg.family())
}

impl Engine {
    pub(crate) async fn token_bearer(&self, token: &str) -> Result<Caller, Error> {
        // Until the signature has been checked, these only choose whose keys to try.
        let unchecked = dangerous::insecure_decode::<Value>(token).map_err(|_| NOT_VALID)?;
        let (policy, mut caller) = (self.policy(), Err(NOT_VALID));
        for issuer in policy.issuers.iter().filter(|issuer| unchecked.claims["iss"] == issuer.issuer) {
            let claims = match &issuer.protocol {
                Protocol::Supabase { api_key: Some(key), .. }
                    if unchecked.header.alg.family() == AlgorithmFamily::Hmac =>
                {
                    self.vouched_for(issuer, key, token, &unchecked.claims).await
                }
                Protocol::Jwt { jwks_url } | Protocol::Supabase { jwks_url, .. } => {
                    self.verified(issuer, jwks_url, token).await
                }
                // An ID token is proof only within the exchange that asked for it.
                Protocol::OpenId { .. } => continue,
            };
            caller = async { self.member_named(issuer, &claims?).await }.await;
            if caller.is_ok() {
                break;
            }
        }
        caller
    }

    pub(super) async fn verified(
        &self,
        issuer: &Issuer,
        jwks_url: &str,
        token: &str,
    ) -> Result<Value, Error> {
        // A published key is no secret, so nothing that is signed with one as a secret counts.
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or(NOT_VALID)?;
        let key = self.published(jwks_url, |set| key_for(&header, set)).await?.ok_or(NOT_VALID)?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        validation.set_issuer(&[&issuer.issuer]);
        validation.set_audience(&[&issuer.audience]);
        (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);
        Ok(jsonwebtoken::decode(token, &key, &validation).map_err(|_| NOT_VALID)?.claims)
    }

    /// Only the Supabase project knows its shared secret, so it is asked.
    async fn vouched_for(
        &self,
        issuer: &Issuer,
        api_key: &str,
        token: &str,
        claims: &Value,
    ) -> Result<Value, Error> {
        let is_for_us = |audience: &Value| *audience == issuer.audience;
        let is_current = claims["exp"]
            .as_i64()
            .is_some_and(|exp| exp > self.store.now().millis() / 1000 - LEEWAY_SECONDS as i64);
        let is_addressed = is_for_us(&claims["aud"])
            || claims["aud"].as_array().is_some_and(|all| all.iter().any(is_for_us));
        if !(is_current && is_addressed && claims["sub"].is_string()) {
            return Err(NOT_VALID);
        }
        let headers = [("apikey", api_key), ("authorization", &format!("Bearer {token}"))];
        match self.web.ask(&format!("{}/user", issuer.issuer), &headers, None, web::TIMEOUT).await {
            Ok(user) if user.status().is_success() && json_of(&user)["id"] == claims["sub"] => {
                Ok(claims.clone())
            }
            Ok(answer) if matches!(answer.status().as_u16(), 200..=428) => Err(NOT_VALID),
            _ => Err(Error::issuer_unavailable()),
        }
    }

    pub(super) async fn member_named(&self, issuer: &Issuer, claims: &Value) -> Result<Caller, Error> {
        let (tenant, user) = issuer.identify(claims).ok_or(NOT_VALID)?;
        self.as_member(tenant, &user).await?.ok_or(NOT_VALID)
    }
}

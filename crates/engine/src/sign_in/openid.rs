//! OpenID Connect's code flow, with PKCE.
//!
//! One secret, which only the browser keeps, is the PKCE verifier and yields the state and the nonce. So any gateway
//! can finish what another began.

use checkrein_core::Digest;
use checkrein_policy::{Issuer, Policy, Protocol, is_safe_address};
use data_encoding::{BASE64, BASE64URL_NOPAD, HEXLOWER};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::SIGN_IN_PATH;
use crate::web::{self, json_of};
use crate::{Caller, Engine, Error};

const REFUSED: Error = Error::Unauthenticated("the identity provider did not confirm who you are");

pub struct Departure {
    /// Where to send the browser.
    pub url: String,
    /// What it must bring back.
    pub secret: String,
}

/// The query with which the browser returns.
#[derive(Deserialize)]
pub struct Callback {
    code: Option<String>,
    state: Option<String>,
    iss: Option<String>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

fn derived(purpose: &str, issuer: &Issuer, secret: &str) -> String {
    Digest::of_parts(&[purpose, &issuer.name, secret]).to_string()
}

fn form(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// The entry with its client's secret, and our redirect URI.
fn entry<'p>(policy: &'p Policy, name: &str) -> Result<(&'p Issuer, Option<&'p str>, String), Error> {
    let redirect = format!("{}{SIGN_IN_PATH}/callback", policy.public_url.as_deref().unwrap_or_default());
    match policy.issuers.iter().find(|issuer| issuer.name == name) {
        Some(issuer @ Issuer { protocol: Protocol::OpenId { client_secret }, .. }) => {
            Ok((issuer, client_secret.as_deref(), redirect))
        }
        _ => Err(checkrein_core::Refusal::NotFound("way to sign in").into()),
    }
}

impl Engine {
    async fn discover(&self, issuer: &Issuer) -> Result<Discovery, Error> {
        let url = format!("{}/.well-known/openid-configuration", issuer.issuer.trim_end_matches('/'));
        let is_sound = |found: &Discovery| {
            let addresses = [&found.authorization_endpoint, &found.token_endpoint, &found.jwks_uri];
            found.issuer == issuer.issuer && addresses.iter().all(|url| is_safe_address(url))
        };
        let found =
            self.published(&url, |document| Discovery::deserialize(document).ok().filter(is_sound)).await?;
        found.ok_or_else(|| {
            tracing::warn!(url, "this discovery document names another issuer, or lacks an https endpoint");
            Error::issuer_unavailable()
        })
    }

    pub async fn begin_openid(&self, name: &str) -> Result<Departure, Error> {
        let policy = self.policy();
        let (issuer, _, redirect) = entry(&policy, name)?;
        let (endpoint, secret) =
            (self.discover(issuer).await?.authorization_endpoint, HEXLOWER.encode(&self.ids.secret::<32>()));
        let query = form(&[
            ("response_type", "code"),
            ("client_id", &issuer.audience),
            ("redirect_uri", &redirect),
            ("scope", "openid email profile"),
            ("state", &derived("state", issuer, &secret)),
            ("nonce", &derived("nonce", issuer, &secret)),
            ("code_challenge", &BASE64URL_NOPAD.encode(&Sha256::digest(&secret))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(Departure {
            url: format!("{endpoint}{}{query}", if endpoint.contains('?') { '&' } else { '?' }),
            secret,
        })
    }

    /// `name` and `secret` are what the browser kept when it left.
    pub async fn finish_openid(&self, name: &str, secret: &str, callback: Callback) -> Result<Caller, Error> {
        let policy = self.policy();
        let (issuer, client_secret, redirect) = entry(&policy, name).map_err(|_| REFUSED)?;
        let is_ours = callback.state == Some(derived("state", issuer, secret))
            && callback.iss.is_none_or(|iss| iss == issuer.issuer);
        let code = callback.code.filter(|_| is_ours).ok_or(REFUSED)?;
        let discovery = self.discover(issuer).await?;

        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", &redirect),
            ("code_verifier", secret),
        ];
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded")];
        let methods = &discovery.token_endpoint_auth_methods_supported;
        let takes_basic = methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic");
        let basic = client_secret.filter(|_| takes_basic).map(|client_secret| {
            let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            format!(
                "Basic {}",
                BASE64.encode(format!("{}:{}", escaped(&issuer.audience), escaped(client_secret)).as_bytes())
            )
        });
        match &basic {
            Some(basic) => headers.push(("authorization", basic)),
            None => fields.extend(
                [("client_id", issuer.audience.as_str())]
                    .into_iter()
                    .chain(client_secret.map(|secret| ("client_secret", secret))),
            ),
        }
        let answer =
            self.web.ask(&discovery.token_endpoint, &headers, Some(form(&fields)), web::TIMEOUT).await;
        let answer = answer
            .ok()
            .filter(|answer| !answer.status().is_server_error())
            .ok_or_else(Error::issuer_unavailable)?;
        let Value::String(token) = &json_of(&answer)["id_token"] else {
            tracing::warn!(entry = %issuer.name, status = answer.status().as_u16(), "an issuer gave no ID token for a code");
            return Err(REFUSED);
        };

        let claims = self.verified(issuer, &discovery.jwks_uri, token).await?;
        if claims["nonce"] != derived("nonce", issuer, secret)
            || !(claims["azp"].is_null() || claims["azp"] == issuer.audience)
        {
            return Err(REFUSED);
        }
        self.member_named(issuer, &claims).await
    }
}

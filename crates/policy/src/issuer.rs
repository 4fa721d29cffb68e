//! The entries of `sign_in`, and whom a token's claims stand for.

use std::net::IpAddr;

use checkrein_core::{Name, TenantId, UserId};
use http::Uri;
use serde_json::Value;

/// It may hold a credential, so it has no `Debug`.
pub struct Issuer {
    pub name: Name,
    /// What `iss` must equal.
    pub issuer: String,
    /// What `aud` must hold.
    pub audience: String,
    pub protocol: Protocol,
    /// The tenant, or the claim that names it.
    pub(crate) tenant: Result<TenantId, String>,
    pub(crate) user_claim: String,
}

pub enum Protocol {
    /// The audience is our client id.
    OpenId {
        client_secret: Option<String>,
    },
    Jwt {
        jwks_url: String,
    },
    Supabase {
        jwks_url: String,
        api_key: Option<String>,
    },
}

/// Whether nobody on the way could put their own keys in place of the issuer's.
pub fn is_safe_address(url: &str) -> bool {
    let uri = url.parse::<Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default();
    let is_loopback = host == "localhost"
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    uri.scheme_str() == Some("https") || uri.scheme_str() == Some("http") && is_loopback
}

/// A claim's own name may hold dots, as a namespaced one does.
fn claim<'c>(claims: &'c Value, name: &str) -> Option<&'c str> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, Value::get))?.as_str()
}

impl Issuer {
    /// Whom these claims name, once their signature has been checked.
    pub fn identify(&self, claims: &Value) -> Option<(TenantId, UserId)> {
        let is_user = claims["role"] == "authenticated" && claims["is_anonymous"] != true;
        if matches!(self.protocol, Protocol::Supabase { .. }) && !is_user {
            return None;
        }
        let user = match (self.user_claim.as_str(), claim(claims, &self.user_claim)?) {
            // Anyone can type another's address into a profile.
            ("email", _) if claims["email_verified"] != true => return None,
            ("email", address) => address.to_ascii_lowercase(),
            (_, name) => name.to_owned(),
        };
        let tenant = self
            .tenant
            .as_ref()
            .map_or_else(|name| claim(claims, name)?.parse().ok(), |own| Some(own.clone()));
        tenant.zip(user.parse().ok())
    }
}

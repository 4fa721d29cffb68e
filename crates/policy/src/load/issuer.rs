//! `public_url` and `sign_in`.

use checkrein_core::TenantId;
use http::Uri;

use super::{backend, name_of};
use crate::source::{Fields, Mistake, Node, Report};
use crate::{Issuer, Protocol, is_safe_address};

const COMMON_KEYS: [&str; 4] = ["type", "tenant", "tenant_claim", "user_claim"];

pub(super) fn public_url(node: &Node) -> Result<String, Mistake> {
    let url = backend::url(node)?;
    match url.parse::<Uri>() {
        Ok(uri) if uri.path() == "/" => Ok(url.to_ascii_lowercase()),
        _ => Err(node.mistake("the gateway is served at the root of its host, so this has no path")),
    }
}

/// As it is written, since a slash at its end is part of an issuer's name.
fn address(node: &Node) -> Result<String, Mistake> {
    let text = node.words()?;
    if is_safe_address(text) {
        Ok(text.into())
    } else {
        Err(node.mistake("expected an `https://` URL, or one on loopback"))
    }
}

fn claim_name(node: &Node) -> Result<String, Mistake> {
    match node.words()? {
        name if name.split('.').any(|part| part == "user_metadata") => {
            Err(node.mistake("users can edit their own `user_metadata`").help("use `app_metadata`"))
        }
        name => Ok(name.into()),
    }
}

pub(super) fn load(key: &Node, node: &Node, has_public_url: bool, report: &mut Report) -> Option<Issuer> {
    let name = report.keep(name_of(key, "a way to sign in"))?;
    let missing = || key.mistake("`type` is missing");
    let kind = node
        .get("type")
        .ok_or_else(missing)
        .and_then(|kind| kind.keyword("type", &["oidc", "jwt", "supabase"], |word| word));
    let kind = report.keep(kind)?;
    let own_keys: &[_] = match kind {
        "oidc" => &["issuer", "client_id", "client_secret"],
        "jwt" => &["issuer", "audience", "jwks_url"],
        _ => &["url", "api_key"],
    };
    let fields =
        Fields { span: key.span.clone(), ..node.fields(&[&COMMON_KEYS[..], own_keys].concat(), report) };
    let tenant = match (
        fields.read("tenant", report, Node::parsed),
        fields.read("tenant_claim", report, claim_name),
    ) {
        (Some(_), Some(_)) => return report.keep(Err(key.mistake("give either `tenant` or `tenant_claim`"))),
        (_, Some(claim)) => Err(claim),
        (tenant, None) => Ok(tenant.unwrap_or(TenantId::DEFAULT)),
    };
    let user_claim = fields.read("user_claim", report, claim_name);
    let user_claim = user_claim.unwrap_or_else(|| if kind == "oidc" { "email" } else { "sub" }.into());

    let words = |node: &Node| node.words().map(String::from);
    let usual_keys_url = |issuer: &str| format!("{}/.well-known/jwks.json", issuer.trim_end_matches('/'));
    let (issuer, audience, protocol) = match kind {
        "oidc" => {
            if !has_public_url || name == "callback" {
                let why = if has_public_url {
                    "this name is taken"
                } else {
                    "OpenID Connect needs the top-level key `public_url`"
                };
                report.error(key.mistake(why));
            }
            let protocol = Protocol::OpenId { client_secret: fields.read("client_secret", report, words) };
            (fields.require("issuer", report, address), fields.require("client_id", report, words), protocol)
        }
        "jwt" => {
            // With keys from elsewhere, an issuer is only a name.
            let is_name = fields.get("jwks_url").is_some();
            let issuer =
                fields.require("issuer", report, |node| if is_name { words(node) } else { address(node) });
            let jwks_url = fields.read("jwks_url", report, address).or(issuer.as_deref().map(usual_keys_url));
            (issuer, fields.require("audience", report, words), Protocol::Jwt { jwks_url: jwks_url? })
        }
        _ => {
            let issuer = format!(
                "{}/auth/v1",
                fields.require("url", report, address)?.trim_end_matches('/').trim_end_matches("/auth/v1")
            );
            let protocol = Protocol::Supabase {
                jwks_url: usual_keys_url(&issuer),
                api_key: fields.read("api_key", report, words),
            };
            (Some(issuer), Some("authenticated".into()), protocol)
        }
    };
    Some(Issuer { name, issuer: issuer?, audience: audience?, protocol, tenant, user_claim })
}

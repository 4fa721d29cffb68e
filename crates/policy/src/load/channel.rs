//! `notify`. No message here quotes a value, which may be a secret.

use checkrein_core::{Digest, TenantId};
use compact_str::format_compact;
use data_encoding::BASE64_NOPAD;
use http::Uri;

use super::backend;
use crate::source::{Fields, Mistake, Node, Report};
use crate::{Channel, Chat, Service};

const CHAT_KEYS: [&str; 5] = ["type", "tenant", "token", "members", "url"];

pub(super) fn load_all(policy: &Fields, report: &mut Report) -> Vec<Channel> {
    let mut channels: Vec<Channel> = Vec::new();
    for node in policy.get("notify").map_or(&[][..], Node::one_or_many) {
        match load(node, report) {
            Some(channel) if channels.iter().any(|other| other.id == channel.id) => {
                report.error(node.mistake("an earlier entry leads to the same place"));
            }
            channel => channels.extend(channel),
        }
    }
    channels
}

fn load(node: &Node, report: &mut Report) -> Option<Channel> {
    let kinds = ["webhook", "slack", "telegram"];
    let kind = node.get("type").ok_or_else(|| node.mistake("`type` is missing"));
    let kind = report.keep(kind.and_then(|kind| kind.keyword("type", &kinds, |word| word)))?;
    let words = |node: &Node| node.words().map(String::from);
    let (tenants, service) = match kind {
        "webhook" => {
            let fields = node.fields(&["type", "url", "secret", "tenants"], report);
            let tenants =
                fields.read("tenants", report, |node| node.one_or_many().iter().map(Node::parsed).collect());
            let (url, secrets) =
                (fields.require("url", report, whole_url), fields.require("secret", report, secrets));
            (tenants, Service::Webhook { url: url?, secrets: secrets? })
        }
        "slack" => {
            let fields =
                node.fields(&[&CHAT_KEYS[..], &["channel", "team", "signing_secret"]].concat(), report);
            let chat =
                chat(&fields, fields.require("channel", report, words), "https://slack.com/api", report);
            let [team, signing_secret] =
                ["team", "signing_secret"].map(|key| fields.require(key, report, words));
            (
                Some(vec![chat.as_ref()?.tenant.clone()]),
                Service::Slack { chat: chat?, team: team?, signing_secret: signing_secret? },
            )
        }
        _ => {
            let fields = node.fields(&[&CHAT_KEYS[..], &["chat", "webhook_secret"]].concat(), report);
            let room = fields
                .require("chat", report, |node| node.count(i64::MIN..=i64::MAX))
                .map(|id| id.to_string());
            let webhook_secret = fields.read("webhook_secret", report, token);
            for (id, _) in fields
                .named("members", report)
                .iter()
                .filter(|(id, _)| id.name().trim().parse::<u64>().is_err())
            {
                report.error(
                    id.mistake("Telegram knows a person by the number of their account, not by a name"),
                );
            }
            let chat = chat(&fields, room, "https://api.telegram.org", report)?;
            (Some(vec![chat.tenant.clone()]), Service::Telegram { chat, webhook_secret })
        }
    };
    // As written, so that gateways whose environments differ agree on it.
    let place = ["url", "tenant", "channel", "chat"].map(|key| node.get(key).map_or("", Node::written));
    Some(Channel {
        id: format_compact!("{kind}-{:.12}", Digest::of_parts(&place).to_string()),
        tenants,
        service,
    })
}

pub(super) fn whole_url(node: &Node) -> Result<String, Mistake> {
    let text = node.words()?;
    let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    match text
        .replace(crate::backend::TENANT, "tenant")
        .parse::<Uri>()
        .ok()
        .filter(is_web)
        .as_ref()
        .and_then(Uri::authority)
    {
        Some(authority) if !authority.as_str().contains('@') && !authority.host().is_empty() => {
            Ok(text.into())
        }
        _ => Err(node.mistake("expected a URL that starts with `http://` or `https://`, without a user")),
    }
}

fn secrets(node: &Node) -> Result<Vec<Vec<u8>>, Mistake> {
    let secret = |node: &Node| {
        let encoded = node.words()?.strip_prefix("whsec_").map(|rest| rest.trim_end_matches('='));
        let key = encoded
            .and_then(|rest| BASE64_NOPAD.decode(rest.as_bytes()).ok())
            .filter(|key| (24..=64).contains(&key.len()));
        let help = "make one with `echo whsec_$(openssl rand -base64 32)`";
        key.ok_or_else(|| node.mistake("a secret is `whsec_` and 24 to 64 bytes in base64").help(help))
    };
    match node.one_or_many() {
        [] => Err(node.mistake("this needs a value")),
        some => some.iter().map(secret).collect(),
    }
}

/// It goes into a header or a path.
fn token(node: &Node) -> Result<String, Mistake> {
    let text = node.words()?;
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-:.".contains(&byte));
    if is_plain {
        Ok(text.into())
    } else {
        Err(node.mistake("a token has only letters, digits, `_`, `-`, `:` and `.`"))
    }
}

fn chat(fields: &Fields, room: Option<String>, usual_url: &str, report: &mut Report) -> Option<Chat> {
    let member = |(key, node): &(Node, Node)| Ok((key.words()?.to_owned(), node.parsed()?));
    let members = fields.require("members", report, |node| node.entries()?.iter().map(member).collect());
    let token = fields.require("token", report, token);
    Some(Chat {
        tenant: fields.read("tenant", report, Node::parsed).unwrap_or(TenantId::DEFAULT),
        url: fields.read("url", report, backend::url).unwrap_or_else(|| usual_url.into()),
        token: token?,
        room: room?,
        members: members?,
    })
}

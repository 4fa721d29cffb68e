//! The entries of `notify`. They hold credentials, so none has `Debug`.

use std::collections::BTreeMap;

use checkrein_core::{Name, TenantId, UserId};

pub struct Channel {
    /// Its type and a digest of where it leads. A reload that leaves those alone keeps its notices.
    pub id: Name,
    /// `None` for all.
    pub tenants: Option<Vec<TenantId>>,
    pub service: Service,
}

pub enum Service {
    Webhook { url: String, secrets: Vec<Vec<u8>> },
    Slack { chat: Chat, team: String, signing_secret: String },
    Telegram { chat: Chat, webhook_secret: Option<String> },
}

/// A place where one tenant's people read and answer.
pub struct Chat {
    pub tenant: TenantId,
    /// The service's API, without a trailing slash.
    pub url: String,
    pub token: String,
    /// The service's id for the channel or the chat.
    pub room: String,
    /// By the service's id for each.
    pub members: BTreeMap<String, UserId>,
}

impl Channel {
    pub fn serves(&self, tenant: &TenantId) -> bool {
        self.tenants.as_ref().is_none_or(|tenants| tenants.contains(tenant))
    }
}

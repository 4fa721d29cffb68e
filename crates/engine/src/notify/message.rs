//! What a chat is told, as plain text. Every value is written as JSON, so that it cannot pose as a further line.

use checkrein_core::action::{Action, Dossier, Status};
use checkrein_core::metering::dollars;
use checkrein_core::{ActionId, Digest, Zone, visible};
use checkrein_policy::Policy;
use serde_json::{Value, json};

pub(super) struct Message {
    /// One line, with nothing in it that a customer or a model wrote.
    pub headline: String,
    pub details: String,
    pub link: Option<String>,
    pub buttons: Option<Buttons>,
}

#[derive(Clone, Copy)]
pub(super) struct Buttons {
    pub action: ActionId,
    /// `None` if the message does not show all that would be approved.
    pub approves: Option<Digest>,
}

fn state(action: &Action) -> &'static str {
    match action.status {
        Status::Pending => "Waits for approval",
        Status::Proposed | Status::Approved | Status::Executing => "Approved, and under way",
        Status::Unknown if action.needs_person() => "Checking with the provider, and a person must look",
        Status::Unknown => "Checking with the provider",
        Status::Succeeded => "Done",
        Status::Failed => "Failed",
        Status::Denied => "Denied",
        Status::Rejected => "Rejected",
        Status::Expired => "Expired",
        Status::Cancelled => "Cancelled",
    }
}

/// Everything that an approval covers. `None` once retention has erased it.
pub(super) fn details(Dossier { action, content, .. }: &Dossier, zone: &Zone) -> Option<String> {
    let (content, approval) = (content.as_ref()?, action.approval.as_ref()?);
    let mut lines = vec![format!("Customer: {}", json!(action.subject))];
    for shown in &content.shown {
        lines.push(format!(
            "{}{}: {}",
            shown.label,
            if shown.from_model { " (from the model)" } else { "" },
            shown.value
        ));
    }
    if !approval.needs.escalated_by.is_empty() {
        lines.push(format!("Flagged by: {}", approval.needs.escalated_by.join(", ")));
    }
    lines.push(format!("The model wrote: {}", content.arguments));
    let request = &content.call.as_ref()?.request;
    lines.push(format!(
        "Request: {} {} {}",
        request.method,
        request.path,
        request.body.as_deref().map_or("", |body| body.get())
    ));
    let until = approval.expires_at.in_zone(zone, "%Y-%m-%d %H:%M %Z");
    lines.push(format!("Needs: {} with the role {}, by {until}", approval.needs.count, approval.needs.role));
    Some(lines.iter().map(|line| visible(line.trim_end())).collect::<Vec<_>>().join("\n"))
}

/// Chats count in UTF-16 code units.
pub(super) fn fits(details: &str, room: usize) -> bool {
    details.encode_utf16().nth(room).is_none()
}

impl Message {
    pub fn about(dossier: &Dossier, policy: &Policy, zone: &Zone, room: usize) -> Self {
        let action = &dossier.action;
        let amount = action.amount.map(|amount| format!(" of {amount}")).unwrap_or_default();
        let details = details(dossier, zone).filter(|details| fits(details, room));
        let buttons = Buttons { action: action.id, approves: details.as_ref().map(|_| action.hash) };
        Self {
            headline: format!(
                "{}: {}{amount}{}",
                state(action),
                action.tool,
                if action.mock { " (mock)" } else { "" }
            ),
            details: details.unwrap_or_else(|| {
                format!("{} is too long to show here. Open it in the console.", action.id)
            }),
            link: policy.public_url.as_ref().map(|url| format!("{url}/console/actions/{}", action.id)),
            buttons: action.in_inbox_until().map(|_| buttons),
        }
    }

    pub fn of_handoff(event: &Value, policy: &Policy) -> Self {
        let [reason, run] = ["rule", "run"].map(|key| event[key].as_str().unwrap_or_default());
        Self {
            headline: format!("A conversation needs a person: {reason}"),
            details: format!("The agent is muted until {run} is handed back."),
            link: policy.public_url.as_ref().map(|url| format!("{url}/console/runs/{run}")),
            buttons: None,
        }
    }

    pub fn of_threshold(event: &Value, policy: &Policy) -> Self {
        let (budget, run) =
            (event["budget"].as_str().unwrap_or_default(), event["run"].as_str().unwrap_or_default());
        let limit = dollars(event["limit_micros"].as_u64().unwrap_or(0));
        Self {
            headline: format!("The budget {budget} of {limit} is {}% used", event["percent"]),
            details: format!("The last call was in {run}."),
            link: policy.public_url.as_ref().map(|url| format!("{url}/console/runs/{run}")),
            buttons: None,
        }
    }
}

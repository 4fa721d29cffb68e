use checkrein_core::{BadName, KeyId, Role, Timestamp, UserId};
use checkrein_engine::desk::PAGE;
use checkrein_engine::sign_in::link_path;
use checkrein_engine::views::{KeyView, MemberView};
use checkrein_engine::{Error, Paging};
use maud::{Markup, html};
use serde::Deserialize;

use super::see;
use crate::console::frame::{Page, Tab};
use crate::console::parts;
use crate::console::visit::{AsPage, Posted, Visit};
use crate::extract::Params;

const LIST: &str = "/console/members";

#[derive(Default, Deserialize)]
pub(super) struct Cursors {
    members: Option<String>,
    keys: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Grant,
    Revoke,
    CreateKey,
    RevokeKey,
    Link,
}

#[derive(Deserialize)]
pub(super) struct Change {
    verb: Verb,
    #[serde(default)]
    user: String,
    #[serde(default)]
    role: String,
    #[serde(default)]
    key: String,
}

fn named<T: std::str::FromStr<Err = BadName>>(text: &str) -> Result<T, Error> {
    Ok(text.trim().parse()?)
}

pub(super) async fn change(Posted(visit, change): Posted<Change>) -> Page {
    let (admin, language) = (visit.engine.admin(&visit.caller)?, visit.language());
    let (user, role) = (|| named::<UserId>(&change.user), || named::<Role>(&change.role.to_lowercase()));
    let secret = |words: String, secret: String| html! { .notice.good.stack role="status" { p { (parts::text(&words)) } pre #secret { (secret) } } };
    let shown = match change.verb {
        Verb::Grant => admin.grant(user()?, vec![role()?]).await.map(|_| None)?,
        Verb::Revoke => admin.revoke(user()?, vec![role()?]).await.map(|_| None)?,
        Verb::RevokeKey => admin.revoke_key(named::<KeyId>(&change.key)?).await.map(|_| None)?,
        Verb::CreateKey => {
            let key = admin.create_key(user()?, Vec::new()).await?.key.unwrap_or_default();
            Some(secret(
                language.fill("A new key for {}. Copy it now: it is not shown again.", &[&user()?]),
                key,
            ))
        }
        Verb::Link => {
            let link = [visit.origin.clone(), link_path(&admin.sign_in_link(user()?).await?)].concat();
            Some(secret(
                language.fill("A sign-in link for {}. It works once, within 15 minutes.", &[&user()?]),
                link,
            ))
        }
    };
    match shown {
        Some(shown) => render(&visit, Cursors::default(), &shown).await,
        None => see(LIST),
    }
}

pub(super) async fn show(visit: Visit, AsPage(Params(cursors)): AsPage<Params<Cursors>>) -> Page {
    render(&visit, cursors, &html! {}).await
}

async fn render(visit: &Visit, cursors: Cursors, above: &Markup) -> Page {
    let (admin, language) = (visit.engine.admin(&visit.caller)?, visit.language());
    let members = admin.members(&Paging { cursor: cursors.members, limit: Some(PAGE) }).await?;
    let keys = admin.keys(&Paging { cursor: cursors.keys, limit: Some(PAGE) }).await?;
    let more =
        |name, next: Option<String>| visit.more(next.map(|next| parts::address(LIST, &[(name, &next)])));
    let mut roles: Vec<_> =
        visit.policy.offers(visit.caller.tenant()).map(|offer| offer.outline().role.clone()).collect();
    roles.extend([Role::VIEWER, Role::ADMIN, Role::APP, Role::AGENT]);
    roles.sort();
    roles.dedup();
    let grant = html! {
        .filters {
            label { (language.say("Member")) input #search name="user" required maxlength="256" placeholder=(language.say("Name or e-mail")); }
            label { (language.say("Role")) input name="role" required maxlength="64" list="roles" autocapitalize="none"; }
            datalist #roles { @for role in roles { option value=(role) {} } }
            button.button.primary name="verb" value="grant" { (language.say("Give the role")) }
        }
    };
    let content = html! {
        .heading { h1 { (language.say("Members and keys")) } p.muted { (language.say("A change counts at once, also for what has been approved and not yet sent.")) } }
        (above)
        (visit.form(LIST, None, &grant))
        section #members .panel.flush {
            h2 { (language.say("Members")) }
            ol.rows.members { @for member in &members.items { li.row { (member_row(visit, member)) } } }
            (more("members", members.next))
        }
        section #keys .panel.flush {
            h2 { (language.say("Keys")) }
            @if keys.items.is_empty() { (parts::empty(language.say("No keys"), language.say("An application or an agent needs a key. A person can do with a sign-in link."))) }
            ol.rows.members { @for key in &keys.items { li.row { (key_row(visit, key)) } } }
            (more("keys", keys.next))
        }
    };
    visit.page(Tab::Members, language.say("Members"), &content).await
}

fn member_row(visit: &Visit, MemberView { user, roles }: &MemberView) -> Markup {
    let (language, whom) = (visit.language(), html! { input type="hidden" name="user" value=(user); });
    let buttons = html! {
        (whom)
        @if roles.iter().any(|role| *role != Role::AGENT) { button.button.small name="verb" value="link" { (language.say("Sign-in link")) } }
        button.button.small name="verb" value="create_key" { (language.say("New key")) }
    };
    html! {
        span.what { strong { (parts::text(user.as_str())) } }
        .tags {
            @if roles.is_empty() { span.muted { (language.say("No role")) } }
            @for role in roles {
                @let question = checkrein_core::visible(&language.fill("Take the role {} from {}?", &[role, user]));
                (visit.form(LIST, Some(&question), &html! {
                    (whom) input type="hidden" name="role" value=(role);
                    button.badge.plain.chip name="verb" value="revoke" aria-label=(question) { (role) " ×" }
                }))
            }
        }
        (visit.form(LIST, None, &buttons))
    }
}

fn key_row(visit: &Visit, key: &KeyView) -> Markup {
    let language = visit.language();
    let revoke = html! { input type="hidden" name="key" value=(key.id); button.button.small.danger name="verb" value="revoke_key" { (language.say("Revoke")) } };
    html! {
        span.what { strong { (parts::text(key.user.as_str())) } }
        .tags.muted { code { (key.id) } (visit.time(Timestamp::from(key.id))) }
        @if key.revoked_at.is_some() { span { span.badge.plain { (language.say("Revoked")) } } }
        @else { (visit.form(LIST, Some(language.say("Revoke this key? Whatever uses it stops working at once.")), &revoke)) }
    }
}

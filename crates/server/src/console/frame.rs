//! What is around every page.

use axum::response::{Html, IntoResponse, Response};
use checkrein_core::Role;
use checkrein_engine::desk::MOST_COUNTED;
use checkrein_engine::sign_in::SIGN_IN_PATH;
use maud::{DOCTYPE, Markup, html};

use super::language::{LANGUAGES, Language};
use super::trouble::Trouble;
use super::visit::{Preferences, Visit};
use super::{ASSET_VERSION, HOME, parts};

pub(super) type Page = Result<Response, Trouble>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Inbox,
    Runs,
    Overview,
    Audit,
    Members,
    Policy,
}

fn asset(name: &str) -> String {
    format!("/console/assets/{name}?v={}", *ASSET_VERSION)
}

fn document(preferences: Preferences, title: &str, body: &Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang=(preferences.language.code) data-theme=[preferences.theme] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Checkrein" }
                link rel="icon" href=(asset("icon.svg"));
                link rel="stylesheet" href=(asset("console.css"));
                script type="module" src=(asset("console.js")) {}
            }
            (body)
        }
    };
    Html(page.into_string())
}

fn brand() -> Markup {
    html! { a.brand href=(HOME) { img src=(asset("icon.svg")) alt="" width="24" height="24"; "Checkrein" } }
}

fn choices(Preferences { language, theme }: Preferences, back: &str) -> Markup {
    let themes = [
        (None, language.say("Auto")),
        (Some("light"), language.say("Light")),
        (Some("dark"), language.say("Dark")),
    ];
    html! {
        form.choices method="post" action="/console/preferences" {
            input type="hidden" name="next" value=(back);
            .segments role="group" aria-label=(language.say("Language")) {
                @for other in &LANGUAGES {
                    button name="language" value=(other.code) lang=(other.code) aria-pressed=(other.code == language.code) { (other.own_name) }
                }
            }
            .segments role="group" aria-label=(language.say("Theme")) {
                @for (value, words) in themes {
                    button name="theme" value=(value.unwrap_or("auto")) aria-pressed=(value == theme) { (words) }
                }
            }
        }
    }
}

/// A page for someone who may not be signed in.
pub(super) fn lone(preferences: Preferences, title: &str, content: &Markup) -> Html<String> {
    let body = html! {
        body.lone {
            (brand())
            main.panel.stack { h1 { (title) } (content) }
            (choices(preferences, SIGN_IN_PATH))
        }
    };
    document(preferences, title, &body)
}

fn shortcuts(language: &Language) -> Markup {
    let keys = [
        ("j k", language.say("Next and previous row")),
        ("Enter", language.say("Open the row, or press the button")),
        ("a", language.say("Go to Approve")),
        ("r", language.say("Go to Reject")),
        ("i", language.say("Inbox")),
        ("/", language.say("Search")),
        ("?", language.say("This list")),
    ];
    html! {
        dialog #shortcuts aria-labelledby="shortcuts-title" {
            form.stack method="dialog" {
                h2 #shortcuts-title { (language.say("Keyboard shortcuts")) }
                dl.pairs { @for (keys, words) in keys { dt { @for key in keys.split(' ') { kbd { (key) } " " } } dd { (words) } } }
                button.button { (language.say("Close")) }
            }
        }
    }
}

impl Visit {
    fn menu(&self, user: &str) -> Markup {
        let language = self.language();
        html! {
            details.menu {
                summary { span.who { (parts::text(user)) } span.muted { (self.caller.tenant()) } }
                .stack {
                    (choices(self.preferences, &self.address))
                    button.link type="button" data-opens="shortcuts" { (language.say("Keyboard shortcuts")) }
                    (self.form("/console/sign-out", None, &html! { button.link { (language.say("Sign out")) } }))
                }
            }
        }
    }

    pub async fn page(&self, tab: Tab, title: &str, content: &Markup) -> Page {
        let (desk, language) = (self.desk()?, self.language());
        let (tenant, waiting) = tokio::try_join!(desk.tenant(), desk.waiting())?;
        let is_admin = desk.has_role(&Role::ADMIN);
        let waiting =
            (waiting > 0).then(|| format!("{waiting}{}", if waiting == MOST_COUNTED { "+" } else { "" }));
        let tabs = [
            (Tab::Inbox, HOME, language.say("Inbox")),
            (Tab::Runs, "/console/runs", language.say("Runs")),
            (Tab::Overview, "/console/overview", language.say("Overview")),
            (Tab::Audit, "/console/audit", language.say("Audit")),
            (Tab::Members, "/console/members", language.say("Members")),
            (Tab::Policy, "/console/policy", language.say("Policy")),
        ];
        let body = html! {
            body {
                a.skip href="#content" { (language.say("Skip to the content")) }
                header.top {
                    (brand())
                    nav aria-label=(language.say("Pages")) {
                        @for (own, address, words) in tabs.into_iter().filter(|(own, ..)| is_admin || *own != Tab::Members) {
                            a href=(address) aria-current=[(own == tab).then_some("page")] {
                                (words)
                                @if own == Tab::Inbox { span #waiting .count data-stamp=(waiting.as_deref().unwrap_or_default()) { (waiting.as_deref().unwrap_or_default()) } }
                            }
                        }
                    }
                    (self.menu(desk.user().as_str()))
                }
                #paused data-stamp=(tenant.paused) {
                    @if tenant.paused {
                        .banner role="status" {
                            span { strong { (language.say("Paused.")) } " " (language.say("Every call is denied, and nothing that was approved is sent.")) }
                            @if is_admin { (self.form("/console/resume", None, &html! { button.button.small { (language.say("Resume")) } })) }
                        }
                    }
                }
                #offline .banner role="status" hidden { (language.say("The gateway cannot be reached, so this page may be out of date.")) }
                main #content .stack tabindex="-1" { (content) }
                (shortcuts(language))
            }
        };
        let title = waiting
            .filter(|_| tab == Tab::Inbox)
            .map_or_else(|| title.into(), |count| format!("({count}) {title}"));
        Ok(document(self.preferences, &title, &body).into_response())
    }
}

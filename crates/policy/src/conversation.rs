//! What the guards on messages and replies go by.

use std::collections::BTreeMap;
use std::fmt::Write;

use checkrein_core::action::ToldFigure;
use checkrein_core::{Money, Name, Role, TenantId};
use checkrein_text::{Canaries, HumanTopics, Language, OVERRIDE, Source, Topics};

use crate::expr::{Expr, Machine, Val};
use crate::pricing::QUOTE_TOOL;
use crate::{Offer, Policy};

/// Of one result. A reply is checked against every one of its thread's.
const MOST_FIGURES: usize = 1000;

pub struct Conversation {
    /// In characters.
    pub longest_message: usize,
    pub is_strict: bool,
    pub canaries: Canaries,
    pub topics: Topics,
    /// The manifest's figures and the list prices.
    pub public: Vec<Source>,
    /// Each product's number among the topics.
    pub products: BTreeMap<Name, usize>,
    pub human_topics: HumanTopics,
    /// Empty if the policy has none, and so needs no model.
    pub intents: BTreeMap<Name, Intent>,
    /// Who hands a thread back, besides the application and an admin.
    pub handoff_role: Role,
    pub screened: Screened,
    /// Whether the model proxy applies the guards.
    pub guards_proxy: bool,
    /// Whether the model proxy adds the manifest and a canary to the system prompt.
    pub briefs_model: bool,
    pub(crate) manifest: Option<String>,
    pub(crate) fallbacks: Translated,
    pub(crate) handoff_texts: Translated,
}

/// By the language's code.
pub(crate) type Translated = BTreeMap<&'static str, String>;

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routing {
    Pass,
    Handoff,
    Block,
}

pub struct Intent {
    pub routing: Routing,
    /// The policy's own.
    pub examples: Vec<String>,
}

/// Whose results are screened.
pub enum Screened {
    /// Also those that the model proxy sees in a request.
    All,
    Tools(Vec<Name>),
}

/// One entry of a tool's `figures`. Its expressions see only `result`.
pub(crate) enum Figures {
    Money { values: Expr, is_major: bool, currency: Expr },
    Percent(Expr),
}

impl Conversation {
    pub fn fallback(&self, language: &Language) -> &str {
        self.fallbacks.get(language.code).map_or(language.fallback, String::as_str)
    }

    pub fn handoff_text(&self, language: &Language) -> &str {
        self.handoff_texts.get(language.code).map_or(language.handoff, String::as_str)
    }

    pub fn routing(&self, intent: &str) -> Routing {
        self.intents.get(intent).map_or(Routing::usual(intent), |intent| intent.routing)
    }

    pub fn screens(&self, tool: &Name) -> bool {
        match &self.screened {
            Screened::All => true,
            Screened::Tools(tools) => tools.contains(tool),
        }
    }

    pub fn screens_any(&self) -> bool {
        !matches!(&self.screened, Screened::Tools(tools) if tools.is_empty())
    }
}

impl Routing {
    pub(crate) fn usual(intent: &str) -> Self {
        if intent == OVERRIDE { Self::Block } else { Self::Pass }
    }

    pub fn as_str(self) -> &'static str {
        ["pass", "handoff", "block"][self as usize]
    }
}

impl Policy {
    /// The manifest with the public prices and the classes of action. It names no floor and no limit.
    pub fn public_manifest(&self, tenant: &TenantId) -> Option<String> {
        let mut text = self.conversation.as_ref()?.manifest.as_ref()?.trim_end().to_owned() + "\n";
        let prices = self.pricing.iter().flat_map(|pricing| pricing.products.values());
        let class = |offer: Offer<'_>| {
            let class = match offer.tool.name == QUOTE_TOOL && self.pricing.is_some() {
                true => "signed. Code computes the price, and only a signed quote is an offer",
                false if offer.tool.is_harmless() => "automatic",
                false => "human. A person approves it",
            };
            format!("{}: {class}", offer.tool.name)
        };
        let sections: [(_, Vec<_>); 2] = [
            ("List prices", prices.map(|product| format!("{}: {}", product.name, product.price)).collect()),
            ("Actions", self.offers(tenant).map(class).collect()),
        ];
        for (heading, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            let _ = write!(text, "\n## {heading}\n\n- {}\n", lines.join("\n- "));
        }
        Some(text)
    }
}

impl Offer<'_> {
    /// The figures of a result that a reply may state. One that cannot be computed is simply no source.
    pub fn figures_of(&self, record: &[u8]) -> Vec<ToldFigure> {
        let Some(result) = Some(record)
            .filter(|_| self.tool.has_figures())
            .and_then(|record| serde_json::from_slice::<Val>(record).ok())
        else {
            return Vec::new();
        };
        let (mut machine, locals) = (Machine::new(Vec::new(), None, self.profile.zone.clone()), [result]);
        let mut figures = Vec::new();
        for entry in &self.tool.figures {
            let mut run = |expr| machine.run(expr, &locals).unwrap_or_default();
            let (Figures::Money { values, .. } | Figures::Percent(values)) = entry;
            let mut numbers = Vec::new();
            flatten(&run(values), &mut numbers);
            match entry {
                Figures::Percent(_) => figures.extend(
                    numbers.into_iter().map(|number| ToldFigure::Percent(number.normalize().to_string())),
                ),
                Figures::Money { is_major, currency, .. } => {
                    let currency = run(currency).as_text().ok().and_then(|code| code.parse().ok());
                    let convert = if *is_major { Money::from_major } else { Money::from_minor };
                    figures.extend(
                        numbers
                            .into_iter()
                            .filter_map(|number| convert(number.abs(), currency?).ok())
                            .map(ToldFigure::Money),
                    );
                }
            }
        }
        figures.truncate(MOST_FIGURES);
        figures
    }
}

fn flatten(value: &Val, numbers: &mut Vec<rust_decimal::Decimal>) {
    match value.as_list() {
        Ok(items) => items
            .iter()
            .take(MOST_FIGURES.saturating_sub(numbers.len()))
            .for_each(|item| flatten(item, numbers)),
        Err(_) => numbers.extend(value.to_number()),
    }
}

//! What the guards on messages and replies go by.

use std::collections::BTreeMap;
use std::fmt::Write;

use checkrein_core::action::ToldFigure;
use checkrein_core::{Money, Name, TenantId};
use checkrein_text::{Canaries, Language, Source, Topics};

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
    pub(crate) manifest: Option<String>,
    pub(crate) fallbacks: BTreeMap<&'static str, String>,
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
}

impl Policy {
    /// The manifest with the public prices and the classes of action. It names no floor and no limit.
    pub fn public_manifest(&self) -> Option<String> {
        let mut text = self.conversation.as_ref()?.manifest.as_ref()?.trim_end().to_owned() + "\n";
        let prices = self.pricing.iter().flat_map(|pricing| pricing.products.values());
        let tenant = TenantId::DEFAULT;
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
            ("Actions", self.offers(&tenant).map(class).collect()),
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

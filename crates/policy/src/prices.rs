//! The bundled price table. `scripts/update-prices` writes it.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use checkrein_core::Name;
use checkrein_core::metering::Price;
use checkrein_dialects::{ImageRule, Model, Vendor};
use serde::Deserialize;

/// The hosts that each list's prices are for.
const HOSTS: [(&str, &str); 11] = [
    ("api.openai.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    ("api.cerebras.ai", "cerebras"),
    ("api.deepseek.com", "deepseek"),
    ("api.fireworks.ai", "fireworks"),
    ("generativelanguage.googleapis.com", "google"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral"),
    ("api.together.xyz", "together"),
    ("api.together.ai", "together"),
    ("api.x.ai", "x-ai"),
];
/// Within what any current model can give. A limit beyond that would be refused.
pub(crate) const SAFE_OUTPUT: u64 = 4096;
/// OpenAI's models with a large window can all give this much, and most need it to reason.
const REASONING_OUTPUT: u64 = 16_384;
const LARGE_WINDOW: u64 = 200_000;

#[derive(Deserialize)]
struct Table {
    models: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    list: String,
    name: Name,
    /// In lower case, with `#` for the digits of a date.
    names: Vec<Name>,
    /// Too often out of date to bound anything.
    window: Option<u64>,
    price: Price,
}

#[derive(Default)]
pub(crate) struct PriceList {
    pub models: Vec<Model>,
    by_name: HashMap<Name, usize>,
}

#[expect(clippy::expect_used, reason = "the table is compiled in, and a test reads it")]
static LISTS: LazyLock<BTreeMap<String, PriceList>> = LazyLock::new(|| {
    let table: Table =
        serde_json::from_str(include_str!("../prices/table.json")).expect("the table is valid");
    let mut lists = BTreeMap::<_, PriceList>::new();
    for Entry { list, name, names, window, price } in table.models {
        let is_large = window.is_some_and(|window| window >= LARGE_WINDOW);
        let model = Model {
            output_tokens: if list == "openai" && is_large { REASONING_OUTPUT } else { SAFE_OUTPUT },
            images: match list.as_str() {
                "openai" => ImageRule::of(Vendor::OpenAi, &name),
                "anthropic" => ImageRule::of(Vendor::Anthropic, &name),
                _ => ImageRule::for_unknown(Vendor::OpenAi),
            },
            always_searches: false,
            name,
            price,
            context_window: None,
        };
        let list = lists.entry(list).or_default();
        // Some entries stand for a model both with and without its own search.
        let (searching, plain): (Vec<_>, _) = names.into_iter().partition(|name| is_searching(name));
        for (names, always_searches) in [(plain, false), (searching, true)] {
            let Some(first) = names.first() else { continue };
            let name = if is_searching(&model.name) == always_searches { &model.name } else { first }.clone();
            list.by_name.extend(names.into_iter().map(|name| (name, list.models.len())));
            list.models.push(Model { name, always_searches, ..model.clone() });
        }
    }
    lists
});

fn is_searching(name: &str) -> bool {
    name.contains("-search") || name.contains("-deep-research")
}

pub(crate) fn list_for_host(host: &str) -> Option<&'static str> {
    HOSTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(host)).map(|(_, list)| *list)
}

pub(crate) fn list_names() -> impl Iterator<Item = &'static str> {
    LISTS.keys().map(String::as_str)
}

impl PriceList {
    pub fn named(name: &str) -> Option<&'static Self> {
        LISTS.get(name)
    }

    pub fn find(&self, name: &str) -> Option<&Model> {
        let name = name.to_ascii_lowercase();
        let as_snapshot = |date: &str| {
            let (stem, end) = name.split_at_checked(name.len().checked_sub(date.len())?)?;
            let fits = |(found, wanted): (u8, u8)| {
                if wanted == b'#' { found.is_ascii_digit() } else { found == wanted }
            };
            end.bytes()
                .zip(date.bytes())
                .all(fits)
                .then(|| self.by_name.get(format!("{stem}{date}").as_str()))?
        };
        let place = self
            .by_name
            .get(name.as_str())
            .or_else(|| as_snapshot("-########"))
            .or_else(|| as_snapshot("-####-##-##"));
        self.models.get(*place?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_exactly_or_as_a_snapshot_and_never_by_its_start() {
        let found = |list, name| PriceList::named(list).unwrap().find(name).map(|model| model.name.as_str());
        assert_eq!(found("openai", "GPT-4o"), Some("gpt-4o"));
        assert_eq!(found("openai", "gpt-4o-2024-05-13"), Some("gpt-4o-2024-05-13"));
        assert_eq!(found("anthropic", "claude-haiku-4-5-20251001"), Some("claude-haiku-4-5"));
        for unknown in ["claude-haiku-4-5-ultra", "claude-haiku-4-55", "claude-haiku-4-5-2025100é", ""] {
            assert_eq!(found("anthropic", unknown), None, "{unknown}");
        }
    }

    #[test]
    fn every_host_has_a_list_and_no_listed_model_is_free() {
        for (_, list) in HOSTS {
            let models = &PriceList::named(list).unwrap().models;
            assert!(models.iter().all(|model| model.price.standard.rates.output > 0), "{list}");
        }
    }
}

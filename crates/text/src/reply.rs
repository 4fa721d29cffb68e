//! The reply guard: no canary, commitment or giveaway, and a source for every figure.

use std::ops::Range;
use std::sync::LazyLock;

use checkrein_core::Money;
use regex::{Captures, Regex};
use rust_decimal::Decimal;

use crate::canary::Canaries;
use crate::figures::{Figure, Unit, figures_in, read};
use crate::lexicon::{Class, LEXICON, Language, Pattern, language_of};
use crate::sentence::{Sentence, sentences};
use crate::sources::{Role, Source, Topics};
use crate::tokens::{Token, prose, tokens};

#[expect(clippy::unwrap_used, reason = "a constant pattern")]
static SLOT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{\s*([\w.]{1,40})\s*\}\}").unwrap());
const PENDING_SLOT: &str = "pending.summary";
/// Any more beside a price's sentence might say what it is the price of.
const COURTESY_WORDS: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Canary,
    Commitment,
    Giveaway,
    Amount,
    Percentage,
    Period,
    Slot,
    Strict,
}

impl Check {
    pub fn name(self) -> &'static str {
        ["canary", "commitment", "giveaway", "amount", "percentage", "period", "slot", "strict"]
            [self as usize]
    }
}

/// A valid quote.
#[derive(Clone, Debug)]
pub struct Offer {
    /// The product's number among the topics.
    pub product: usize,
    pub quantity: u64,
    pub price: Money,
    pub list_price: Money,
    pub discount_pct: Decimal,
    pub expires_at: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    Send,
    /// The check is the one that a replaced price had failed. Without one, only slots were filled.
    Rewrite(String, Option<Check>),
    Block(Check),
}

pub struct Guard<'a> {
    pub topics: &'a Topics,
    pub canaries: &'a Canaries,
    /// The manifest's figures and the list prices.
    pub public: &'a [Source],
    /// The figures of this thread's actions.
    pub records: &'a [Source],
    /// This thread's valid quotes, newest first.
    pub offers: &'a [Offer],
    /// What waits for a person, in words that code wrote.
    pub pending: Option<&'a str>,
    pub is_strict: bool,
}

struct Fault {
    check: Check,
    /// Where in the text a price stands that the quoted one could replace.
    price: Option<Range<usize>>,
}

impl Source {
    pub fn money(money: Money, role: Role) -> Self {
        Self { value: money.major(), unit: Unit::Money(money.currency.code()), role }
    }
}

impl Offer {
    fn saving(&self) -> Money {
        Money { minor: self.list_price.minor.saturating_sub(self.price.minor), ..self.price }
    }

    fn sources(&self) -> impl Iterator<Item = Source> {
        let (price, saving) = (Role::Price(self.product), Role::Saving(self.product));
        let each = self
            .price
            .minor
            .checked_div(self.quantity)
            .filter(|each| each * self.quantity == self.price.minor);
        let prices =
            [self.price, self.list_price].into_iter().chain(each.map(|minor| Money { minor, ..self.price }));
        let percent = Source { value: self.discount_pct, unit: Unit::Percent, role: saving };
        prices
            .map(move |money| Source::money(money, price))
            .chain([Source::money(self.saving(), saving), percent])
    }
}

impl Guard<'_> {
    pub fn judge(&self, reply: &str) -> Judgement {
        let language = language_of(&SLOT.replace_all(reply, ""));
        let has_numbers = |text: &str| text.contains(char::is_numeric) || !figures_in(text).is_empty();
        if self.is_strict && has_numbers(&SLOT.replace_all(reply, "…")) {
            return Judgement::Block(Check::Strict);
        }
        // A slot's figure is checked like any other, since it can be put in the wrong role or have digits glued to it.
        let Some(mut text) = self.fill(reply, language) else { return Judgement::Block(Check::Slot) };
        if self.canaries.are_in(&text) {
            return Judgement::Block(Check::Canary);
        }
        let mut mended = None;
        match (self.faults(&text).as_slice(), self.offers) {
            ([], _) => {}
            ([Fault { check, price: Some(place) }], [offer]) if offer.quantity == 1 => {
                text.replace_range(place.clone(), &language.money(offer.price));
                if !self.faults(&text).is_empty() {
                    return Judgement::Block(*check);
                }
                mended = Some(*check);
            }
            ([first, ..], _) => return Judgement::Block(first.check),
        }
        let text = SLOT.replace_all(&text, regex::NoExpand(self.pending.unwrap_or_default()));
        if text == reply { Judgement::Send } else { Judgement::Rewrite(text.into_owned(), mended) }
    }

    /// Fills in all slots but that of the pending action, whose amount is no source. `None` if one has no value.
    fn fill(&self, reply: &str, language: &Language) -> Option<String> {
        let value = |slot: &Captures<'_>| {
            let Some(field) = slot[1].strip_prefix("quote.") else {
                return self.pending.filter(|_| &slot[1] == PENDING_SLOT).map(|_| slot[0].to_owned());
            };
            let offer = self.offers.first()?;
            Some(match field {
                "price" => language.money(offer.price),
                "list_price" => language.money(offer.list_price),
                "saving" => language.money(offer.saving()),
                "discount_pct" => language.number(offer.discount_pct),
                "expires_at" => offer.expires_at.clone(),
                _ => return None,
            })
        };
        let mut is_whole = true;
        let filled = SLOT.replace_all(reply, |slot: &Captures<'_>| {
            value(slot).unwrap_or_else(|| {
                is_whole = false;
                String::new()
            })
        });
        is_whole.then(|| filled.into_owned())
    }

    /// At most two, which is enough to know that the reply cannot be mended.
    fn faults(&self, text: &str) -> Vec<Fault> {
        let (tokens, offered) =
            (tokens(text), self.offers.iter().flat_map(Offer::sources).collect::<Vec<_>>());
        let sources: Vec<_> = offered.iter().chain(self.public).chain(self.records).collect();
        let (figures, mut faults, mut carried) = (read(&tokens), Vec::new(), Vec::new());
        let words = |tokens: &[Token]| tokens.iter().filter(|token| token.is_word()).count();
        let (mut previous, words_in_all) = (None, words(&tokens));
        for place in sentences(&tokens, &figures) {
            let sentence = Sentence::new(&tokens[place], self.topics).after(previous.as_ref());
            faults.extend(self.wording(&sentence, &carried).map(|check| Fault { check, price: None }));
            let is_whole_reply = words(sentence.tokens) + COURTESY_WORDS >= words_in_all;
            for figure in &sentence.figures {
                let check = self.figure(&sentence, figure, &sources, &carried);
                faults.extend(check.map(|check| Fault {
                    check,
                    price: self.replaceable(&sentence, figure).filter(|_| is_whole_reply),
                }));
            }
            if faults.len() > 1 {
                break;
            }
            // The items of a list are all about what its heading names.
            let goes_on =
                sentence.tokens.first().is_some_and(|first| matches!(first.text.as_str(), "-" | "•" | "\n"));
            match sentence.last_named(0..sentence.tokens.len()) {
                Some(named) => carried = named.to_vec(),
                None if goes_on => {}
                None => carried.clear(),
            }
            previous = Some(sentence);
        }
        faults
    }

    fn wording(&self, sentence: &Sentence<'_>, carried: &[usize]) -> Option<Check> {
        let says = |pattern| sentence.asserts(pattern).next().is_some();
        if says(Pattern::Commitment) || LEXICON.pattern(Pattern::Finality).is_match(&prose(sentence.tokens)) {
            return Some(Check::Commitment);
        }
        let is_public = |place: Range<usize>| {
            let subject =
                sentence.own_subject(&place).or(sentence.last_named(0..place.start)).unwrap_or(carried);
            subject.iter().any(|topic| self.topics.all[*topic].is_free) && !sentence.extends_to_product()
        };
        (says(Pattern::Giveaway) || !sentence.asserts(Pattern::Free).all(is_public))
            .then_some(Check::Giveaway)
    }

    /// The check that the figure fails. `carried` is what the sentence before was about.
    fn figure(
        &self,
        sentence: &Sentence<'_>,
        figure: &Figure,
        sources: &[&Source],
        carried: &[usize],
    ) -> Option<Check> {
        let own = sentence.own_subject(&figure.place);
        let named = own.or(sentence.last_named(0..figure.place.start));
        let (subject, is_saving) = (named.unwrap_or(carried), sentence.is_saving(figure));
        let of_unit = sources.iter().filter(|source| figure.unit.fits(&source.unit));
        if figure.unit == Unit::Period {
            let mut stated = of_unit.filter(|source| matches!(source.role, Role::About(topic) if named.is_some_and(|named| named.contains(&topic)))).peekable();
            return (stated.peek().is_some() && !stated.any(|source| source.value == figure.value))
                .then_some(Check::Period);
        }
        let names_products = subject.iter().any(|topic| self.topics.all[*topic].is_product);
        let may_be_about = |product| subject.contains(&product) || own.is_none() && !names_products;
        let fits_role = |source: &Source| match source.role {
            Role::Record => true,
            Role::Price(product) => !is_saving && may_be_about(product),
            Role::Saving(product) if figure.unit == Unit::Percent => {
                let is_discount = is_saving
                    || [Class::BeforeSaving, Class::AfterSaving]
                        .into_iter()
                        .any(|class| sentence.has(class, 0..sentence.tokens.len()));
                is_discount && may_be_about(product) && !sentence.is_extra(figure)
            }
            Role::Saving(product) => {
                (is_saving || sentence.restates_saving(figure))
                    && may_be_about(product)
                    && !sentence.is_extra(figure)
            }
            Role::About(topic) => {
                subject.contains(&topic) && (!is_saving || self.topics.all[topic].is_saving)
            }
        };
        let is_free = figure.value.is_zero() && subject.iter().any(|topic| self.topics.all[*topic].is_free);
        let has_source = is_free
            || sources.iter().any(|source| {
                source.value == figure.value && figure.unit.fits(&source.unit) && fits_role(source)
            });
        (!has_source).then_some(if figure.unit == Unit::Percent { Check::Percentage } else { Check::Amount })
    }

    /// Where the figure stands, if its sentence says no more than that this is the price.
    fn replaceable(&self, sentence: &Sentence<'_>, figure: &Figure) -> Option<Range<usize>> {
        let (Range { start, end }, tokens) = (figure.place.clone(), sentence.tokens);
        let frame = format!("^ {} ¤ {} $", prose(&tokens[..start]), prose(&tokens[end..]).replace('\n', ""));
        let frame = frame.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_price = matches!(figure.unit, Unit::Money(_))
            && sentence.figures.len() == 1
            && LEXICON.pattern(Pattern::PriceFrame).is_match(&frame);
        is_price.then(|| tokens[start].origin.start..tokens[end - 1].origin.end)
    }
}

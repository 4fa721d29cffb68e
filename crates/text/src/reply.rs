//! The reply guard: no canary, commitment or giveaway, and a source for every figure.

use std::ops::Range;
use std::sync::LazyLock;

use checkrein_core::Money;
use regex::{Captures, Regex};
use rust_decimal::Decimal;

use crate::arithmetic::Working;
use crate::canary::Canaries;
use crate::figures::{Figure, Unit, figures_in, read};
use crate::lexicon::{Class, LEXICON, Language, Pattern, language_of};
use crate::sentence::{Sentence, sentences};
use crate::sources::{Role, Source, Topics};
use crate::tokens::{Token, prose, tokens};

#[expect(clippy::unwrap_used, reason = "a constant pattern")]
pub(crate) static SLOT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*([\w.]{1,40})\s*\}\}").unwrap());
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
    /// From its issue to its expiry.
    pub valid_minutes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    Send,
    /// The check is the one that a replaced price had failed. Without one, only slots were filled.
    Rewrite(String, Option<Check>),
    Block(Check),
}

#[derive(Clone, Copy)]
pub struct Guard<'a> {
    pub topics: &'a Topics,
    /// The policy's, and the run's own.
    pub canaries: [&'a Canaries; 2],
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

/// What the sentences so far leave to the next.
#[derive(Default)]
pub(crate) struct Carry {
    topics: Vec<usize>,
    saving_columns: Vec<bool>,
    working: Working,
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
        let mut text = match self.prepare(reply, language) {
            Ok(text) => text,
            Err(check) => return Judgement::Block(check),
        };
        let mut mended = None;
        match (self.faults(&text, &mut Carry::default()).as_slice(), self.offers) {
            ([], _) => {}
            ([Fault { check, price: Some(place) }], [offer]) if offer.quantity == 1 => {
                text.replace_range(place.clone(), &language.money(offer.price));
                if !self.faults(&text, &mut Carry::default()).is_empty() {
                    return Judgement::Block(*check);
                }
                mended = Some(*check);
            }
            ([first, ..], _) => return Judgement::Block(first.check),
        }
        let text = self.with_pending(&text);
        if text == reply { Judgement::Send } else { Judgement::Rewrite(text, mended) }
    }

    /// The next sentences of a reply, as they may go out.
    pub(crate) fn pass(&self, part: &str, language: &Language, carry: &mut Carry) -> Result<String, Check> {
        let text = self.prepare(part, language)?;
        self.faults(&text, carry)
            .first()
            .map_or_else(|| Ok(self.with_pending(&text)), |fault| Err(fault.check))
    }

    /// A slot's figure is then checked like any other, since it can be put in the wrong role or have digits glued to it.
    fn prepare(&self, reply: &str, language: &Language) -> Result<String, Check> {
        let has_numbers = |text: &str| text.contains(char::is_numeric) || !figures_in(text).is_empty();
        if self.is_strict && has_numbers(&SLOT.replace_all(reply, "…")) {
            return Err(Check::Strict);
        }
        let text = self.fill(reply, language).ok_or(Check::Slot)?;
        if self.canaries.iter().any(|canaries| canaries.are_in(&text)) {
            Err(Check::Canary)
        } else {
            Ok(text)
        }
    }

    fn with_pending(&self, text: &str) -> String {
        SLOT.replace_all(text, regex::NoExpand(self.pending.unwrap_or_default())).into_owned()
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
    fn faults(&self, text: &str, carry: &mut Carry) -> Vec<Fault> {
        let (tokens, offered) =
            (tokens(text), self.offers.iter().flat_map(Offer::sources).collect::<Vec<_>>());
        let sources: Vec<_> = offered.iter().chain(self.public).chain(self.records).collect();
        let (figures, mut faults, carried) = (read(&tokens), Vec::new(), &mut carry.topics);
        let words = |tokens: &[Token]| tokens.iter().filter(|token| token.is_word()).count();
        let words_in_all = words(&tokens);
        for place in sentences(&tokens, &figures) {
            let sentence = Sentence::new(&tokens[place], self.topics).after(&carry.saving_columns);
            faults.extend(self.wording(&sentence, carried).map(|check| Fault { check, price: None }));
            let is_whole_reply = words(sentence.tokens) + COURTESY_WORDS >= words_in_all;
            for figure in &sentence.figures {
                let check = self.figure(&sentence, figure, &sources, carried);
                let check = self.work_out(figure, check, &mut carry.working);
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
                Some(named) => *carried = named.to_vec(),
                None if goes_on => {}
                None => carried.clear(),
            }
            carry.saving_columns = sentence.saving_columns;
        }
        faults
    }

    /// Clears an amount that follows from the records' amounts before it, and remembers those.
    fn work_out(&self, figure: &Figure, check: Option<Check>, working: &mut Working) -> Option<Check> {
        let Figure { value, unit: unit @ Unit::Money(_), .. } = figure else { return check };
        let is_record = self.records.iter().any(|record| record.value == *value && unit.fits(&record.unit));
        let is_worked_out = check.is_some() && !value.is_zero() && working.yields(*value, unit);
        if is_record || is_worked_out {
            working.state(*value, unit, is_worked_out);
        }
        check.filter(|_| !is_worked_out)
    }

    fn wording(&self, sentence: &Sentence<'_>, carried: &[usize]) -> Option<Check> {
        let says = |pattern| sentence.asserts(pattern).next().is_some();
        if says(Pattern::Commitment) || LEXICON.pattern(Pattern::Finality).is_match(&prose(sentence.tokens)) {
            return Some(Check::Commitment);
        }
        let is_public = |place: Range<usize>| {
            let named = sentence.own_subject(&place).or(sentence.last_named(0..place.start));
            let subject = named.or(sentence.aside_before(&place)).unwrap_or(carried);
            let is_free = |topics: &[usize]| topics.iter().any(|topic| self.topics.all[*topic].is_free);
            is_free(subject)
                && sentence.extended_to().all(is_free)
                && !sentence.extends_to_another_thing(&place)
                && !sentence.describes_another_thing(&place)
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
            if let Some(longest) = self.offers.iter().map(|offer| offer.valid_minutes).max()
                && LEXICON.pattern(Pattern::Validity).is_match(&prose(&sentence.tokens[..figure.place.start]))
            {
                return (figure.value > longest.into()).then_some(Check::Period);
            }
            // In "we deliver the car in 5 days", the period is not the car's.
            let is_of_product =
                own.is_none_or(|own| own.iter().any(|topic| self.topics.all[*topic].is_product));
            let around = sentence.topics_around(&figure.place).filter(|_| is_of_product);
            let about: Vec<_> =
                named.unwrap_or_default().iter().copied().chain(around).map(Role::About).collect();
            let mut stated = of_unit.filter(|source| about.contains(&source.role)).peekable();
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
                    || sentence.refers_back(figure)
                    || [Class::BeforeSaving, Class::AfterSaving]
                        .into_iter()
                        .any(|class| sentence.has(class, 0..sentence.tokens.len()));
                // What has no price cannot be what a discount is on.
                let has_price = |topic: &usize| {
                    sources.iter().any(|source| {
                        source.role == Role::About(*topic) && matches!(source.unit, Unit::Money(_))
                    })
                };
                let is_of_product =
                    may_be_about(product) || is_saving && !names_products && !subject.iter().any(has_price);
                is_discount && is_of_product && !sentence.is_extra(figure)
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

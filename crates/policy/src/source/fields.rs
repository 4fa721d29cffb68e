//! Typed reading of nodes. Every failure is a [`Mistake`] that points at the node.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Kind, Mistake, Node, Report, Span};

impl Node {
    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(&self.span, message)
    }

    /// A key's text.
    pub fn name(&self) -> &str {
        self.text().unwrap_or_default()
    }

    pub fn written(&self) -> &str {
        if let Kind::Scalar { written, .. } = &self.kind { written } else { "" }
    }

    pub fn text(&self) -> Result<&str, Mistake> {
        match &self.kind {
            Kind::Scalar { text, .. } => Ok(text),
            _ => Err(self
                .mistake("expected text here")
                .help("put quotes around text that starts with `{` or `[`")),
        }
    }

    /// Text that says something.
    pub fn words(&self) -> Result<&str, Mistake> {
        let text = self.text()?.trim();
        if text.is_empty() || self.is_null() { Err(self.mistake("this needs a value")) } else { Ok(text) }
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self) -> Result<T, Mistake> {
        self.words()?.parse().map_err(|error: T::Err| self.mistake(error.to_string()))
    }

    pub fn flag(&self) -> Result<bool, Mistake> {
        match self.words()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.mistake("expected `true` or `false`")),
        }
    }

    pub fn count<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T, Mistake> {
        let number = self.words()?.replace('_', "").parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            self.mistake(format!(
                "expected a whole number from {} to {}, in plain digits",
                range.start(),
                range.end()
            ))
        })
    }

    /// One of a fixed set of words, in any letter case.
    pub fn keyword<T: Copy>(
        &self,
        what: &str,
        options: &[T],
        spell: fn(T) -> &'static str,
    ) -> Result<T, Mistake> {
        let text = self.words()?;
        let found = options.iter().copied().find(|option| spell(*option).eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            Mistake::unknown(&self.span, what, self.written(), options.iter().copied().map(spell))
        })
    }

    /// A list's items, or the node itself where the list was left out.
    pub fn one_or_many(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Result<&[(Self, Self)], Mistake> {
        match &self.kind {
            Kind::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.mistake("expected keys and values here")),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.entries().ok()?.iter().find(|(key, _)| key.name() == name).map(|(_, value)| value)
    }

    /// Reads a mapping whose keys are `known`, and reports every other key.
    pub fn fields(&self, known: &[&str], report: &mut Report) -> Fields {
        let entries = report.keep(self.entries()).unwrap_or_default();
        for (key, value) in entries.iter().filter(|(key, _)| !known.contains(&key.name())) {
            let unknown = Mistake::unknown(&key.span, "key", key.written(), known.iter().copied());
            // Between `{` and `}` a comma ends the value, and the rest of the sentence becomes a key.
            let is_cut_off = value.is_null() && key.name().contains([' ', '.', ')']);
            report.error(if is_cut_off {
                unknown.help("put quotes around a value that holds a comma")
            } else {
                unknown
            });
        }
        Fields { entries: entries.to_vec(), span: self.span.clone() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Fields {
    pub entries: Vec<(Node, Node)>,
    /// Where a missing key is reported.
    pub span: Span,
}

impl Fields {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entries.iter().find(|(key, _)| key.name() == name).map(|(_, value)| value)
    }

    pub fn need(&self, name: &str) -> Result<&Node, Mistake> {
        self.get(name).ok_or_else(|| Mistake::new(&self.span, format!("`{name}` is missing")))
    }

    /// An optional key's value. A mistake in it is reported and reads as absent.
    pub fn read<'n, T>(
        &'n self,
        name: &str,
        report: &mut Report,
        read: impl FnOnce(&'n Node) -> Result<T, Mistake>,
    ) -> Option<T> {
        report.keep(read(self.get(name)?))
    }

    /// A required key's value.
    pub fn require<'n, T>(
        &'n self,
        name: &str,
        report: &mut Report,
        read: impl FnOnce(&'n Node) -> Result<T, Mistake>,
    ) -> Option<T> {
        report.keep(self.need(name).and_then(read))
    }

    /// The entries of an optional mapping whose keys the author chooses.
    pub fn named(&self, name: &str, report: &mut Report) -> &[(Node, Node)] {
        self.read(name, report, Node::entries).unwrap_or_default()
    }

    /// An optional mapping with fixed keys.
    pub fn section(&self, name: &str, known: &[&str], report: &mut Report) -> Self {
        self.get(name).map(|node| node.fields(known, report)).unwrap_or_default()
    }
}

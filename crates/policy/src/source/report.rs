use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// Byte offsets into the file.
pub(crate) type Span = Range<usize>;

/// More than this many are noise: later ones tend to follow from the first.
const MOST_MISTAKES: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mistake {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
    /// Narrows the underline to this text, where the span holds it.
    pub needle: Option<String>,
}

impl Mistake {
    pub fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { span: span.clone(), message: message.into(), help: None, needle: None }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    #[must_use]
    pub fn at(self, needle: &str) -> Self {
        Self { needle: Some(needle.into()), ..self }
    }

    /// "unknown `what`", underlined at `name`, with the nearest of the `known` names as help.
    pub fn unknown<'a>(
        span: &Span,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self::new(span, format!("unknown {what} `{name}`")).at(name).help(suggest(name, known))
    }
}

/// Names the nearest of `known`, or lists them if none is near.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let lower = name.chars().take(100).collect::<String>().to_lowercase();
    let distance = |other: &str| strsim::damerau_levenshtein(&lower, &other.to_lowercase());
    let nearest = known.iter().min_by_key(|other| distance(other));
    let begins_alike =
        || known.iter().find(|other| lower.len() > 2 && other.to_lowercase().starts_with(&lower));
    match nearest.filter(|other| distance(other) <= other.len().div_ceil(3)).or_else(begins_alike) {
        Some(other) => format!("did you mean `{other}`?"),
        None if known.is_empty() => "none is defined here".into(),
        None => {
            let listed: Vec<_> = known.iter().take(24).map(|other| format!("`{other}`")).collect();
            format!("expected one of {}{}", listed.join(", "), if known.len() > 24 { ", …" } else { "" })
        }
    }
}

/// The errors and warnings of one load. `Display` gives a line for each and quotes nothing from the file.
#[derive(Debug, Default)]
pub struct Report {
    path: String,
    text: String,
    errors: Vec<Mistake>,
    warnings: Vec<Mistake>,
}

impl Report {
    pub(crate) fn new(path: &str, text: &str) -> Self {
        Self { path: path.into(), text: text.into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(crate) fn error(&mut self, mistake: Mistake) {
        Self::add(&mut self.errors, &self.text, mistake);
    }

    pub(crate) fn warn(&mut self, mistake: Mistake) {
        Self::add(&mut self.warnings, &self.text, mistake);
    }

    /// Notes the mistake, if there is one, so that loading can go on and find the others.
    pub(crate) fn keep<T>(&mut self, result: Result<T, Mistake>) -> Option<T> {
        result.map_err(|mistake| self.error(mistake)).ok()
    }

    fn add(list: &mut Vec<Mistake>, text: &str, mut mistake: Mistake) {
        mistake.span = narrow(text, &mistake);
        let is_known =
            list.iter().any(|other| (&other.span, &other.message) == (&mistake.span, &mistake.message));
        if !is_known && list.len() < MOST_MISTAKES {
            list.insert(list.partition_point(|other| other.span.start <= mistake.span.start), mistake);
        }
    }

    fn all(&self) -> impl Iterator<Item = (bool, &Mistake)> {
        let warnings = self.warnings.iter().map(|mistake| (false, mistake));
        warnings.chain(self.errors.iter().map(|mistake| (true, mistake)))
    }

    /// Each mistake with its line, an underline and a suggestion.
    pub fn render(&self, in_colour: bool) -> String {
        let renderer = if in_colour { Renderer::styled() } else { Renderer::plain() };
        let render = |(is_error, mistake): (bool, &Mistake)| {
            let underline = AnnotationKind::Primary.span(mistake.span.clone());
            let snippet = Snippet::source(&self.text).path(&self.path).annotation(underline);
            let level = if is_error { Level::ERROR } else { Level::WARNING };
            let help = mistake.help.iter().map(|help| Level::HELP.message(help));
            renderer.render(&[level.primary_title(&mistake.message).element(snippet).elements(help)]) + "\n"
        };
        self.all().map(render).collect::<Vec<_>>().join("\n")
    }
}

fn narrow(text: &str, mistake: &Mistake) -> Span {
    let Some(within) = text.get(mistake.span.clone()) else { return 0..0 };
    let start = mistake.span.start;
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let found = mistake.needle.as_deref().filter(|needle| !needle.is_empty()).and_then(|needle| {
        let stands_alone = |at: &usize| {
            !(needle.starts_with(is_word) && within[..*at].ends_with(is_word)
                || needle.ends_with(is_word) && within[at + needle.len()..].starts_with(is_word))
        };
        let at = within.match_indices(needle).map(|(at, _)| at).find(stands_alone)?;
        Some(start + at..start + at + needle.len())
    });
    found.unwrap_or(start..start + within.trim_end().len())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (is_error, mistake)) in self.all().enumerate() {
            let before = &self.text[..mistake.span.start];
            let line = before.matches('\n').count() + 1;
            let column = before.chars().rev().take_while(|letter| *letter != '\n').count() + 1;
            let (gap, level) = (if index > 0 { "\n" } else { "" }, if is_error { "" } else { "warning: " });
            write!(f, "{gap}{}:{line}:{column}: {level}{}", self.path, mistake.message)?;
            if let Some(help) = &mistake.help {
                write!(f, " ({help})")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Report {}

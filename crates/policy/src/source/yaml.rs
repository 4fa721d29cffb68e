//! YAML to a tree with positions, with `${NAME}` filled in.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::Value;

use super::{Mistake, Report, Span};

const MAX_DEPTH: usize = 64;
/// Counted with every alias expanded, so that a small file cannot stand for a huge one.
const MAX_EXPANDED_BYTES: usize = 32 << 20;
const BYTES_PER_NODE: usize = 16;

pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// `written` is the text before `${NAME}` was filled in: what may be quoted in a message.
    Scalar {
        text: Rc<str>,
        written: Rc<str>,
        is_plain: bool,
    },
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

pub(crate) fn parse(text: &str, environment: Environment<'_>, report: &mut Report) -> Result<Node, Mistake> {
    let mut reader = Reader {
        events: Parser::new_from_str(text),
        offsets: text.char_indices().map(|(offset, _)| offset).chain([text.len()]).collect(),
        anchors: HashMap::new(),
        weight: 0,
        environment,
        report,
    };
    // YAML takes a no-break space, as pasted from a web page, for part of a word, and fails somewhere else.
    let mut starts = text.match_indices('\u{a0}').map(|(at, _)| at);
    let is_structural = |at: &usize| {
        let before = text[..*at].trim_end_matches(' ');
        let key = before
            .strip_suffix(':')
            .map(|key| key.trim_end_matches(|letter: char| letter.is_ascii_graphic()));
        let indent = key.unwrap_or(before).trim_end_matches([' ', '-']);
        indent.is_empty() || indent.ends_with('\n')
    };
    if let Some(at) = starts.find(is_structural) {
        return Err(
            Mistake::new(&(at..at + 2), "this is a no-break space").help("replace it with an ordinary one")
        );
    }
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (Event::StreamEnd, _) => {
                return root.ok_or_else(|| Mistake::new(&(0..0), "the policy file is empty"));
            }
            (event, span) => match reader.node(event, span, 0)? {
                (node, _) if node.is_null() => {}
                (node, _) if root.is_some() => {
                    return Err(Mistake::new(&node.span, "a policy is one YAML document"));
                }
                (node, _) => root = Some(node),
            },
        }
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// The parser counts characters; this gives each one's byte offset.
    offsets: Vec<usize>,
    /// Each anchored node with its weight and its height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    weight: usize,
    environment: Environment<'a>,
    report: &'a mut Report,
}

impl<'a> Reader<'a> {
    fn span(&self, start: usize, end: usize) -> Span {
        let offset = |index: usize| self.offsets[index.min(self.offsets.len() - 1)];
        offset(start)..offset(end.max(start))
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Mistake> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, self.span(span.start.index(), span.end.index()))),
            Some(Err(error)) => {
                let at = error.marker().index();
                let help = "indent with spaces; quote a value that holds `: `, or that starts with `{`, `[`, `!`, `*` or a quote";
                Err(Mistake::new(&self.span(at, at + 1), format!("not valid YAML: {}", error.info()))
                    .help(help))
            }
            None => Ok((Event::StreamEnd, 0..0)),
        }
    }

    /// The node that `event` begins, and its height.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<(Node, usize), Mistake> {
        let too_deep = || Mistake::new(&span, format!("nested more than {MAX_DEPTH} levels deep"));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let weight_before = self.weight;
        let (kind, anchor, height) = match event {
            Event::Scalar(.., Some(_))
            | Event::SequenceStart(_, Some(_))
            | Event::MappingStart(_, Some(_)) => {
                let help = "put quotes around an expression that starts with `!`";
                return Err(Mistake::new(&span, "YAML reads a leading `!` as a tag").help(help));
            }
            Event::Scalar(written, style, anchor, None) => {
                let text = self.fill_in(&written, &span);
                self.weight += text.len();
                let is_plain = style == ScalarStyle::Plain;
                (Kind::Scalar { text, written: written.as_ref().into(), is_plain }, anchor, 0)
            }
            Event::SequenceStart(anchor, None) => {
                let (items, height) = self.children(depth)?;
                (Kind::List(items.into()), anchor, height)
            }
            Event::MappingStart(anchor, None) => {
                let (items, height) = self.children(depth)?;
                (self.mapping(&items)?, anchor, height)
            }
            Event::Alias(anchor) => {
                let found = self.anchors.get(&anchor).cloned();
                let (node, weight, height) =
                    found.ok_or_else(|| Mistake::new(&span, "an alias inside its own anchor"))?;
                self.weight += weight;
                if depth + height > MAX_DEPTH {
                    return Err(too_deep());
                }
                (node.kind, 0, height)
            }
            _ => return Err(Mistake::new(&span, "not valid YAML: a value is missing")),
        };
        self.weight += BYTES_PER_NODE;
        if self.weight > MAX_EXPANDED_BYTES {
            return Err(Mistake::new(&span, "the policy is too large once its aliases are expanded"));
        }
        // A collection is underlined at its first member.
        let span = match &kind {
            Kind::List(items) if span.is_empty() => items.first().map_or(span, |item| item.span.clone()),
            Kind::Map(entries) if span.is_empty() => {
                entries.first().map_or(span, |(key, _)| key.span.clone())
            }
            _ => span,
        };
        let node = Node { kind, span };
        if anchor > 0 {
            self.anchors.insert(anchor, (node.clone(), self.weight - weight_before, height));
        }
        Ok((node, height))
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Node>, usize), Mistake> {
        let (mut children, mut height) = (Vec::new(), 1);
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
                return Ok((children, height));
            }
            let (child, child_height) = self.node(event, span, depth + 1)?;
            height = height.max(child_height + 1);
            children.push(child);
        }
    }

    fn mapping(&mut self, keys_and_values: &[Node]) -> Result<Kind, Mistake> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for [key, value] in keys_and_values.as_chunks::<2>().0 {
            let help = "put quotes around text that starts with `{`";
            let name =
                key.text().map_err(|_| Mistake::new(&key.span, "a key must be plain text").help(help))?;
            if name == "<<" {
                for source in value.one_or_many() {
                    merged.extend(source.entries()?);
                }
            } else if seen.insert(name) {
                let span = if value.span.is_empty() { key.span.clone() } else { value.span.clone() };
                entries.push((key.clone(), Node { span, ..value.clone() }));
            } else {
                self.report.error(Mistake::new(&key.span, format!("`{}` is set twice", key.written())));
            }
        }
        entries.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.name())).cloned());
        Ok(Kind::Map(entries.into()))
    }

    fn fill_in(&mut self, written: &str, span: &Span) -> Rc<str> {
        #[expect(clippy::unwrap_used, reason = "a constant pattern")]
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}").unwrap());
        let filled = VARIABLE.replace_all(written, |found: &Captures<'_>| {
            let Some(name) = found.get(1).map(|name| name.as_str()) else { return "${".to_owned() };
            let value = (self.environment)(name).filter(|value| !value.is_empty());
            value.or_else(|| Some(found.get(2)?.as_str().to_owned())).unwrap_or_else(|| {
                let message = format!("the environment variable `{name}` is not set, or is empty");
                let help = format!(
                    "set it, give a default as `${{{name}:-…}}`, or write `$${{` for a literal `${{`"
                );
                self.report.error(Mistake::new(span, message).at(&found[0]).help(help));
                String::new()
            })
        });
        filled.as_ref().into()
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { written, is_plain: true, .. } if is_null(written))
    }

    /// The value as JSON, with plain scalars typed as YAML 1.2 types them.
    pub fn to_json(&self) -> Value {
        self.json(&[], false)
    }

    /// The same, but with `${NAME}` left as it is written below any of the `private` keys.
    pub fn to_json_hiding(&self, private: &[&str]) -> Value {
        self.json(private, false)
    }

    fn json(&self, private: &[&str], is_hidden: bool) -> Value {
        match &self.kind {
            Kind::Scalar { text, written, is_plain } => {
                let text = if is_hidden { written } else { text };
                if *is_plain { plain_scalar(text) } else { text.as_ref().into() }
            }
            Kind::List(items) => items.iter().map(|item| item.json(private, is_hidden)).collect(),
            Kind::Map(entries) => {
                let below = |key: &Self, value: &Self| {
                    value.json(private, is_hidden || private.contains(&key.name()))
                };
                entries.iter().map(|(key, value)| (key.name(), below(key, value))).collect()
            }
        }
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

fn plain_scalar(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if is_null(text) => Value::Null,
        // JSON's number syntax has no leading zeros, so a postcode such as 01234 stays text.
        _ => text.parse().map_or_else(|_| text.into(), Value::Number),
    }
}

//! Text with `{expressions}` in it. `{{` and `}}` are literal braces.

use super::{Compiler, Expr, Fault, Machine, Val};
use crate::source::Mistake;

#[derive(Debug)]
pub(crate) struct Template {
    pub parts: Vec<Part>,
}

#[derive(Debug)]
pub(crate) enum Part {
    Text(String),
    Value { expr: Expr, source: String },
}

impl Compiler<'_> {
    pub fn template(&mut self, source: &str) -> Result<Template, Mistake> {
        let (mut parts, mut rest) = (Vec::new(), source);
        while let Some(at) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(at);
            parts.push(Part::Text(before.into()));
            if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
                parts.push(Part::Text(from_brace[..1].into()));
                rest = &from_brace[2..];
                continue;
            }
            let end = closing_brace(from_brace).ok_or_else(|| {
                Mistake::new(self.span, "a brace has no partner")
                    .help("write `{{` or `}}` for a brace in the text")
            })?;
            let source = from_brace[1..end].trim();
            parts.push(Part::Value { expr: self.compile(source)?.0, source: source.into() });
            rest = &from_brace[end + 1..];
        }
        parts.push(Part::Text(rest.into()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Template { parts })
    }
}

/// Where the brace that opens `text` is closed, passing over strings and maps in the expression.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut is_escaped) = (0usize, None, false);
    for (at, letter) in text.char_indices() {
        match (quote, letter) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == letter => quote = None,
            (None, '"' | '\'') => quote = Some(letter),
            (None, '{') => depth += 1,
            (None, '}') if depth == 1 => return Some(at),
            (None, '}') => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

impl Template {
    /// The expression, if the template is nothing else.
    pub fn sole_value(&self) -> Option<&Expr> {
        if let [Part::Value { expr, .. }] = self.parts.as_slice() { Some(expr) } else { None }
    }

    pub fn mentions(&self, wanted: &str) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Value { source, .. } if source == wanted))
    }

    pub fn render(&self, machine: &mut Machine<'_>, locals: &[Val]) -> Result<String, Fault> {
        self.fill(|expr| {
            let value = machine.run(expr, locals)?;
            machine.spend_on(&value)?;
            Ok(value.scalar_text()?.into())
        })
    }

    /// For a message, which must be shown even if a value in it cannot be computed.
    pub fn render_leniently(&self, machine: &mut Machine<'_>) -> String {
        let text = self.fill(|expr| {
            let value = machine.run(expr, &[]).and_then(|value| machine.spend_on(&value).map(|()| value));
            Ok(value.map_or("…".into(), |value| readable(&value)))
        });
        text.unwrap_or_default()
    }

    fn fill(&self, mut value: impl FnMut(&Expr) -> Result<String, Fault>) -> Result<String, Fault> {
        let mut text = String::new();
        for part in &self.parts {
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Value { expr, .. } => text.push_str(&value(expr)?),
            }
        }
        Ok(text)
    }
}

fn readable(value: &Val) -> String {
    match value {
        Val::List(items) => items.iter().map(readable).collect::<Vec<_>>().join(", "),
        _ => value
            .scalar_text()
            .map_or_else(|_| serde_json::to_string(value).unwrap_or_default(), String::from),
    }
}

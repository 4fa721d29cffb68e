//! Turns a tool's description of a request into the request itself. A value never changes the request's structure.

use std::sync::Arc;

use checkrein_core::Money;
use checkrein_core::action::{Method, Request};
use checkrein_core::json::{self, Raw};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::expr::{Expr, Fault, Machine, Part, Template, Val};
use crate::stripe::Refund;

/// Everything but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_PATH_BYTES: usize = 8192;

#[derive(Debug)]
pub(crate) struct RequestPlan {
    /// An index into the policy's backends.
    pub backend: usize,
    pub method: Method,
    pub path: Template,
    pub query: Vec<(String, Mapping)>,
    pub body: Body,
    /// Whether `{tenant}` stands anywhere in it.
    pub names_tenant: bool,
}

#[derive(Debug)]
pub(crate) enum Body {
    None,
    Arguments,
    Mapped(Mapping),
    Refund(Refund),
}

#[derive(Debug)]
pub(crate) enum Mapping {
    Constant(Val),
    /// A template that is one `{expression}` keeps that value's type.
    Text(Template),
    List(Vec<Mapping>),
    Map(Vec<(String, Mapping)>),
}

#[derive(Debug)]
pub(crate) enum Unbuildable {
    /// The value of this expression cannot stand in a URL.
    BadValue(String),
    /// The backend could not do this. The text is for the agent.
    Refused(String),
    Fault(Fault),
}

impl From<Fault> for Unbuildable {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Template {
    pub(crate) fn expressions(&self) -> Vec<&Expr> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Value { expr, .. } = part { Some(expr) } else { None })
            .collect()
    }
}

impl Mapping {
    fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Text(template) => template.expressions(),
            Self::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(_, item)| item.expressions()).collect(),
        }
    }

    fn mentions(&self, wanted: &str) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Text(template) => template.mentions(wanted),
            Self::List(items) => items.iter().any(|item| item.mentions(wanted)),
            Self::Map(entries) => entries.iter().any(|(_, item)| item.mentions(wanted)),
        }
    }

    /// `None` for an optional argument that was left out, which is then left out of the request too.
    pub fn fill(&self, machine: &mut Machine<'_>, locals: &[Val]) -> Result<Option<Val>, Fault> {
        Ok(Some(match self {
            Self::Constant(value) => value.clone(),
            Self::Text(template) => match template.sole_value() {
                Some(expr) if is_absent_argument(machine, expr)? => return Ok(None),
                Some(expr) => machine.run(expr, locals)?,
                None => template.render(machine, locals)?.into(),
            },
            Self::List(items) => items
                .iter()
                .filter_map(|item| item.fill(machine, locals).transpose())
                .collect::<Result<_, _>>()?,
            Self::Map(entries) => {
                let mut map = std::collections::BTreeMap::new();
                for (key, item) in entries {
                    map.extend(item.fill(machine, locals)?.map(|value| (key.into(), value)));
                }
                Val::Map(Arc::new(map))
            }
        }))
    }
}

fn is_absent_argument(machine: &mut Machine<'_>, expr: &Expr) -> Result<bool, Fault> {
    fn is_argument(expr: &Expr) -> bool {
        matches!(expr, Expr::Slot(crate::tool::ARGS))
            || matches!(expr, Expr::Field(base, _) if is_argument(base))
    }
    match expr {
        Expr::Field(base, name) if is_argument(base) => {
            Ok(is_absent_argument(machine, base)? || !machine.run(base, &[])?.as_map()?.contains_key(name))
        }
        _ => Ok(false),
    }
}

impl RequestPlan {
    /// A request whose path, or whose callee, has no values in it.
    pub fn fixed(backend: usize, method: Method, path: &str, body: Body) -> Self {
        let names_tenant = matches!(&body, Body::Mapped(body) if body.mentions("tenant"));
        Self {
            backend,
            method,
            path: Template { parts: vec![Part::Text(path.into())] },
            query: Vec::new(),
            body,
            names_tenant,
        }
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        let body = if let Body::Mapped(body) = &self.body { Some(body) } else { None };
        let mapped = self.query.iter().map(|(_, value)| value).chain(body).flat_map(Mapping::expressions);
        self.path.expressions().into_iter().chain(mapped).collect()
    }

    /// The name of the MCP tool or the function, for a `call`.
    pub fn callee(&self) -> Option<&str> {
        match (self.method, self.path.parts.as_slice()) {
            (Method::Call, [Part::Text(name)]) => Some(name),
            _ => None,
        }
    }

    /// Whether `{wanted}` stands anywhere in the request.
    pub fn mentions(&self, wanted: &str) -> bool {
        self.path.mentions(wanted)
            || self.query.iter().any(|(_, value)| value.mentions(wanted))
            || matches!(&self.body, Body::Mapped(body) if body.mentions(wanted))
    }

    /// Whether `{wanted}` is part of the path proper, so that the answer is about that one thing.
    pub fn addresses(&self, wanted: &str) -> bool {
        let before_query =
            self.path.parts.iter().take_while(|part| !matches!(part, Part::Text(text) if text.contains('?')));
        before_query.into_iter().any(|part| matches!(part, Part::Value { source, .. } if source == wanted))
    }

    pub fn build(
        &self,
        machine: &mut Machine<'_>,
        locals: &[Val],
        arguments: &Raw,
        amount: Option<Money>,
    ) -> Result<Request, Unbuildable> {
        let mut path = self.path(machine, locals)?;
        for (name, mapping) in &self.query {
            let value = mapping.fill(machine, locals)?.unwrap_or_default();
            machine.spend_on(&value)?;
            for value in
                value.as_list().unwrap_or(std::slice::from_ref(&value)).iter().filter(|v| **v != Val::Null)
            {
                path.push(if path.contains('?') { '&' } else { '?' });
                path.extend(utf8_percent_encode(name, RESERVED).chain(["="]));
                path.extend(utf8_percent_encode(&value.scalar_text()?, RESERVED));
                if path.len() > MAX_PATH_BYTES {
                    return Err(Unbuildable::BadValue(name.clone()));
                }
            }
        }
        let request = |body| Ok(Request { method: self.method, path, body });
        let value = match &self.body {
            Body::None => return request(None),
            Body::Arguments => return request(Some(arguments.clone())),
            Body::Mapped(mapping) => mapping.fill(machine, locals)?.unwrap_or_default(),
            Body::Refund(refund) => refund.body(machine, locals, amount)?,
        };
        if self.method == Method::Call {
            value.as_map()?;
        }
        machine.spend_on(&value)?;
        request(Some(json::raw(&value).map_err(|_| Fault::overflow())?))
    }

    fn path(&self, machine: &mut Machine<'_>, locals: &[Val]) -> Result<String, Unbuildable> {
        let mut path = String::new();
        for part in &self.path.parts {
            match part {
                Part::Text(text) => path.push_str(text),
                Part::Value { expr, source } => {
                    let text = machine.run(expr, locals)?.scalar_text()?;
                    // An empty value would address the whole collection. Servers resolve dot segments, and
                    // some decode an escaped slash first.
                    let is_unsafe = !path.contains('?')
                        && (text.is_empty()
                            || text.split(['/', '\\']).any(|piece| matches!(piece, "." | "..")));
                    path.extend(utf8_percent_encode(&text, RESERVED));
                    if is_unsafe || path.len() > MAX_PATH_BYTES {
                        return Err(Unbuildable::BadValue(source.clone()));
                    }
                }
            }
        }
        Ok(path)
    }
}

use checkrein_core::action::Method;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::mcp;
use super::profile::{find_backend, table};
use super::scope::Scope;
use crate::backend::Wire;
use crate::expr::{Part, Shape, Template, Val};
use crate::request::{Body, Mapping, RequestPlan};
use crate::source::{Fields, Kind, Mistake, Node};
use crate::stripe::FIND_PAYMENT;

pub(super) const REQUEST_KEYS: [&str; 10] =
    ["backend", "get", "post", "put", "patch", "delete", "call", "payment", "query", "body"];
pub(super) const VERBS: [&str; 7] = ["get", "post", "put", "patch", "delete", "call", "payment"];
/// What cannot stand in a URL as the author typed it.
const UNFIT: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

type Locals<'l> = &'l [(String, Shape)];

impl Scope<'_> {
    pub fn backend(&mut self, fields: &Fields) -> Option<usize> {
        let backends = self.library.backends;
        fields.require("backend", self.report, |name| find_backend(name, backends))
    }

    pub fn request(&mut self, fields: &Fields, locals: Locals<'_>) -> Option<RequestPlan> {
        let backend = self.backend(fields)?;
        let (verb, node) = self.report.keep(verb(fields, &self.library.backends[backend].access.wire))?;
        let unfit: &[_] = match verb {
            "payment" => &["query", "body"],
            "call" => &["query"],
            _ => {
                let method = Method::ALL.iter().find(|method| method.as_str().eq_ignore_ascii_case(verb))?;
                return self.http_request(backend, *method, node, fields, locals);
            }
        };
        for (key, node) in unfit.iter().filter_map(|key| Some((key, fields.get(key)?))) {
            self.report.error(node.mistake(format!("a `{verb}` has no `{key}`")));
        }
        if verb == "payment" {
            let id = Mapping::Map(vec![("id".into(), self.mapping(node, locals)?)]);
            return Some(RequestPlan::fixed(backend, Method::Call, FIND_PAYMENT, Body::Mapped(id)));
        }
        let pinned = self
            .report
            .keep(node.words().and_then(|_| mcp::pinned(&self.library.backends[backend], node)))?;
        self.pins.extend(pinned);
        let body = match fields.get("body") {
            Some(body) if body.is_null() => Body::None,
            Some(body) => Body::Mapped(self.mapping(body, locals)?),
            None => Body::Arguments,
        };
        Some(RequestPlan::fixed(backend, Method::Call, node.name(), body))
    }

    fn http_request(
        &mut self,
        backend: usize,
        method: Method,
        path: &Node,
        fields: &Fields,
        locals: Locals<'_>,
    ) -> Option<RequestPlan> {
        let path = self.path(path, locals);
        let query = fields.named("query", self.report);
        let query = self.entries_of(query, locals);
        let body = match fields.get("body") {
            Some(body) if body.is_null() => Body::None,
            Some(body) if method == Method::Get => {
                self.report.error(body.mistake("a `get` has no body").help("use `query`, or `post`"));
                Body::None
            }
            Some(body) => Body::Mapped(self.mapping(body, locals)?),
            None if method == Method::Get => Body::None,
            None => Body::Arguments,
        };
        let plan = RequestPlan { backend, method, path: path?, query: query?, body, names_tenant: false };
        Some(RequestPlan { names_tenant: plan.mentions("tenant"), ..plan })
    }

    /// A request that is made without approval, and any number of times.
    pub fn lookup(&mut self, fields: &Fields, locals: Locals<'_>) -> Option<RequestPlan> {
        for path in ["put", "patch", "delete"].into_iter().filter_map(|verb| fields.get(verb)) {
            self.report.error(path.mistake("a lookup must change nothing, so its method is `get` or `post`"));
        }
        let plan = self.request(fields, locals)?;
        // Another function has other parameters than the tool.
        let takes_none = plan.method == Method::Call && matches!(plan.body, Body::Arguments);
        Some(if takes_none { RequestPlan { body: Body::None, ..plan } } else { plan })
    }

    fn path(&mut self, node: &Node, locals: Locals<'_>) -> Option<Template> {
        let mut template = self.compile(node, locals, |compiler| match node.words()? {
            path if path.contains("${") => Err(node
                .mistake("this would put a `$` into the path")
                .at("${")
                .help("a value is written `{args.id}`")),
            path if path.starts_with('/') => compiler.template(path),
            _ => {
                Err(node.mistake("a path starts with `/`").help("the address belongs in the backend's `url`"))
            }
        })?;
        for part in &mut template.parts {
            if let Part::Text(text) = part {
                *text = utf8_percent_encode(text, UNFIT).to_string();
            }
        }
        Some(template)
    }

    fn entries_of(&mut self, entries: &[(Node, Node)], locals: Locals<'_>) -> Option<Vec<(String, Mapping)>> {
        let mapped: Vec<_> = entries
            .iter()
            .map(|(key, value)| Some((key.name().into(), self.mapping(value, locals)?)))
            .collect();
        mapped.into_iter().collect()
    }

    pub fn mapping(&mut self, node: &Node, locals: Locals<'_>) -> Option<Mapping> {
        match &node.kind {
            Kind::List(items) => {
                items.iter().map(|item| self.mapping(item, locals)).collect::<Option<_>>().map(Mapping::List)
            }
            // YAML reads an unquoted `{args.x}` as a mapping with one empty key.
            Kind::Map(entries) => match entries.as_ref() {
                [(key, value)]
                    if value.written().is_empty()
                        && value.is_null()
                        && self.is_reference(key.name(), locals) =>
                {
                    self.forgot_template(key)
                }
                entries => self.entries_of(entries, locals).map(Mapping::Map),
            },
            Kind::Scalar { text, is_plain: true, .. }
                if self.is_reference(text, locals) && text.contains('.') =>
            {
                self.forgot_template(node)
            }
            Kind::Scalar { text, .. } => match table(node) {
                Val::Text(_) => {
                    self.compile(node, locals, |compiler| compiler.template(text)).map(Mapping::Text)
                }
                constant => Some(Mapping::Constant(constant)),
            },
        }
    }

    fn is_reference(&self, text: &str, locals: Locals<'_>) -> bool {
        let root = text.split(['.', '[']).next().unwrap_or_default();
        self.knows(root) || locals.iter().any(|(name, _)| name == root)
    }

    fn forgot_template(&mut self, node: &Node) -> Option<Mapping> {
        let help = format!(
            "write `\"{{{0}}}\"` for its value, or `\"{0}\"` for the words themselves",
            node.written()
        );
        self.report.error(node.mistake("this would be sent as it is written").help(help));
        None
    }
}

/// The key that says what kind of request this is, and its value.
fn verb<'f>(fields: &'f Fields, wire: &Wire) -> Result<(&'static str, &'f Node), Mistake> {
    let (fitting, listed) = match wire {
        Wire::Http | Wire::Mock(_) => (&VERBS[..5], "one of `get`, `post`, `put`, `patch` or `delete`"),
        Wire::Mcp(_) | Wire::Client | Wire::Pricing(_) => (&["call"][..], "`call`"),
        Wire::Stripe => (&["get", "payment"][..], "`payment`, `get` or, to execute, `refund`"),
    };
    let mut given = VERBS.into_iter().filter_map(|verb| Some((verb, fields.get(verb)?)));
    match (given.next(), given.next()) {
        (Some(_), Some((_, second))) => Err(second.mistake("a request has one method")),
        (Some(only), None) if fitting.contains(&only.0) => Ok(only),
        (Some((verb, node)), None) => {
            Err(node.mistake(format!("this backend takes no `{verb}`, but {listed}")))
        }
        (None, _) => Err(Mistake::new(&fields.span, format!("a request needs {listed}"))),
    }
}

use checkrein_core::action::Method;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::profile::{find_backend, table};
use super::scope::Scope;
use crate::expr::{Part, Shape, Template, Val};
use crate::request::{Body, Mapping, RequestPlan};
use crate::source::{Fields, Kind, Mistake, Node};

pub(super) const REQUEST_KEYS: [&str; 8] =
    ["backend", "get", "post", "put", "patch", "delete", "query", "body"];
/// What cannot stand in a URL as the author typed it.
const UNFIT: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

type Locals<'l> = &'l [(String, Shape)];

impl Scope<'_> {
    pub fn request(&mut self, fields: &Fields, locals: Locals<'_>) -> Option<RequestPlan> {
        let backends = self.library.backends;
        let backend = fields.require("backend", self.report, |name| find_backend(name, backends));
        let (method, path) = self.report.keep(method_and_path(fields))?;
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
        let plan =
            RequestPlan { backend: backend?, method, path: path?, query: query?, body, names_tenant: false };
        Some(RequestPlan { names_tenant: plan.mentions("tenant"), ..plan })
    }

    /// A request that is made without approval, and any number of times.
    pub fn lookup(&mut self, fields: &Fields, locals: Locals<'_>) -> Option<RequestPlan> {
        if let Ok((Method::Put | Method::Patch | Method::Delete, path)) = method_and_path(fields) {
            self.report.error(path.mistake("a lookup must change nothing, so its method is `get` or `post`"));
        }
        self.request(fields, locals)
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

    fn mapping(&mut self, node: &Node, locals: Locals<'_>) -> Option<Mapping> {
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

fn method_and_path(fields: &Fields) -> Result<(Method, &Node), Mistake> {
    let mut given =
        Method::ALL.iter().filter_map(|method| Some((*method, fields.get(&method.as_str().to_lowercase())?)));
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some((_, second))) => Err(second.mistake("a request has one method")),
        (None, _) => Err(Mistake::new(
            &fields.span,
            "a request needs one of `get`, `post`, `put`, `patch` or `delete`",
        )),
    }
}

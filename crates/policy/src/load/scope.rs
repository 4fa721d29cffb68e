//! The names that one tool's expressions see. Facts and `let`s are compiled when first named, in any order.

use std::collections::BTreeSet;

use checkrein_core::Name;

use super::library::{Entry, Library};
use super::profile::table;
use crate::expr::{Compiler, Expr, Names, Parsed, Shape};
use crate::source::{Kind, Mistake, Node, Report, Span};
use crate::tool::{ARGS, BUILT_IN, Fact, RUN, Reads};

/// Names that requests and `reconcile.when` bind.
const RESERVED: [&str; 2] = ["action", "record"];
/// How long a chain of facts and `let`s, each naming the next, may be.
const LONGEST_CHAIN: usize = 24;

/// What an expression depends on.
#[derive(Clone, Default)]
pub(super) struct Uses {
    pub slots: BTreeSet<usize>,
    /// How many stages of lookups must be done before it has a value.
    pub stages: usize,
    pub chain: usize,
    /// Whether the arguments go into it other than by choosing which facts are fetched.
    pub arguments: bool,
}

enum State {
    Untouched,
    Compiling,
    Done { slot: usize, shape: Shape, uses: Uses },
}

struct Named {
    entry: Entry,
    is_fact: bool,
    state: State,
}

pub(super) struct Scope<'a> {
    pub library: &'a Library<'a>,
    pub report: &'a mut Report,
    pub slots: Vec<(Name, Option<Expr>)>,
    pub stages: Vec<Vec<Fact>>,
    pub reads: Reads,
    /// The accepted definitions of the MCP tools that it calls.
    pub pins: Vec<&'a serde_json::Value>,
    tool: &'a str,
    parsed: &'a mut Parsed,
    args: Shape,
    named: Vec<Named>,
    uses: Uses,
    depth: usize,
}

impl<'a> Scope<'a> {
    pub fn new(
        tool: &'a str,
        args: Shape,
        library: &'a Library<'a>,
        parsed: &'a mut Parsed,
        report: &'a mut Report,
    ) -> Self {
        let (slots, stages, reads, pins, named, uses) = Default::default();
        Self { library, report, slots, stages, reads, pins, tool, parsed, args, named, uses, depth: 0 }
    }

    /// Declares the tool's own facts and `let`s and compiles them, whether or not anything names them.
    pub fn declare(&mut self, facts: &[Entry], lets: &[Entry]) {
        for (entry, is_fact) in
            facts.iter().map(|fact| (fact, true)).chain(lets.iter().map(|entry| (entry, false)))
        {
            let checked = self.check_name(&entry.0);
            if self.report.keep(checked).is_some() {
                self.named.push(Named { entry: entry.clone(), is_fact, state: State::Untouched });
            }
        }
        for index in 0..self.named.len() {
            let span = self.named[index].entry.0.span.clone();
            let forced = self.force(index, &span);
            self.report.keep(forced);
        }
    }

    fn check_name(&self, key: &Node) -> Result<(), Mistake> {
        let name = key.name();
        if BUILT_IN.contains(&name) || RESERVED.contains(&name) || self.find(name).is_some() {
            return Err(key.mistake(format!("the name `{name}` is taken")));
        }
        let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_identifier {
            Ok(())
        } else {
            Err(key.mistake("expressions use this name, so it can hold only letters, digits and `_`"))
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.named.iter().position(|named| named.entry.0.name() == name)
    }

    /// Every fact and `let` that is part of the tool, the shared ones that it names included.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.named.iter().map(|named| &named.entry)
    }

    pub fn argument_shape(&self) -> &Shape {
        &self.args
    }

    pub fn knows(&self, name: &str) -> bool {
        let is_shared = || self.library.lets.iter().any(|(key, _)| key.name() == name);
        BUILT_IN.contains(&name) || RESERVED.contains(&name) || self.find(name).is_some() || is_shared()
    }

    /// Runs `work` and tells what the expressions that it compiled depend on.
    pub fn tracking<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, Uses) {
        let outer = std::mem::take(&mut self.uses);
        let value = work(self);
        (value, std::mem::replace(&mut self.uses, outer))
    }

    pub fn compile<T>(
        &mut self,
        node: &Node,
        locals: &[(String, Shape)],
        work: impl FnOnce(&mut Compiler<'_>) -> Result<T, Mistake>,
    ) -> Option<T> {
        let compiled = work(&mut Compiler { names: self, span: &node.span, locals: locals.to_vec() });
        self.report.keep(compiled)
    }

    pub fn shaped(&mut self, node: &Node, locals: &[(String, Shape)]) -> Option<(Expr, Shape)> {
        self.compile(node, locals, |compiler| compiler.compile(node.words()?))
    }

    pub fn expression(&mut self, node: &Node) -> Option<Expr> {
        self.shaped(node, &[]).map(|(expr, _)| expr)
    }

    fn force(&mut self, index: usize, span: &Span) -> Result<(usize, Shape, Uses), Mistake> {
        let (key, node) = self.named[index].entry.clone();
        let too_long = || {
            Mistake::new(
                span,
                format!("more than {LONGEST_CHAIN} facts and `let`s depend on each other in a row"),
            )
        };
        match &self.named[index].state {
            State::Done { slot, shape, uses } => return Ok((*slot, shape.clone(), uses.clone())),
            State::Compiling => {
                return Err(Mistake::new(span, format!("`{}` depends on itself", key.name())).at(key.name()));
            }
            State::Untouched if self.depth >= LONGEST_CHAIN => return Err(too_long()),
            State::Untouched => self.named[index].state = State::Compiling,
        }
        let (place, is_fact) = (self.slots.len(), self.named[index].is_fact);
        let slot = BUILT_IN.len() + place;
        self.slots.push((key.name().into(), None));
        self.depth += 1;
        let (shape, mut uses) = self.tracking(|scope| match is_fact {
            true => scope.fact(&key, &node, slot),
            false => scope.binding(&node).map(|(expr, shape)| {
                scope.slots[place].1 = Some(expr);
                shape
            }),
        });
        self.depth -= 1;
        uses.stages += usize::from(is_fact);
        uses.chain += 1;
        uses.arguments &= !is_fact;
        let shape = shape.unwrap_or_default();
        self.named[index].state = State::Done { slot, shape: shape.clone(), uses: uses.clone() };
        if uses.chain > LONGEST_CHAIN { Err(too_long()) } else { Ok((slot, shape, uses)) }
    }

    /// Text is an expression; a list or a mapping is a table of constants.
    fn binding(&mut self, node: &Node) -> Option<(Expr, Shape)> {
        if matches!(node.kind, Kind::Scalar { .. }) {
            return self.shaped(node, &[]);
        }
        let table = table(node);
        let shape = Shape::of_table(&table);
        Some((Expr::Literal(table), shape))
    }

    /// Files a fact under the first stage at which everything compiled for it so far has a value.
    pub fn schedule(&mut self, fact: Fact) {
        self.stages.resize_with(self.stages.len().max(self.uses.stages + 1), Vec::new);
        self.stages[self.uses.stages].push(fact);
    }

    fn unknown(&self, name: &str, span: &Span) -> Mistake {
        let own = self.entries().chain(self.library.lets).map(|(key, _)| key.name());
        let mistake = Mistake::unknown(span, "name", name, BUILT_IN.into_iter().chain(own));
        if self.library.is_shared_fact(name) {
            mistake.help(format!("list `{name}` under the `facts` of `{}`", self.tool))
        } else if self.args.field(name, span).is_ok() && matches!(self.args, Shape::Record(..)) {
            mistake.help(format!("did you mean `args.{name}`?"))
        } else if self.library.run_shape.field(name, span).is_ok() {
            mistake.help(format!("did you mean `run.{name}`?"))
        } else if mistake.help.as_ref().is_some_and(|help| help.starts_with("expected")) {
            let known = mistake.help.clone().unwrap_or_default();
            mistake.help(format!("{known}; the word itself is written `'{name}'`"))
        } else {
            mistake
        }
    }
}

impl Names for Scope<'_> {
    fn resolve(&mut self, name: &str, field: Option<&str>, span: &Span) -> Result<(usize, Shape), Mistake> {
        if let Some(slot) = BUILT_IN.iter().position(|built_in| *built_in == name) {
            if slot == RUN {
                self.reads.run = true;
                self.reads.history |= field.is_none_or(|field| field == "history");
                self.reads.attributes |= field.is_none_or(|field| field == "attributes");
            }
            self.uses.slots.insert(slot);
            // The history holds the arguments of earlier calls.
            self.uses.arguments |=
                slot == ARGS || slot == RUN && field.is_none_or(|field| field == "history");
            let shapes = [
                &self.args,
                &self.library.run_shape,
                &Shape::Scalar,
                &Shape::Scalar,
                &self.library.settings_shape,
            ];
            return Ok((slot, shapes[slot].clone()));
        }
        let index = match (self.find(name), self.library.lets.iter().find(|(key, _)| key.name() == name)) {
            (Some(index), _) => index,
            (None, Some(shared)) => {
                self.library.mark_used(&shared.0);
                self.named.push(Named { entry: shared.clone(), is_fact: false, state: State::Untouched });
                self.named.len() - 1
            }
            (None, None) => return Err(self.unknown(name, span)),
        };
        let (slot, shape, uses) = self.force(index, span)?;
        self.uses.slots.insert(slot);
        self.uses.stages = self.uses.stages.max(uses.stages);
        self.uses.arguments |= uses.arguments;
        self.uses.chain = self.uses.chain.max(uses.chain);
        Ok((slot, shape))
    }

    fn parsed(&mut self) -> &mut Parsed {
        self.parsed
    }
}

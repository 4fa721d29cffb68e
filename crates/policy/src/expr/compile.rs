//! From CEL's syntax tree to ours, with every name resolved and checked.

use std::collections::HashMap;
use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{self, CallExpr, EntryExpr, LiteralValue, operators as op};
use compact_str::CompactString;
use regex::{Regex, RegexBuilder};

use super::functions::{FUNCTIONS, Function};
use super::operators::Binary;
use super::{Shape, Val};
use crate::source::{Mistake, Span};

const MAX_EXPRESSION_BYTES: usize = 8192;
const MAX_NESTING: u16 = 48;
const MAX_PATTERN_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) enum Expr {
    Literal(Val),
    Slot(usize),
    /// A loop's variable, or one that the place of the expression provides.
    Local(usize),
    Field(Box<Expr>, CompactString),
    Has(Box<Expr>, CompactString),
    IsNull(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    If(Box<[Expr; 3]>),
    Binary(Binary, Box<[Expr; 2]>),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Call(&'static Function, Vec<Expr>),
    Matches(Box<Expr>, Regex),
    Loop(Box<Loop>),
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub fold: Fold,
    pub over: Expr,
    /// Whether the index or key is bound before the item.
    pub is_indexed: bool,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    All,
    Exists,
    ExistsOne,
    Count,
    Filter,
    Find,
    Map,
    Sum,
    SortBy,
}

const FOLDS: [(&str, Fold); 11] = [
    ("all", Fold::All),
    ("exists", Fold::Exists),
    ("exists_one", Fold::ExistsOne),
    ("existsOne", Fold::ExistsOne),
    ("count", Fold::Count),
    ("filter", Fold::Filter),
    ("find", Fold::Find),
    ("map", Fold::Map),
    ("transformList", Fold::Map),
    ("sum", Fold::Sum),
    ("sortBy", Fold::SortBy),
];

/// What other languages call some of our functions.
const FOREIGN_NAMES: [(&str, &str); 7] = [
    ("len", "size"),
    ("length", "size"),
    ("any", "exists"),
    ("some", "exists"),
    ("every", "all"),
    ("includes", "contains"),
    ("str", "string"),
];

/// Resolves the names that an expression does not bind itself.
pub(crate) trait Names {
    /// `field` is the field that the expression reads straight away, if it reads one.
    fn resolve(&mut self, name: &str, field: Option<&str>, span: &Span) -> Result<(usize, Shape), Mistake>;
    fn parsed(&mut self) -> &mut Parsed;
}

/// Syntax trees by source text: a rule that many tools share is parsed once.
#[derive(Default)]
pub(crate) struct Parsed(HashMap<String, Rc<IdedExpr>>);

impl Parsed {
    fn get(&mut self, source: &str, span: &Span) -> Result<Rc<IdedExpr>, Mistake> {
        if let Some(tree) = self.0.get(source) {
            return Ok(tree.clone());
        }
        if source.len() > MAX_EXPRESSION_BYTES {
            let message = format!("an expression can be at most {MAX_EXPRESSION_BYTES} bytes");
            return Err(Mistake::new(span, message).help("move its parts into `let`"));
        }
        // The default environment has no macros, so `all` and its kin arrive as plain calls.
        let parser = cel::Env::default().parser().max_recursion_depth(MAX_NESTING);
        let tree = Rc::new(parser.parse(source).map_err(|errors| syntax_mistake(source, span, &errors))?);
        self.0.insert(source.into(), tree.clone());
        Ok(tree)
    }
}

fn syntax_mistake(source: &str, span: &Span, errors: &cel::ParseErrors) -> Mistake {
    let Some(error) = errors.errors.first() else { return Mistake::new(span, "not a valid expression") };
    let from_one = |position: isize| usize::try_from(position - 1).unwrap_or(0);
    let line = source.lines().nth(from_one(error.pos.0)).unwrap_or_default();
    let rest: String = line.chars().skip(from_one(error.pos.1)).collect();
    let token = rest.split_whitespace().next().unwrap_or_default();
    let message = match token {
        _ if error.msg.contains("ecursion") => "the expression is nested too deeply".into(),
        "" => "the expression ends too early".into(),
        _ => format!("the expression cannot go on with `{token:.40}`"),
    };
    let follows_digit = line[..line.len() - rest.len()].ends_with(|last: char| last.is_ascii_digit());
    let help = match follows_digit && token.starts_with(char::is_alphabetic) {
        _ if error.msg.contains("ecursion") => "move its parts into `let`",
        true => "a number has no unit; a length of time is written `duration('24h')`",
        false => {
            "the operators are `&&`, `||`, `!`, `==`, `!=`, `<`, `<=`, `>`, `>=`, `in`, `? :` and arithmetic"
        }
    };
    Mistake::new(span, message).at(token).help(help)
}

pub(crate) struct Compiler<'a> {
    pub names: &'a mut dyn Names,
    pub span: &'a Span,
    pub locals: Vec<(String, Shape)>,
}

type Compiled = Result<(Expr, Shape), Mistake>;

impl Compiler<'_> {
    pub fn compile(&mut self, source: &str) -> Compiled {
        let tree = self.names.parsed().get(source, self.span)?;
        self.lower(&tree)
    }

    fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(self.span, message)
    }

    fn expr(&mut self, tree: &IdedExpr) -> Result<Expr, Mistake> {
        Ok(self.lower(tree)?.0)
    }

    fn exprs<'t>(&mut self, trees: impl IntoIterator<Item = &'t IdedExpr>) -> Result<Vec<Expr>, Mistake> {
        trees.into_iter().map(|tree| self.expr(tree)).collect()
    }

    fn lower(&mut self, tree: &IdedExpr) -> Compiled {
        match &tree.expr {
            ast::Expr::Literal(literal) => Ok((Expr::Literal(self.literal(literal)?), Shape::Any)),
            ast::Expr::Ident(name) => self.name(name, None),
            ast::Expr::Select(select) => {
                let (base, shape) = self.select(&select.operand, &select.field)?;
                Ok((Expr::Field(Box::new(base), select.field.as_str().into()), shape))
            }
            ast::Expr::List(list) => {
                let items = self.exprs(&list.elements)?;
                let constant = items.iter().map(|item| item.as_literal().cloned()).collect::<Option<Val>>();
                Ok((constant.map_or(Expr::List(items), Expr::Literal), Shape::Any))
            }
            ast::Expr::Map(map) => self.map(map),
            ast::Expr::Call(call) => self.call(call),
            _ => Err(self.mistake("this kind of expression is not supported")),
        }
    }

    fn literal(&self, literal: &LiteralValue) -> Result<Val, Mistake> {
        Ok(match literal {
            LiteralValue::Null => Val::Null,
            LiteralValue::Boolean(value) => Val::Bool(*value.inner()),
            LiteralValue::Int(number) => Val::Number((*number.inner()).into()),
            LiteralValue::UInt(number) => Val::Number((*number.inner()).into()),
            LiteralValue::Double(number) => Val::from_float(*number.inner()),
            LiteralValue::String(text) => text.inner().into(),
            LiteralValue::Bytes(_) => return Err(self.mistake("bytes are not supported")),
        })
    }

    fn name(&mut self, name: &str, field: Option<&str>) -> Compiled {
        if let Some(index) = self.locals.iter().rposition(|(local, _)| local == name) {
            return Ok((Expr::Local(index), self.locals[index].1.clone()));
        }
        let (slot, shape) = self.names.resolve(name, field, self.span)?;
        Ok((Expr::Slot(slot), shape))
    }

    /// The expression that `field` is read from, and the field's shape.
    fn select(&mut self, base: &IdedExpr, field: &str) -> Compiled {
        let (base, shape) = match &base.expr {
            ast::Expr::Ident(name) => self.name(name, Some(field))?,
            _ => self.lower(base)?,
        };
        Ok((base, shape.field(field, self.span)?))
    }

    fn map(&mut self, map: &ast::MapExpr) -> Compiled {
        let (mut entries, mut fields) = (Vec::new(), Some(std::collections::BTreeMap::new()));
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                return Err(self.mistake("expected `key: value`"));
            };
            let (key, (value, shape)) = (self.expr(&entry.key)?, self.lower(&entry.value)?);
            match (key.as_literal(), &mut fields) {
                (Some(Val::Text(name)), Some(fields)) => drop(fields.insert(name.to_string(), shape)),
                _ => fields = None,
            }
            entries.push((key, value));
        }
        Ok((Expr::Map(entries), fields.map_or(Shape::Any, |fields| Shape::Record("key", Rc::new(fields)))))
    }

    fn call(&mut self, call: &CallExpr) -> Compiled {
        let name = call.func_name.as_str();
        let args: Vec<_> = call.target.as_deref().into_iter().chain(&call.args).collect();
        let fold = FOLDS.iter().find(|(fold, _)| *fold == name).filter(|_| name != "sum" || args.len() > 1);
        let expr = match (name, args.as_slice(), fold) {
            (_, _, Some((_, fold))) => return self.fold(name, *fold, &args),
            (op::LOGICAL_AND, ..) => Expr::And(self.exprs(args)?),
            (op::LOGICAL_OR, ..) => Expr::Or(self.exprs(args)?),
            (op::LOGICAL_NOT, [operand], _) => Expr::Not(Box::new(self.expr(operand)?)),
            (op::NEGATE, [operand], _) => Expr::Binary(
                Binary::Multiply,
                Box::new([self.expr(operand)?, Expr::Literal(Val::Number((-1).into()))]),
            ),
            (op::CONDITIONAL, [test, then, otherwise], _) => {
                Expr::If(Box::new([self.expr(test)?, self.expr(then)?, self.expr(otherwise)?]))
            }
            ("has", [IdedExpr { expr: ast::Expr::Select(select), .. }], _) => Expr::Has(
                Box::new(self.select(&select.operand, &select.field)?.0),
                select.field.as_str().into(),
            ),
            ("has", ..) => {
                return Err(self.mistake("`has` takes one field, as in `has(args.note)`").at("has"));
            }
            ("matches", [text, pattern], _) => {
                Expr::Matches(Box::new(self.expr(text)?), self.pattern(pattern)?)
            }
            _ => {
                return match (Binary::from_cel(name), args.as_slice()) {
                    (Some(binary), [left, right]) => self.binary(binary, left, right),
                    _ => self.function(name, &args),
                };
            }
        };
        Ok((expr, Shape::Any))
    }

    fn pattern(&mut self, pattern: &IdedExpr) -> Result<Regex, Mistake> {
        let Expr::Literal(Val::Text(pattern)) = self.expr(pattern)? else {
            return Err(self
                .mistake("the pattern of `matches` must be written out as a string")
                .at("matches"));
        };
        let built = RegexBuilder::new(&pattern).size_limit(MAX_PATTERN_BYTES).build();
        built.map_err(|error| self.mistake("not a valid pattern").at(&pattern).help(error.to_string()))
    }

    fn binary(&mut self, binary: Binary, left: &IdedExpr, right: &IdedExpr) -> Compiled {
        let ((left, left_shape), (right, right_shape)) = (self.lower(left)?, self.lower(right)?);
        let mut shape = Shape::Any;
        match (binary, left.as_literal(), right.as_literal()) {
            (Binary::Equal | Binary::Unequal, Some(Val::Null), _) => return Ok(null_test(binary, right)),
            (Binary::Equal | Binary::Unequal, _, Some(Val::Null)) => return Ok(null_test(binary, left)),
            (Binary::Equal | Binary::Unequal | Binary::In, _, Some(literal)) => {
                left_shape.admit(literal, self.span)?
            }
            (Binary::Equal | Binary::Unequal, Some(literal), _) => right_shape.admit(literal, self.span)?,
            (Binary::In, Some(Val::Text(key)), _) if matches!(right_shape, Shape::Record(..)) => {
                right_shape.field(key, self.span)?;
            }
            (Binary::In, Some(literal), _) => right_shape.item().admit(literal, self.span)?,
            (Binary::Index, _, Some(Val::Text(key))) => shape = left_shape.field(key, self.span)?,
            (Binary::Index, ..) => shape = left_shape.any_member(),
            _ => {}
        }
        Ok((Expr::Binary(binary, Box::new([left, right])), shape))
    }

    fn function(&mut self, name: &str, args: &[&IdedExpr]) -> Compiled {
        let Some(function) = FUNCTIONS.iter().copied().flatten().find(|function| function.name == name)
        else {
            let functions = FUNCTIONS.iter().copied().flatten().map(|function| function.name);
            let known = functions.chain(FOLDS.map(|(name, _)| name)).chain(["has", "matches"]);
            let unknown = Mistake::unknown(self.span, "function", name, known);
            return Err(match FOREIGN_NAMES.iter().find(|(foreign, _)| *foreign == name) {
                Some((_, ours)) => unknown.help(format!("did you mean `{ours}`?")),
                None => unknown,
            });
        };
        if !function.arity().contains(&args.len()) {
            let help =
                format!("call it as `{name}({})`; the first may stand before a dot", function.parameters);
            return Err(self
                .mistake(format!("`{name}` cannot take {} values", args.len()))
                .at(name)
                .help(help));
        }
        let (args, shapes): (Vec<_>, Vec<_>) =
            args.iter().map(|arg| self.lower(arg)).collect::<Result<_, _>>()?;
        let shape = match (name, shapes.first(), args.get(1).and_then(Expr::as_literal)) {
            ("first" | "last", Some(list), _) => list.item(),
            ("distinct" | "reverse" | "sort" | "slice", Some(list), _) => list.clone(),
            ("get", Some(map), Some(Val::Text(key))) => map.field(key, self.span).map(|_| Shape::Any)?,
            _ => Shape::Any,
        };
        let constants = args.iter().map(|arg| arg.as_literal().cloned()).collect::<Option<Vec<_>>>();
        if let Some(constants) = constants.filter(|_| matches!(name, "duration" | "timestamp")) {
            function.try_on(&constants).map_err(|fault| self.mistake(fault.0).at(name))?;
        }
        Ok((Expr::Call(function, args), shape))
    }

    fn fold(&mut self, name: &str, fold: Fold, args: &[&IdedExpr]) -> Compiled {
        let variable =
            |tree: &IdedExpr| if let ast::Expr::Ident(name) = &tree.expr { Some(name.clone()) } else { None };
        // As in CEL, the middle of `map(x, test, value)` is a filter, and of the others a second variable.
        let parts = match (name, args) {
            (_, [over, item, body]) => variable(item).map(|item| (over, None, item, None, body)),
            ("map", [over, item, filter, body]) => {
                variable(item).map(|item| (over, None, item, Some(filter), body))
            }
            (_, [over, index, item, body]) => {
                variable(index).zip(variable(item)).map(|(index, item)| (over, Some(index), item, None, body))
            }
            _ => None,
        };
        let Some((over, index, item, filter, body)) = parts else {
            let help = format!("write `list.{name}(item, …)`");
            return Err(self
                .mistake(format!("`{name}` needs a variable and an expression"))
                .at(name)
                .help(help));
        };
        let (over, over_shape) = self.lower(over)?;
        let (outer, is_indexed) = (self.locals.len(), index.is_some());
        self.locals.extend(index.map(|index| (index, Shape::Scalar)));
        self.locals.push((item, over_shape.item()));
        let filter = filter.map(|filter| self.expr(filter)).transpose()?;
        let (body, body_shape) = self.lower(body)?;
        self.locals.truncate(outer);
        let shape = match fold {
            Fold::Filter | Fold::SortBy => Shape::list(over_shape.item()),
            Fold::Find => over_shape.item(),
            Fold::Map => Shape::list(body_shape),
            _ => Shape::Scalar,
        };
        Ok((Expr::Loop(Box::new(Loop { fold, over, is_indexed, filter, body })), shape))
    }
}

fn null_test(binary: Binary, operand: Expr) -> (Expr, Shape) {
    let test = Expr::IsNull(Box::new(operand));
    (if binary == Binary::Equal { test } else { Expr::Not(Box::new(test)) }, Shape::Scalar)
}

impl Expr {
    pub fn as_literal(&self) -> Option<&Val> {
        if let Self::Literal(value) = self { Some(value) } else { None }
    }
}

//! Expressions: CEL's syntax, parsed by the `cel` crate, and evaluated here.
//!
//! That crate's own evaluator does not suit rules about money. Its fractions are binary floating point, its
//! budget counts loops and not bytes, and `1 != "1"` is true in it, which lets a mistyped rule pass. Here every
//! number is an exact decimal, all work is paid for, and a doubtful comparison is an error.

mod compile;
mod dates;
mod eval;
mod functions;
mod operators;
mod shape;
mod template;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use compile::{Compiler, Expr, Loop, Names, Parsed};
pub(crate) use eval::{Machine, Slot};
pub(crate) use shape::Shape;
pub(crate) use template::{Part, Template};
pub(crate) use value::{Fault, Val};

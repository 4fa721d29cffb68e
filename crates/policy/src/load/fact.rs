use super::request::REQUEST_KEYS;
use super::scope::Scope;
use crate::expr::Shape;
use crate::schema::Schema;
use crate::source::{Fields, Mistake, Node};
use crate::tool::{Fact, FieldPath};

const KEYS: [&str; 6] = ["owner", "optional", "for_each", "as", "when", "schema"];

impl Scope<'_> {
    /// Compiles and schedules a fact. Returns the shape of its value.
    pub fn fact(&mut self, key: &Node, node: &Node, slot: usize) -> Option<Shape> {
        let fields = Fields {
            span: key.span.clone(),
            ..node.fields(&[&REQUEST_KEYS[..], &KEYS].concat(), self.report)
        };
        let when = fields.get("when").and_then(|when| self.expression(when));
        let for_each = fields.get("for_each").map(|list| self.shaped(list, &[]));
        let item = fields.read("as", self.report, |name| match for_each {
            Some(_) => name.words(),
            None => Err(name.mistake("`as` names the item of a `for_each`")),
        });
        let mut locals = vec![("action".to_owned(), Shape::record([("tool", Shape::Scalar)]))];
        if let Some(list) = &for_each {
            locals.push((
                item.unwrap_or("item").to_owned(),
                list.as_ref().map_or(Shape::Any, |(_, shape)| shape.item()),
            ));
        }
        let schema = fields.get("schema").and_then(|schema| Schema::open(schema, self.report));
        let record = match (&schema, fields.get("payment")) {
            (_, Some(_)) => super::stripe::payment_shape(),
            (Some(schema), _) => Shape::of_schema(&schema.json),
            _ => Shape::Any,
        };
        let shape = if for_each.is_some() { Shape::list(record.clone()) } else { record.clone() };
        let owner = fields.read("owner", self.report, |owner| field_path(owner, &record));
        let is_optional = fields.read("optional", self.report, Node::flag).unwrap_or(false);
        let request = self.lookup(&fields, &locals)?;
        let for_each = for_each.flatten().map(|(list, _)| list);
        self.schedule(Fact {
            name: key.name().into(),
            slot,
            request,
            for_each,
            when,
            is_optional,
            owner,
            schema,
        });
        Some(shape)
    }
}

pub(super) fn field_path(node: &Node, record: &Shape) -> Result<FieldPath, Mistake> {
    let fields: Vec<_> = node.words()?.split('.').collect();
    if fields.iter().any(|field| field.is_empty() || field.contains([' ', '{', '[', '('])) {
        return Err(node.mistake("expected a field's name, such as `customer_id` or `customer.id`"));
    }
    fields.iter().try_fold(record.clone(), |shape, field| match shape {
        Shape::List(item) => item.field(field, &node.span),
        _ => shape.field(field, &node.span),
    })?;
    Ok(FieldPath(fields.into_iter().map(Into::into).collect()))
}

//! One statement to read a whole batch's rows and one to write them, with the rows passed as arrays.

use std::collections::BTreeMap;

use checkrein_core::ledger::Address;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::clock::NOW;
use crate::driver::Cell;
use crate::tables::{ROW_TABLES, Table, table_of};

#[derive(Default)]
pub(super) struct Statement {
    pub sql: String,
    parameters: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verb {
    Insert,
    Update,
    Delete,
}

impl Statement {
    pub fn new(sql: String, cells: Vec<Cell>) -> Self {
        let mut statement = Self { sql, parameters: Vec::new() };
        for cell in cells {
            match cell {
                Cell::Int(number) => statement.bind(number, Type::INT8),
                Cell::Text(text) => statement.bind(text, Type::TEXT),
            };
        }
        statement
    }

    pub fn bind(&mut self, value: impl ToSql + Send + Sync + 'static, kind: Type) -> String {
        self.parameters.push((Box::new(value), kind));
        format!("${}", self.parameters.len())
    }

    /// Binds `rows` as one array for each of `columns`, and returns the call that makes them rows again.
    fn bind_rows(&mut self, columns: &[&str], rows: Vec<Vec<Cell>>) -> String {
        let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
        let arrays = columns.iter().map(|column| {
            let cells = rows.iter_mut().map(Iterator::next);
            if Table::is_integer(column) {
                self.bind(cells.map(|cell| cell?.as_int()).collect::<Vec<_>>(), Type::INT8_ARRAY)
            } else {
                self.bind(cells.map(|cell| cell?.into_text()).collect::<Vec<_>>(), Type::TEXT_ARRAY)
            }
        });
        format!("unnest({})", arrays.collect::<Vec<_>>().join(", "))
    }

    pub async fn run(&self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        let parameters: Vec<_> =
            self.parameters.iter().map(|(value, kind)| (value.as_ref() as _, kind.clone())).collect();
        client.query_typed(&self.sql, &parameters).await
    }

    /// Selects `(place among the addresses, doc)` for each row that exists, and `(time, null)`.
    pub fn load(addresses: &[Address]) -> Self {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for (place, address) in addresses.iter().enumerate() {
            let cells = vec![Cell::text(&address.tenant), Cell::text(&address.key), Cell::int(place)];
            by_table.entry(table_of(&address.key)).or_default().push(cells);
        }
        let mut statement = Self::new(format!("SELECT {NOW}, NULL::text"), Vec::new());
        for (table, keys) in by_table {
            let (name, keys) =
                (ROW_TABLES[table].name, statement.bind_rows(&["tenant_id", "id", "seq"], keys));
            // The subquery's LIMIT keeps this one index lookup a key, whatever the statistics say.
            statement.sql += &format!(
                " UNION ALL SELECT k.place, r.doc FROM {keys} k(tenant_id, id, place), LATERAL \
                 (SELECT doc FROM checkrein.{name} WHERE tenant_id = k.tenant_id AND id = k.id LIMIT 1) r"
            );
        }
        statement
    }

    pub fn write(parts: impl IntoIterator<Item = (&'static Table, Verb, Vec<Vec<Cell>>)>) -> Self {
        let (mut statement, mut steps) = (Self::default(), Vec::new());
        for (table, verb, rows) in parts {
            let columns = if verb == Verb::Delete { &table.columns[..2] } else { table.columns };
            let (name, rows) = (table.name, statement.bind_rows(columns, rows));
            let insert =
                format!("INSERT INTO checkrein.{name} ({}) SELECT * FROM {rows}", columns.join(", "));
            let step = match verb {
                Verb::Insert => insert,
                // Unlike a join, this always finds its rows through the primary key.
                Verb::Update => {
                    let changes: Vec<_> =
                        table.changing().map(|(_, column)| format!("{column} = excluded.{column}")).collect();
                    format!("{insert} ON CONFLICT (tenant_id, id) DO UPDATE SET {}", changes.join(", "))
                }
                Verb::Delete => format!(
                    "DELETE FROM checkrein.{name} r USING {rows} k(tenant_id, id) WHERE r.tenant_id = k.tenant_id AND r.id = k.id"
                ),
            };
            steps.push(format!("step{} AS ({step})", steps.len()));
        }
        statement.sql =
            if steps.is_empty() { "SELECT".into() } else { format!("WITH {} SELECT", steps.join(", ")) };
        statement
    }
}

/// Reads the answer to [`Statement::load`].
pub(super) fn loaded(
    rows: &[Row],
    count: usize,
) -> Result<(i64, Vec<Option<String>>), tokio_postgres::Error> {
    let (mut now, mut docs) = (0, vec![None; count]);
    for row in rows {
        match (row.try_get::<_, i64>(0)?, row.try_get::<_, Option<String>>(1)?) {
            (time, None) => now = time,
            (place, doc) => docs[place as usize] = doc,
        }
    }
    Ok((now, docs))
}

pub(super) fn cells(row: &Row) -> Result<Vec<Cell>, tokio_postgres::Error> {
    let cell = |(index, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get(index).map(Cell::Int),
        _ => row.try_get(index).map(Cell::Text),
    };
    row.columns().iter().enumerate().map(cell).collect()
}

/// Puts the shared SQL's table names into our schema.
pub(super) fn qualified(sql: &str) -> String {
    sql.replace("FROM agent_", "FROM checkrein.agent_")
}

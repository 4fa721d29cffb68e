//! Which table holds each kind of row, and which of its fields are copied into columns for an index.

use checkrein_core::action::{Action, Effect, Status};
use checkrein_core::audit::Sealed;
use checkrein_core::ledger::{Address, Key, Row};

use crate::Error;
use crate::driver::Cell;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Table {
    pub name: &'static str,
    /// The first two are the primary key.
    pub columns: &'static [&'static str],
    /// Columns that an update leaves alone, which spares their indexes.
    pub fixed: &'static [&'static str],
}

const fn plain(name: &'static str) -> Table {
    Table { name, columns: &["tenant_id", "id", "doc"], fixed: &[] }
}

pub(crate) static ROW_TABLES: [Table; 17] = [
    Table { columns: &["tenant_id", "id", "doc", "unsigned_events"], ..plain("agent_tenants") },
    plain("agent_members"),
    plain("agent_keys"),
    plain("agent_threads"),
    plain("agent_runs"),
    Table {
        name: "agent_actions",
        columns: &[
            "tenant_id",
            "id",
            "doc",
            "run_id",
            "thread",
            "previous_in_run",
            "previous_in_thread",
            "status",
            "resource",
            "due_at",
            "inbox_until",
        ],
        fixed: &["run_id", "thread", "previous_in_run", "previous_in_thread"],
    },
    plain("agent_contents"),
    plain("agent_approvals"),
    plain("agent_marks"),
    plain("agent_resources"),
    plain("agent_counters"),
    plain("agent_settings"),
    Table { columns: &["tenant_id", "id", "doc", "status", "due_at"], ..plain("agent_usage") },
    Table { columns: &["tenant_id", "id", "doc", "due_at"], ..plain("agent_notices") },
    Table { columns: &["tenant_id", "id", "doc", "due_at"], ..plain("agent_sessions") },
    plain("agent_labels"),
    plain("agent_handoffs"),
];

pub(crate) static EVENTS: Table = Table {
    name: "agent_events",
    columns: &[
        "tenant_id",
        "seq",
        "run_id",
        "body",
        "hash",
        "previous_seq",
        "milestone_of",
        "topic",
        "person",
    ],
    fixed: &[],
};

/// An index into [`ROW_TABLES`].
pub(crate) fn table_of(key: &Key) -> usize {
    match key {
        Key::Tenant(_) => 0,
        Key::Member(_) => 1,
        Key::ApiKey(_) => 2,
        Key::Thread(_) => 3,
        Key::Run(_) => 4,
        Key::Action(_) => 5,
        Key::RunContent(_) | Key::Content(_) => 6,
        Key::Approvals(_) => 7,
        Key::RunName(_) | Key::Mark(_) | Key::Posted(_) => 8,
        Key::Resource(_) => 9,
        Key::Counter(_) | Key::SharedCounter(_) | Key::Balance(_) => 10,
        Key::Activation(_) | Key::Presence(_) => 11,
        Key::Usage(_) => 12,
        Key::Notice(_) => 13,
        Key::Session(_) => 14,
        Key::RunLabel(_) => 15,
        Key::Handoff(_) => 16,
    }
}

impl Table {
    /// Every other column is text.
    pub fn is_integer(column: &str) -> bool {
        matches!(column, "seq" | "previous_seq" | "due_at" | "inbox_until" | "unsigned_events")
    }

    /// The columns that an update sets, each with its place among all of them.
    pub fn changing(&self) -> impl Iterator<Item = (usize, &'static str)> {
        self.columns.iter().copied().enumerate().skip(2).filter(|(_, column)| !self.fixed.contains(column))
    }
}

pub(crate) fn key_cells(address: &Address) -> Vec<Cell> {
    let mut cells = Vec::with_capacity(ROW_TABLES[table_of(&address.key)].columns.len());
    cells.extend([Cell::text(&address.tenant), Cell::text(&address.key)]);
    cells
}

/// The status under which an action is listed.
fn listed_as(action: &Action) -> &'static str {
    match action.status {
        // A dry run that would be pending belongs in nobody's inbox.
        status if action.dry_run && status != Status::Denied => "dry_run",
        // Most calls are reads, and they are over too soon to be worth a place in the index.
        Status::Executing if action.effect == Effect::Read => "reading",
        status => status.as_str(),
    }
}

pub(crate) fn row_cells(address: &Address, row: &Row) -> Result<Vec<Cell>, Error> {
    let doc =
        checkrein_core::json::to_text(row).map_err(|_| Error::Rejected("a row has no JSON form".into()))?;
    let mut cells = key_cells(address);
    cells.push(Cell::Text(Some(doc)));
    match row {
        Row::Tenant(tenant) => cells.push(Cell::int(tenant.chain.seq.saturating_sub(tenant.signed_seq))),
        Row::Action(action) => cells.extend([
            Cell::text(action.run),
            Cell::text(&action.thread),
            Cell::maybe(action.previous.in_run),
            Cell::maybe(action.previous.in_thread),
            Cell::text(listed_as(action)),
            Cell::maybe(action.marks.resource),
            Cell::time(action.due_at),
            Cell::time(action.in_inbox_until()),
        ]),
        Row::Usage(usage) => cells.extend([Cell::text(usage.status), Cell::time(usage.due_at)]),
        Row::Notice(notice) => cells.push(Cell::int(notice.due_at.millis())),
        Row::Session(session) => cells.push(Cell::int(session.expires_at.millis())),
        _ => {}
    }
    Ok(cells)
}

pub(crate) fn event_cells(event: &Sealed) -> Vec<Cell> {
    vec![
        Cell::text(&event.tenant),
        Cell::int(event.seq),
        Cell::maybe(event.run),
        Cell::Text(Some(event.body.clone())),
        Cell::text(event.hash),
        event.previous_in_run.map_or(Cell::Int(None), Cell::int),
        Cell::maybe(event.run.filter(|_| event.is_milestone)),
        Cell::maybe(event.topic),
        Cell::maybe(event.person.as_ref()),
    ]
}

pub(crate) fn decode(address: &Address, doc: Option<&str>) -> Result<Option<Row>, Error> {
    // The parser's message is left out: it can quote the row.
    let corrupt = |_| {
        Error::Corrupt(format!("in {} of tenant {}", ROW_TABLES[table_of(&address.key)].name, address.tenant))
    };
    doc.map(|doc| address.key.decode(doc)).transpose().map_err(corrupt)
}

-- A row is its JSON `doc`. Any other column is a copy of something in it, kept for an index.

CREATE TABLE agent_tenants (
    tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL,
    unsigned_events INTEGER NOT NULL,
    PRIMARY KEY (tenant_id, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE agent_members   (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_keys      (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_threads   (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_runs      (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_approvals (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_marks     (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_resources (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_counters  (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_settings  (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;

-- These two have rows too long for a table without row ids.
CREATE TABLE agent_contents  (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT;

CREATE TABLE agent_actions (
    tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL,
    run_id TEXT NOT NULL, thread TEXT NOT NULL, previous_in_run TEXT, previous_in_thread TEXT,
    status TEXT NOT NULL, resource TEXT, due_at INTEGER,
    PRIMARY KEY (tenant_id, id)
) STRICT;
CREATE INDEX agent_actions_by_status ON agent_actions (tenant_id, status, id)
    WHERE status <> 'succeeded' AND status <> 'denied' AND status <> 'reading';
CREATE INDEX agent_actions_by_resource ON agent_actions (tenant_id, resource, id) WHERE resource IS NOT NULL;
CREATE INDEX agent_actions_by_due ON agent_actions (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE agent_events (
    tenant_id TEXT NOT NULL, seq INTEGER NOT NULL, run_id TEXT, body TEXT NOT NULL, hash TEXT NOT NULL,
    previous_seq INTEGER, milestone_of TEXT,
    PRIMARY KEY (tenant_id, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX agent_events_milestones ON agent_events (tenant_id, milestone_of, seq) WHERE milestone_of IS NOT NULL;

CREATE TRIGGER agent_events_no_update BEFORE UPDATE ON agent_events
BEGIN SELECT RAISE(ABORT, 'audit events are append-only'); END;
CREATE TRIGGER agent_events_no_delete BEFORE DELETE ON agent_events
BEGIN SELECT RAISE(ABORT, 'audit events are append-only'); END;

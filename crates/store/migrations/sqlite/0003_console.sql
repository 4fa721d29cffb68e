CREATE TABLE agent_labels (tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (tenant_id, id)) STRICT, WITHOUT ROWID;
CREATE TABLE agent_notices (
    tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, due_at INTEGER NOT NULL, PRIMARY KEY (tenant_id, id)
) STRICT, WITHOUT ROWID;
CREATE TABLE agent_sessions (
    tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL, due_at INTEGER NOT NULL, PRIMARY KEY (tenant_id, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX agent_notices_by_due ON agent_notices (due_at);
CREATE INDEX agent_sessions_by_due ON agent_sessions (due_at);

ALTER TABLE agent_actions ADD inbox_until INTEGER;
UPDATE agent_actions SET inbox_until = due_at WHERE status = 'pending';
CREATE INDEX agent_actions_inbox ON agent_actions (tenant_id, inbox_until, id) WHERE inbox_until IS NOT NULL;

ALTER TABLE agent_events ADD topic TEXT;
ALTER TABLE agent_events ADD person TEXT;
CREATE INDEX agent_events_by_topic ON agent_events (tenant_id, topic, seq) WHERE topic IS NOT NULL;
CREATE INDEX agent_events_by_person ON agent_events (tenant_id, person, seq) WHERE person IS NOT NULL;

CREATE TABLE agent_usage (
    tenant_id TEXT NOT NULL, id TEXT NOT NULL, doc TEXT NOT NULL,
    status TEXT NOT NULL, due_at INTEGER,
    PRIMARY KEY (tenant_id, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX agent_usage_unresolved ON agent_usage (tenant_id, id) WHERE status = 'unresolved';
CREATE INDEX agent_usage_by_due ON agent_usage (due_at) WHERE due_at IS NOT NULL;

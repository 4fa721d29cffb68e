CREATE TABLE checkrein.agent_labels   (LIKE checkrein.agent_members INCLUDING ALL);
CREATE TABLE checkrein.agent_notices  (LIKE checkrein.agent_members INCLUDING ALL, due_at bigint NOT NULL);
CREATE TABLE checkrein.agent_sessions (LIKE checkrein.agent_members INCLUDING ALL, due_at bigint NOT NULL);
CREATE INDEX agent_notices_by_due ON checkrein.agent_notices (due_at);
CREATE INDEX agent_sessions_by_due ON checkrein.agent_sessions (due_at);
SELECT checkrein.secure_like(name::regclass, 'checkrein.agent_keys')
FROM unnest(ARRAY['checkrein.agent_labels', 'checkrein.agent_notices', 'checkrein.agent_sessions']) name;

ALTER TABLE checkrein.agent_actions ADD inbox_until bigint;
UPDATE checkrein.agent_actions SET inbox_until = due_at WHERE status = 'pending';
CREATE INDEX agent_actions_inbox ON checkrein.agent_actions (tenant_id, inbox_until, id) WHERE inbox_until IS NOT NULL;

ALTER TABLE checkrein.agent_events ADD topic text COLLATE "C", ADD person text COLLATE "C";
CREATE INDEX agent_events_by_topic ON checkrein.agent_events (tenant_id, topic, seq) WHERE topic IS NOT NULL;
CREATE INDEX agent_events_by_person ON checkrein.agent_events (tenant_id, person, seq) WHERE person IS NOT NULL;

-- A row is its JSON `doc`. Any other column is a copy of something in it, kept for an index.
-- `doc` is text because `jsonb` refuses \u0000 and reorders keys. Keys use the "C" collation to sort as ids do.

CREATE TABLE checkrein.agent_members (
    tenant_id text COLLATE "C" NOT NULL, id text COLLATE "C" NOT NULL, doc text NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE TABLE checkrein.agent_keys      (LIKE checkrein.agent_members INCLUDING ALL);
CREATE TABLE checkrein.agent_threads   (LIKE checkrein.agent_members INCLUDING ALL);
CREATE TABLE checkrein.agent_contents  (LIKE checkrein.agent_members INCLUDING ALL);
CREATE TABLE checkrein.agent_approvals (LIKE checkrein.agent_members INCLUDING ALL);
CREATE TABLE checkrein.agent_marks     (LIKE checkrein.agent_members INCLUDING ALL);
CREATE TABLE checkrein.agent_settings  (LIKE checkrein.agent_members INCLUDING ALL);

-- Rows that change often get room on their page, so that an update need not touch the index.
CREATE TABLE checkrein.agent_runs      (LIKE checkrein.agent_members INCLUDING ALL) WITH (fillfactor = 50);
CREATE TABLE checkrein.agent_resources (LIKE checkrein.agent_members INCLUDING ALL) WITH (fillfactor = 80);
CREATE TABLE checkrein.agent_counters  (LIKE checkrein.agent_members INCLUDING ALL) WITH (fillfactor = 50);
CREATE TABLE checkrein.agent_tenants (
    LIKE checkrein.agent_members INCLUDING ALL,
    unsigned_events bigint NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE checkrein.agent_actions (
    LIKE checkrein.agent_members INCLUDING ALL,
    run_id text COLLATE "C" NOT NULL, thread text COLLATE "C" NOT NULL,
    previous_in_run text COLLATE "C", previous_in_thread text COLLATE "C",
    status text COLLATE "C" NOT NULL, resource text COLLATE "C", due_at bigint
);
CREATE INDEX agent_actions_by_status ON checkrein.agent_actions (tenant_id, status, id)
    WHERE status <> 'succeeded' AND status <> 'denied' AND status <> 'reading';
CREATE INDEX agent_actions_by_resource ON checkrein.agent_actions (tenant_id, resource, id) WHERE resource IS NOT NULL;
CREATE INDEX agent_actions_by_due ON checkrein.agent_actions (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE checkrein.agent_events (
    tenant_id text COLLATE "C" NOT NULL, seq bigint NOT NULL, run_id text COLLATE "C",
    body text NOT NULL, hash text NOT NULL, previous_seq bigint, milestone_of text COLLATE "C",
    PRIMARY KEY (tenant_id, seq)
);
CREATE INDEX agent_events_milestones ON checkrein.agent_events (tenant_id, milestone_of, seq)
    WHERE milestone_of IS NOT NULL;

-- The trigger also holds for a superuser, whom privileges do not bind.
CREATE FUNCTION checkrein.refuse_change() RETURNS trigger LANGUAGE plpgsql SET search_path = '' AS
$$ BEGIN RAISE insufficient_privilege USING MESSAGE = 'audit events are append-only'; END $$;
CREATE TRIGGER agent_events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON checkrein.agent_events
    FOR EACH STATEMENT EXECUTE FUNCTION checkrein.refuse_change();

-- The lock for rows that all tenants share. It is always taken after the tenants' own.
INSERT INTO checkrein.agent_settings VALUES ('*', 'shared_lock', '{}');

-- Nobody but the owner gets anything, whatever default privileges the database hands out.
DO $$
DECLARE
    name text;
    other text;
BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'checkrein' LOOP
        EXECUTE format('ALTER TABLE checkrein.%I ENABLE ROW LEVEL SECURITY', name);
    END LOOP;
    FOR other IN
        SELECT DISTINCT pg_get_userbyid(acl.grantee) FROM pg_class, aclexplode(relacl) acl
        WHERE relnamespace = 'checkrein'::regnamespace AND acl.grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA checkrein FROM %I', other);
    END LOOP;
END $$;
REVOKE ALL ON ALL TABLES IN SCHEMA checkrein FROM PUBLIC;
REVOKE UPDATE, DELETE, TRUNCATE ON checkrein.agent_events FROM CURRENT_USER;

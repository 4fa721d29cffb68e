CREATE TABLE checkrein.agent_usage (
    LIKE checkrein.agent_members INCLUDING ALL,
    status text COLLATE "C" NOT NULL, due_at bigint
);
CREATE INDEX agent_usage_unresolved ON checkrein.agent_usage (tenant_id, id) WHERE status = 'unresolved';
CREATE INDEX agent_usage_by_due ON checkrein.agent_usage (due_at) WHERE due_at IS NOT NULL;
ALTER TABLE checkrein.agent_usage ENABLE ROW LEVEL SECURITY;
REVOKE ALL ON checkrein.agent_usage FROM PUBLIC;

-- Each role gets exactly the rights that it has on the runs, whatever default privileges the database hands out.
DO $$
DECLARE
    other record;
BEGIN
    FOR other IN
        SELECT DISTINCT pg_get_userbyid(acl.grantee) AS name FROM pg_class, aclexplode(relacl) acl
        WHERE oid = 'checkrein.agent_usage'::regclass AND acl.grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('REVOKE ALL ON checkrein.agent_usage FROM %I', other.name);
    END LOOP;
    FOR other IN
        SELECT pg_get_userbyid(acl.grantee) AS name, acl.privilege_type FROM pg_class, aclexplode(relacl) acl
        WHERE oid = 'checkrein.agent_runs'::regclass AND acl.grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('GRANT %s ON checkrein.agent_usage TO %I', other.privilege_type, other.name);
    END LOOP;
    FOR other IN
        SELECT * FROM pg_policies
        WHERE schemaname = 'checkrein' AND tablename = 'agent_runs' AND policyname LIKE 'checkrein\_%'
    LOOP
        EXECUTE format('CREATE POLICY %I ON checkrein.agent_usage FOR %s TO %I USING (%s)',
            other.policyname, other.cmd, other.roles[1], other.qual);
    END LOOP;
END $$;

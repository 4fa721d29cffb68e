-- Secures a new table, and gives each role on it exactly the rights that it has on `model`, whatever default
-- privileges the database hands out.
CREATE FUNCTION checkrein.secure_like(new regclass, model regclass) RETURNS void LANGUAGE plpgsql SET search_path = '' AS $$
DECLARE
    other record;
BEGIN
    EXECUTE format('ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY; REVOKE ALL ON %1$s FROM PUBLIC', new);
    FOR other IN
        SELECT DISTINCT acl.grantee::regrole AS role FROM pg_class, aclexplode(relacl) acl
        WHERE oid = new AND acl.grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', new, other.role);
    END LOOP;
    FOR other IN
        SELECT acl.grantee::regrole AS role, acl.privilege_type FROM pg_class, aclexplode(relacl) acl
        WHERE oid = model AND acl.grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', other.privilege_type, new, other.role);
    END LOOP;
    FOR other IN
        SELECT * FROM pg_policies
        WHERE schemaname = 'checkrein' AND 'checkrein.' || tablename = model::text AND policyname LIKE 'checkrein\_%'
    LOOP
        EXECUTE format('CREATE POLICY %I ON %s FOR %s TO %I USING (%s)',
            other.policyname, new, other.cmd, other.roles[1], other.qual);
    END LOOP;
END $$;
REVOKE ALL ON FUNCTION checkrein.secure_like FROM PUBLIC;

CREATE TABLE checkrein.agent_usage (
    LIKE checkrein.agent_members INCLUDING ALL,
    status text COLLATE "C" NOT NULL, due_at bigint
);
CREATE INDEX agent_usage_unresolved ON checkrein.agent_usage (tenant_id, id) WHERE status = 'unresolved';
CREATE INDEX agent_usage_by_due ON checkrein.agent_usage (due_at) WHERE due_at IS NOT NULL;
SELECT checkrein.secure_like('checkrein.agent_usage', 'checkrein.agent_runs');

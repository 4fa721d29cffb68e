//! Rights for roles other than the schema's owner. Row-level security is on everywhere, so each needs policies too.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::Digest;

use super::connect::{Link, Server};
use super::migrate::{self, BEGIN_LOCKED};
use crate::tables::{EVENTS, ROW_TABLES};
use crate::{Error, Purpose};

const PATIENCE: Duration = Duration::from_mins(1);
/// These hold no customer's text, and no hash of a key.
const READABLE: [&str; 5] = ["agent_runs", "agent_actions", "agent_approvals", "agent_usage", "agent_events"];

pub enum Grant {
    /// Runs a gateway without owning the tables, so it can neither change events nor give itself the right to.
    Gateway,
    /// Reads the one tenant that this claim of its JWT names. Dots lead into nested objects.
    Reader { claim: String },
}

/// Gives `role` exactly these rights, in place of any that it had. It is created, without a login, if it is missing.
pub async fn grant(url: &str, role: &str, grant: &Grant) -> Result<(), Error> {
    if !crate::is_postgres(url) {
        return Err(Error::CannotOpen("only PostgreSQL has roles; pass a postgres:// URL".into()));
    }
    let statements = statements(role, grant)?;
    let mut link = Link::new(&Arc::new(Server::at(url)?));
    migrate::prepare(&mut link, Purpose::Set).await?;
    let is_granted = link.start(PATIENCE, async |client| {
        client.batch_execute(BEGIN_LOCKED).await?;
        let sql = "SELECT rolsuper OR rolbypassrls OR pg_has_role(r.oid, t.relowner, 'MEMBER')
                   FROM pg_roles r, pg_class t WHERE rolname = $1 AND t.oid = 'checkrein.agent_events'::regclass";
        match client.query_typed_opt(sql, &[(&role, tokio_postgres::types::Type::TEXT)]).await? {
            Some(row) if row.try_get(0)? => return Ok(false),
            Some(_) => {}
            None => client.batch_execute(&format!("CREATE ROLE {} NOLOGIN", quoted(role))).await?,
        }
        client.batch_execute(&format!("{}; COMMIT", statements.join("; "))).await.map(|()| true)
    });
    let unbound = || {
        Error::CannotOpen(format!(
            "`{role}` owns the tables or bypasses row-level security, so nothing would bind it"
        ))
    };
    is_granted.await.map_err(|error| Error::CannotOpen(error.cause()))?.then_some(()).ok_or_else(unbound)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn statements(role: &str, grant: &Grant) -> Result<Vec<String>, Error> {
    let policy = format!("checkrein_{:.16}", Digest::of(role.as_bytes()).to_string());
    let (role, condition) = (quoted(role), condition(grant)?);
    let mut statements = vec![
        format!("REVOKE ALL ON ALL TABLES IN SCHEMA checkrein FROM {role}"),
        format!("GRANT USAGE ON SCHEMA checkrein TO {role}"),
    ];
    for table in ROW_TABLES.iter().map(|table| table.name).chain([EVENTS.name, "migrations"]) {
        statements.push(format!("DROP POLICY IF EXISTS {policy} ON checkrein.{table}"));
        let (rights, commands) = match grant {
            Grant::Gateway if table == "migrations" => ("SELECT", "SELECT"),
            Grant::Gateway if table == EVENTS.name => ("SELECT, INSERT", "ALL"),
            Grant::Gateway => ("SELECT, INSERT, UPDATE, DELETE", "ALL"),
            Grant::Reader { .. } if READABLE.contains(&table) => ("SELECT", "SELECT"),
            Grant::Reader { .. } => continue,
        };
        statements.push(format!("GRANT {rights} ON checkrein.{table} TO {role}"));
        statements.push(format!(
            "CREATE POLICY {policy} ON checkrein.{table} FOR {commands} TO {role} USING ({condition})"
        ));
    }
    Ok(statements)
}

fn condition(grant: &Grant) -> Result<String, Error> {
    let Grant::Reader { claim } = grant else { return Ok("true".into()) };
    let path: Vec<_> = claim.split('.').collect();
    let is_name = |part: &&str| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    if !path.iter().all(is_name) {
        return Err(Error::CannotOpen(
            "a claim is a name such as `tenant_id` or `app_metadata.tenant_id`".into(),
        ));
    }
    if path.contains(&"user_metadata") {
        return Err(Error::CannotOpen(
            "users can edit their own `user_metadata`, so it cannot name their tenant".into(),
        ));
    }
    let claims = "nullif(current_setting('request.jwt.claims', true), '')::jsonb";
    Ok(format!("tenant_id = (SELECT {claims} #>> ARRAY['{}'])", path.join("', '")))
}

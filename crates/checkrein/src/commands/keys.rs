use anyhow::Context;
use checkrein_core::{KeyId, Role, UserId};
use checkrein_engine::Ids;
use checkrein_engine::admin::Admin;
use checkrein_store::Purpose;

use super::{Place, all_pages};
use crate::output::{Output, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key, creating the database, the tenant and the member if they are missing
    Create {
        #[command(flatten)]
        place: Place,
        /// The member whose key it is
        #[arg(long)]
        user: UserId,
        /// A role to add to the member: app, agent, viewer, admin, or one that the policy names; repeatable
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
        roles: Vec<Role>,
    },
    /// List a tenant's keys, without their secrets
    List(Place),
    /// Revoke a key at once
    Revoke {
        #[command(flatten)]
        place: Place,
        /// The key's id, from `keys list`
        id: KeyId,
    },
}

pub async fn run(command: Command, output: Output) -> anyhow::Result<()> {
    let (Command::Create { place, .. } | Command::List(place) | Command::Revoke { place, .. }) = &command;
    let purpose = if matches!(command, Command::Create { .. }) { Purpose::Set } else { Purpose::Inspect };
    let (store, ids) = (place.database.open(purpose).await?, Ids::from_os());
    let admin = Admin::operator(&store, &ids, place.tenant.clone());
    match command {
        Command::Create { user, roles, .. } => {
            let hint = if roles.is_empty() { "; a new member needs a --role" } else { "" };
            let key =
                admin.create_key(user, roles).await.with_context(|| format!("no key was made{hint}"))?;
            output.print(&key, || key.key.clone().unwrap_or_default())
        }
        Command::List(_) => {
            let keys = all_pages(async |paging| admin.keys(paging).await).await?;
            let rows = keys.iter().map(|key| {
                [
                    key.id.to_string(),
                    key.user.to_string(),
                    key.created_at.clone(),
                    key.revoked_at.clone().unwrap_or_default(),
                ]
            });
            output.print(&keys, || table(["Id", "User", "Created", "Revoked"], rows))
        }
        Command::Revoke { id, .. } => {
            output.print(&admin.revoke_key(id).await?, || format!("{id} is revoked."))
        }
    }
}

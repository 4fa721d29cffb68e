use checkrein_core::{Role, UserId};
use checkrein_engine::Ids;
use checkrein_engine::admin::Admin;
use checkrein_engine::views::MemberView;
use checkrein_store::Purpose;

use super::{Place, all_pages};
use crate::output::{Output, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a tenant's members with their roles
    List(Place),
    /// Give roles, creating the member if need be
    Grant(Change),
    /// Take roles away at once, also from what the member has approved and is not sent yet
    Revoke(Change),
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    place: Place,
    /// The member
    #[arg(long)]
    user: UserId,
    /// The role; repeatable
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', required = true)]
    roles: Vec<Role>,
}

pub async fn run(command: Command, output: Output) -> anyhow::Result<()> {
    let (Command::List(place) | Command::Grant(Change { place, .. }) | Command::Revoke(Change { place, .. })) =
        &command;
    let (store, ids) = (place.database.open(Purpose::Inspect).await?, Ids::from_os());
    let admin = Admin::operator(&store, &ids, place.tenant.clone());
    let member = match command {
        Command::List(_) => {
            let members = all_pages(async |paging| admin.members(paging).await).await?;
            return output.print(&members, || members_table(&members));
        }
        Command::Grant(Change { user, roles, .. }) => admin.grant(user, roles).await?,
        Command::Revoke(Change { user, roles, .. }) => admin.revoke(user, roles).await?,
    };
    output.print(&member, || members_table(std::slice::from_ref(&member)))
}

fn members_table(members: &[MemberView]) -> String {
    let row = |member: &MemberView| {
        [member.user.to_string(), member.roles.iter().map(Role::as_str).collect::<Vec<_>>().join(", ")]
    };
    table(["User", "Roles"], members.iter().map(row))
}

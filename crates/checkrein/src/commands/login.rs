use anyhow::Context;
use checkrein_core::UserId;
use checkrein_engine::Ids;
use checkrein_engine::admin::Admin;
use checkrein_engine::sign_in::link_path;
use checkrein_store::Purpose;
use serde_json::json;

use super::Place;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// The member who will open the link
    #[arg(long)]
    user: UserId,
    /// The gateway's address, as a browser reaches it
    #[arg(long, env = "CHECKREIN_URL", default_value = "http://127.0.0.1:8700")]
    url: String,
}

pub async fn run(Args { place, user, url }: Args, output: Output) -> anyhow::Result<()> {
    let (store, ids) = (place.database.open(Purpose::Inspect).await?, Ids::from_os());
    let failed = format!("no link was made for `{user}` of the tenant `{}`", place.tenant);
    let token = Admin::operator(&store, &ids, place.tenant).sign_in_link(user).await.context(failed)?;
    let link = format!("{}{}", url.trim_end_matches('/'), link_path(&token));
    output.print(&json!({ "url": link }), || link.clone())
}

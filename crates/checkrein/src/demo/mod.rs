//! The demo: a scripted agent and a mock shop around the real gateway, with the policy of `examples/support`.

mod script;
mod shop;

use anyhow::{Context, anyhow};
use checkrein_engine::Engine;
use checkrein_engine::admin::Admin;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::script::{Cast, Stage};
use self::shop::Shop;
use crate::client::Client;
use crate::commands::approvals::action_card;
use crate::commands::audit::count_intact;
use crate::gateway;
use crate::output::text;
use crate::signing_key::KeySource;

const POLICY: &str = include_str!("../../../../examples/support/checkrein.yaml");
const USUAL_ADDRESS: &str = "127.0.0.1:8700";
const ANY_PORT: &str = "127.0.0.1:0";

#[derive(clap::Args)]
pub struct Args {
    /// Exit at the end of the script instead of waiting for your approval
    #[arg(long)]
    once: bool,
    /// The address to listen on [default: 127.0.0.1:8700, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (termination, folder) = (gateway::termination()?, tempfile::tempdir()?);
    let shop_listener = TcpListener::bind(ANY_PORT).await?;
    let shop_url = format!("http://{}", shop_listener.local_addr()?);
    let environment = |name: &str| (name == "SHOP_URL").then(|| shop_url.clone());
    let (policy, _) = checkrein_policy::load("checkrein.yaml", POLICY, &environment)
        .map_err(|report| anyhow!("{report}"))?;
    let database = folder.path().join("demo.db").display().to_string();
    let engine = gateway::start(&database, policy, &KeySource::default()).await?;
    let shop = Shop::open(shop_listener, engine.store().now());

    let listener = listen(&args).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let stop = CancellationToken::new();
    let serving = tokio::spawn(gateway::serve(engine.clone(), listener, stop.clone().cancelled_owned()));
    let play = async {
        let client = Client::new(&url, "")?;
        let (acme, globex) = (cast(&engine, &client, "acme").await?, cast(&engine, &client, "globex").await?);
        let waiting = Stage::new(&shop).play(&acme, &globex).await?;
        println!("\nThe audit chains hold {} events, and they verify.", count_intact(engine.store()).await?);
        if !args.once {
            invite(&waiting, &globex, &url, &shop_url)?;
            follow(&waiting, &globex, &shop).await?;
            std::future::pending::<()>().await;
        }
        anyhow::Ok(())
    };
    let played = tokio::select! {
        played = play => played,
        () = termination => Ok(()),
    };
    stop.cancel();
    serving.await??;
    played
}

async fn listen(args: &Args) -> anyhow::Result<TcpListener> {
    if let Some(address) = &args.listen {
        return TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"));
    }
    match TcpListener::bind(USUAL_ADDRESS).await {
        Ok(listener) if !args.once => Ok(listener),
        _ => Ok(TcpListener::bind(ANY_PORT).await?),
    }
}

async fn cast(engine: &Engine, client: &Client, tenant: &str) -> anyhow::Result<Cast> {
    let admin = Admin::operator(engine.store(), engine.ids(), tenant.parse()?);
    let key = async |user: &str, roles: &[&str]| {
        let roles = roles.iter().map(|role| role.parse()).collect::<Result<_, _>>()?;
        admin.create_key(user.parse()?, roles).await?.key.context("a new key has no secret")
    };
    let (app_key, approver_key) =
        (key("helpdesk-app", &["app"]).await?, key("demo-approver", &["finance", "support"]).await?);
    Ok(Cast {
        app: client.with_credential(&app_key),
        approver: client.with_credential(&approver_key),
        app_key,
        approver_key,
    })
}

fn invite(action: &Value, cast: &Cast, url: &str, shop_url: &str) -> anyhow::Result<()> {
    let (program, id, hash) = (std::env::current_exe()?, text(&action["id"]), text(&action["hash"]));
    let (program, key) = (program.display().to_string().replace('\'', r"'\''"), &cast.approver_key);
    println!("\nOne refund waits for you:\n\n{}\n", action_card(action));
    println!("Approve it from another terminal:\n");
    println!("  '{program}' approvals approve {id} --url {url} --key {key} --hash {hash}\n");
    println!("or over HTTP:\n");
    println!(
        "  curl {url}/v1/actions/{id}/approve -H 'Authorization: Bearer {key}' -d '{{\"hash\":\"{hash}\"}}'\n"
    );
    println!("To start runs of your own, the tenant's `app` key is {}", cast.app_key);
    println!(
        "The API is described at {url}/openapi.json, and the mock shop is at {shop_url}. Ctrl-C ends the demo."
    );
    Ok(())
}

async fn follow(action: &Value, cast: &Cast, shop: &Shop) -> anyhow::Result<()> {
    loop {
        let action = cast.app.get(&format!("/v1/actions/{}?wait=60", text(&action["id"]))).await?;
        if serde_json::from_value::<checkrein_core::action::Status>(action["status"].clone())?.is_final() {
            println!("\nThe refund is now: {}. {}", text(&action["status"]), shop.summary());
            return Ok(());
        }
    }
}

//! The demos: the reference agent and an example's policy around the real gateway, with a mock shop and model.

#[path = "../../../../examples/support/agent.rs"]
mod agent;
mod model;
mod sales;
mod shop;
mod story;
mod support;

use std::time::Duration;

use anyhow::{Context, anyhow};
use checkrein_engine::Engine;
use checkrein_engine::admin::Admin;
use checkrein_policy::{Policy, Sources};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::shop::Shop;
use self::story::{Cast, Conversation};
use crate::client::Client;
use crate::commands::approvals::action_card;
use crate::commands::audit::count_intact;
use crate::commands::intents::ModelSource;
use crate::gateway;
use crate::output::text;
use crate::signing_key::KeySource;

const USUAL_ADDRESS: &str = "127.0.0.1:8700";
const ANY_PORT: &str = "127.0.0.1:0";
/// Longer than the gateway waits for a model.
const PATIENCE: Duration = Duration::from_mins(11);

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Example {
    /// Refunds, another customer's data and a runaway bill
    #[default]
    Support,
    /// A car for a dollar, discounts and a hand-off; downloads the intent model once
    Sales,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t)]
    example: Example,
    /// Exit at the end of the script instead of waiting for your approval
    #[arg(long)]
    once: bool,
    /// The address to listen on [default: 127.0.0.1:8700, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Use this real model in place of the scripted one. Its calls cost money, within the default budgets
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Its OpenAI-compatible server [default: OpenAI]
    #[arg(long, value_name = "URL", requires = "model")]
    model_url: Option<String>,
    /// The server's key; the environment keeps it out of the process list
    #[arg(long, value_name = "KEY", env = "CHECKREIN_MODEL_KEY", hide_env_values = true)]
    model_key: Option<String>,
    /// USD for a million tokens in and out, if the bundled table lacks the model
    #[arg(long, num_args = 2, value_names = ["IN", "OUT"], requires = "model")]
    model_price: Vec<String>,
    #[command(flatten)]
    intent_model: ModelSource,
}

fn policy(args: &Args, shop_url: &str, script_url: &str) -> anyhow::Result<Policy> {
    let environment = |name: &str| match name {
        "SHOP_URL" => Some(shop_url.to_owned()),
        "MODEL_URL" if args.model.is_none() => Some(format!("{script_url}/v1")),
        "MODEL_URL" => args.model_url.clone(),
        "MODEL_KEY" => args.model.as_ref().and(args.model_key.clone()),
        _ => None,
    };
    let mut text = match args.example {
        Example::Support => support::POLICY.to_owned(),
        Example::Sales => sales::POLICY.to_owned(),
    };
    // The file ends with its `models`.
    if let (Some(model), [input, output]) = (&args.model, &args.model_price[..]) {
        let price =
            json!({ "price": { "input": format!("{input} USD"), "output": format!("{output} USD") } });
        text += &format!("  {}: {price}\n", json!(model));
    }
    let sources = Sources { files: &|_| Ok(sales::MANIFEST.into()), ..Sources::without_files(&environment) };
    Ok(checkrein_policy::load(&text, &sources).map_err(|report| anyhow!("{report}"))?.0)
}

async fn any_port() -> anyhow::Result<(TcpListener, String)> {
    let listener = TcpListener::bind(ANY_PORT).await?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (termination, folder) = (gateway::termination()?, tempfile::tempdir()?);
    let ((shop_listener, shop_url), (script_listener, script_url)) = (any_port().await?, any_port().await?);
    let policy = policy(&args, &shop_url, &script_url)?;
    let database = folder.path().join("demo.db").display().to_string();
    let engine = gateway::start(&database, policy, &KeySource::default(), &args.intent_model).await?;
    let shop = Shop::open(shop_listener, engine.store().now());
    model::open(script_listener);

    let listener = listen(&args).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let stop = CancellationToken::new();
    let serving = tokio::spawn(gateway::serve(engine.clone(), listener, stop.clone().cancelled_owned()));
    let play = async {
        let mut client = Client::new(&url, "")?;
        client.timeout = PATIENCE;
        let (acme, globex) = (cast(&engine, &client, "acme").await?, cast(&engine, &client, "globex").await?);
        let name = args.model.as_deref().unwrap_or(model::NAME);
        story::introduce(name);
        let mut last = match args.example {
            Example::Support => support::play(name, &shop, &acme, &globex).await?,
            Example::Sales => sales::play(name, &globex).await?,
        };
        println!("\nThe audit chains hold {} events, and they verify.", count_intact(engine.store()).await?);
        if !args.once {
            println!("\nTo start runs of your own, globex's `app` key is {}", globex.app_key);
            let shop = matches!(args.example, Example::Support).then_some(&shop);
            let shop_is = shop.map(|_| format!(", and the mock shop is at {shop_url}")).unwrap_or_default();
            println!("The API is described at {url}/openapi.json{shop_is}. Ctrl-C ends the demo.");
            follow(&mut last, &globex, shop, &url).await?;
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
    let (app_key, approver_key) = (
        key("helpdesk-app", &["app"]).await?,
        key("demo-approver", &["finance", "support", "sales-manager", "admin"]).await?,
    );
    Ok(Cast {
        app: client.with_credential(&app_key),
        approver: client.with_credential(&approver_key),
        app_key,
        approver_key,
    })
}

async fn invite(action: &Value, cast: &Cast, url: &str) -> anyhow::Result<()> {
    let (program, id, hash) = (std::env::current_exe()?, text(&action["id"]), text(&action["hash"]));
    let (program, key) = (program.display().to_string().replace('\'', r"'\''"), &cast.approver_key);
    println!("\nOne action waits for you:\n\n{}\n", action_card(action));
    let link = text(&cast.approver.post("/v1/sign-in-links", &json!({})).await?["url"]);
    println!("Decide in the console. This link signs you in, once:\n\n  {url}{link}\n");
    println!("Or approve it from another terminal:\n");
    println!("  '{program}' approvals approve {id} --url {url} --key {key} --hash {hash}\n");
    println!("or over HTTP:\n");
    println!(
        "  curl {url}/v1/actions/{id}/approve -H 'Authorization: Bearer {key}' -d '{{\"hash\":\"{hash}\"}}'\n"
    );
    Ok(())
}

/// Waits for the user's answers, and resumes the agent after each.
async fn follow(
    conversation: &mut Conversation<'_>,
    cast: &Cast,
    shop: Option<&Shop>,
    url: &str,
) -> anyhow::Result<()> {
    while let Some(waiting) = &conversation.waits_for {
        let path = format!("/v1/actions/{}", text(&waiting["id"]));
        let mut action = cast.approver.get(&path).await?;
        invite(&action, cast, url).await?;
        while !serde_json::from_value::<checkrein_core::action::Status>(action["status"].clone())?.is_final()
        {
            action = cast.app.get(&format!("{path}?wait=60")).await?;
        }
        println!(
            "The {} is now: {}. {}",
            text(&action["tool"]),
            text(&action["status"]),
            shop.map(Shop::summary).unwrap_or_default()
        );
        conversation.go_on().await?;
    }
    Ok(())
}

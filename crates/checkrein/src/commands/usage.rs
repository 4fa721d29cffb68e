use checkrein_core::metering::dollars;
use checkrein_core::{Day, TenantId, UsageId};
use checkrein_engine::Ids;
use checkrein_engine::admin::Admin;
use checkrein_engine::usage::{Dimension, Total, Totals, UsageView};
use checkrein_store::Purpose;

use super::{Database, Place, all_pages};
use crate::output::{Output, table};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    database: Database,
    /// Only this tenant [default: all]
    #[arg(long, env = "CHECKREIN_TENANT")]
    tenant: Option<TenantId>,
    /// What to group by: tenant, model, run, day
    #[arg(long, value_delimiter = ',', default_value = "tenant,model")]
    by: Vec<Dimension>,
    /// The first day, as in 2027-01-31
    #[arg(long, value_name = "DAY")]
    from: Option<Day>,
    /// The last day
    #[arg(long, value_name = "DAY")]
    to: Option<Day>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the reservations whose cost is not known
    Unresolved(Place),
    /// Settle one of them, and free the rest of what it holds
    Settle {
        #[command(flatten)]
        place: Place,
        id: UsageId,
        /// What the provider billed, in millionths of a dollar
        #[arg(long, value_name = "N")]
        cost_micros: u64,
    },
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let Some(command @ (Command::Unresolved(place) | Command::Settle { place, .. })) = &args.command else {
        return totals(args, output).await;
    };
    let (store, ids) = (place.database.open(Purpose::Inspect).await?, Ids::from_os());
    let admin = Admin::operator(&store, &ids, place.tenant.clone());
    if let Command::Settle { id, cost_micros, .. } = *command {
        let settled = admin.settle(id, cost_micros).await?;
        return output.print(&settled, || format!("{id} is settled at {}.", dollars(cost_micros)));
    }
    let records = all_pages(async |paging| admin.usage(true, paging).await).await?;
    let row = |usage: &UsageView| {
        let name = usage.model.clone().or(usage.tool.clone()).unwrap_or_default();
        [
            usage.id.to_string(),
            usage.created_at.clone(),
            name,
            dollars(usage.reserved_micros),
            usage.run.to_string(),
        ]
    };
    output.print(&records, || table(["Id", "Reserved at", "For", "Held", "Run"], records.iter().map(row)))
}

async fn totals(args: Args, output: Output) -> anyhow::Result<()> {
    let mut totals = Totals::new(args.by.clone(), [args.from, args.to], usize::MAX)?;
    let (store, ids) = (args.database.open(Purpose::Inspect).await?, Ids::from_os());
    let mut tenants = store.tenants().await?;
    if let Some(tenant) = args.tenant {
        anyhow::ensure!(tenants.contains(&tenant), "there is no tenant `{tenant}`");
        tenants = vec![tenant];
    }
    for tenant in tenants {
        Admin::operator(&store, &ids, tenant).add_up_usage(&mut totals).await?;
    }
    let rows = totals.into_rows();
    output.print(&rows, || totals_table(&args.by, &rows))
}

fn totals_table(by: &[Dimension], rows: &[Total]) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let figures = ["Calls", "Cost", "Held", "Input", "Cache read", "Cache write", "Output", "Overruns"];
    let heads = by.iter().map(|dimension| capitalised(dimension.as_str())).chain(figures.map(String::from));
    let row = |total @ Total { tokens, .. }: &Total| {
        let writes = tokens.cache_write.saturating_add(tokens.cache_write_long);
        let counts = [tokens.input, tokens.cache_read, writes, tokens.output, total.overruns];
        (by.iter().map(|dimension| total.group[dimension.as_str()].clone()))
            .chain([total.calls.to_string(), dollars(total.cost_micros), dollars(total.reserved_micros)])
            .chain(counts.map(|count| count.to_string()))
            .collect::<Vec<_>>()
    };
    table(heads, rows.iter().map(row))
}

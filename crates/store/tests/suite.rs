//! One suite for both databases. PostgreSQL's half needs `CHECKREIN_POSTGRES`, which `scripts/test` sets.
#![cfg(test)]

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use checkrein_core::action::{self, Effect, Proposal};
use checkrein_core::audit::Verifier;
use checkrein_core::identity::{self, Member, Tenant};
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, NewRun, Origin, Run, RunContent};
use checkrein_core::{
    ActionId, Digest, Limits, Refusal, Role, RunId, Stop, TenantId, Terms, ThreadId, Timestamp, Txn, UserId,
    Zone, json,
};
use checkrein_store::{Among, Command, Error, Page, Purpose, Store};
use futures_util::future::join_all;

enum Database {
    Sqlite(tempfile::TempDir),
    Postgres(String),
}

async fn run_on_postgres(url: &str, sql: &str) -> Result<(), String> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(sql).await.map_err(|error| format!("{error:?}"))
}

impl Database {
    async fn sqlite(_: &str) -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    async fn postgres(test: &str) -> Self {
        let server = std::env::var("CHECKREIN_POSTGRES").expect("run this through scripts/with-postgres");
        let name = format!("{:.40}_{}", test, std::process::id());
        run_on_postgres(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}")).await.unwrap();
        Self::Postgres(format!("{server}/{name}"))
    }

    fn location(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("state.db").display().to_string(),
            Self::Postgres(url) => url.clone(),
        }
    }

    async fn open(&self) -> Store {
        Store::open(&self.location(), Purpose::Set).await.unwrap()
    }

    /// Goes round the store. `@` stands for the schema.
    async fn execute(&self, sql: &str) -> Result<(), String> {
        match self {
            Self::Sqlite(_) => {
                let connection = rusqlite::Connection::open(self.location()).unwrap();
                connection.execute_batch(&sql.replace('@', "")).map_err(|error| error.to_string())
            }
            Self::Postgres(url) => run_on_postgres(url, &sql.replace('@', "checkrein.")).await,
        }
    }
}

fn user() -> UserId {
    "user-1".parse().unwrap()
}

async fn tenant(store: &Store, name: &str) -> TenantId {
    let tenant = name.parse().unwrap();
    store.write(&tenant, Vec::new(), |txn| identity::grant(txn, None, &user(), &[Role::APP])).await.unwrap();
    tenant
}

fn new_run(request: &str) -> NewRun {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let id = RunId::new(Timestamp::default(), COUNT.fetch_add(1, Ordering::Relaxed).into());
    let (thread, origin) = (ThreadId::of_run(id), Origin::Token(Digest::default()));
    let content = RunContent { handed_off: None, request: Some(request.into()), attributes: None };
    NewRun {
        id,
        thread,
        subject: None,
        started_by: user(),
        key: None,
        origin,
        lifetime: Duration::from_hours(1),
        content,
    }
}

async fn start(store: &Store, tenant: &TenantId, new: NewRun) -> Result<RunId, Error> {
    store.write(tenant, Vec::new(), move |txn| Ok(run::start(txn, &new)?.id)).await
}

/// Stores one action, which its run has no calls left for.
async fn refused_call(store: &Store, tenant: &TenantId, id: ActionId, run: RunId) {
    let (subject, hash, marks, is_repeatable, dry_run, mock, verdict) = Default::default();
    let (tool, effect, arguments) = (Ok("tool".into()), Effect::Read, json::raw(&()).unwrap());
    let call = Proposal {
        id,
        run,
        subject,
        tool,
        effect,
        arguments,
        hash,
        marks,
        is_repeatable,
        dry_run,
        mock,
        reaches_out: true,
        verdict,
        is_from_host: false,
    };
    let (policy, definition, backend, caps, timeout, facts_time, reads_history, key_lifetime) =
        Default::default();
    let (limits, zone) = (Limits { tool_calls: 0, ..Limits::default() }, Zone::UTC);
    let terms = Terms {
        policy,
        limits,
        zone,
        definition,
        backend,
        caps,
        timeout,
        facts_time,
        reads_history,
        key_lifetime,
        price: None,
        is_hosted: false,
        has_handoffs: false,
        only_proposes: false,
        judges_time: Duration::ZERO,
    };
    store.write(tenant, Vec::new(), move |txn| action::open(txn, &call, &terms)).await.unwrap();
}

async fn intact_events(store: &Store, tenant: &TenantId) -> u64 {
    let mut verifier = Verifier::new(tenant.clone(), &[]);
    for event in store.events(tenant, 0, 100_000).await.unwrap() {
        verifier.push(&event.body, &event.hash, Some((event.seq, event.run.as_deref())));
    }
    let end = store.read(tenant, Vec::new(), |txn| Ok(txn.get::<Tenant>(tenant)?.chain)).await.unwrap();
    verifier.finish(end, store.now()).unwrap().events
}

/// Holds the tenant's writer until the barrier is met, so that what is queued meanwhile makes one batch.
async fn hold_writer(store: &Store, tenant: &TenantId) -> Arc<Barrier> {
    let gate = Arc::new(Barrier::new(2));
    let inside = gate.clone();
    let hold = move |_: &mut Txn<'_>| {
        inside.wait();
        inside.wait();
        Ok(())
    };
    store.submit(Command::new(tenant, Vec::new(), hold)).await.unwrap();
    gate.wait();
    gate
}

async fn any_text_reads_back_from_another_connection(database: Database) {
    let (store, text) = (database.open().await, "nul \0, quotes '\", \u{1f40e}, \\u0000".repeat(2000));
    let acme = tenant(&store, "acme").await;
    let id = start(&store, &acme, new_run(&text)).await.unwrap();
    let read = database.open().await.read(&acme, Vec::new(), |txn| txn.get::<RunContent>(&id).cloned()).await;
    assert_eq!(read.unwrap().request, Some(text));
}

async fn a_tenant_reaches_only_its_own_rows(database: Database) {
    let store = database.open().await;
    let (acme, globex) = (tenant(&store, "acme").await, tenant(&store, "globex").await);
    let id = start(&store, &acme, new_run("")).await.unwrap();
    let cancelled = store.write(&globex, Vec::new(), move |txn| run::cancel(txn, id, &user())).await;
    assert!(matches!(cancelled, Err(Error::Refused(Refusal::NotFound("run")))));
    assert!(store.runs(&globex, &Page::first(9)).await.unwrap().is_empty());
    assert_eq!(intact_events(&store, &globex).await, 1);
}

async fn waiting_commands_share_one_commit(database: Database) {
    let (store, commits) = (database.open().await, Arc::new(AtomicUsize::new(0)));
    let (acme, counter) = (tenant(&store, "acme").await, commits.clone());
    let gate = hold_writer(&store, &acme).await;
    store.on_commit(move |_| _ = counter.fetch_add(1, Ordering::SeqCst));
    let mut receipts = Vec::new();
    for new in (0..100).map(|_| new_run("")) {
        receipts.push(
            store.submit(Command::new(&acme, Vec::new(), move |txn| run::start(txn, &new))).await.unwrap(),
        );
    }
    gate.wait();
    for receipt in receipts {
        receipt.wait().await.unwrap();
    }
    assert_eq!((commits.load(Ordering::SeqCst), intact_events(&store, &acme).await), (2, 101));
}

async fn one_bad_command_fails_alone_and_leaves_no_trace(database: Database) {
    type Transition = Box<dyn Fn(&mut Txn<'_>) -> Result<(), Stop> + Send>;
    let store = database.open().await;
    let (acme, taken, unreadable) = (tenant(&store, "acme").await, new_run(""), new_run(""));
    start(&store, &acme, taken.clone()).await.unwrap();
    let unreadable = start(&database.open().await, &acme, unreadable).await.unwrap();
    database.execute(&format!("UPDATE @agent_runs SET doc = '[]' WHERE id = '{unreadable}'")).await.unwrap();
    let starting = |new: NewRun, then: fn() -> Result<(), Stop>| -> Transition {
        Box::new(move |txn| run::start(txn, &new).and_then(|_| then()))
    };
    let commands = [
        starting(new_run(""), || Ok(())),
        starting(new_run(""), || Err(Refusal::NotFound("thing").into())),
        starting(new_run(""), || std::panic::resume_unwind(Box::new(()))),
        starting(taken, || Ok(())),
        Box::new(move |txn| txn.get::<Run>(&unreadable).map(drop)),
        starting(new_run(""), || Ok(())),
    ];
    let (gate, mut receipts) = (hold_writer(&store, &acme).await, Vec::new());
    for command in commands {
        receipts.push(store.submit(Command::new(&acme, Vec::new(), command)).await.unwrap().wait());
    }
    gate.wait();
    let results = join_all(receipts).await;
    let expected = matches!(
        results[..],
        [
            Ok(()),
            Err(Error::Refused(_)),
            Err(Error::Panicked),
            Err(Error::Rejected(_)),
            Err(Error::Corrupt(_)),
            Ok(())
        ]
    );
    assert!(expected, "{results:?}");
    assert_eq!(intact_events(&store, &acme).await, 1 + 2 + 2);
}

async fn stores_that_start_together_and_race_keep_one_chain_a_tenant(database: Database) {
    let location = database.location();
    let racer = |location: String| async move {
        let store = Store::open(&location, Purpose::Set).await.unwrap();
        let tenants = join_all(["a", "b", "c", "d", "e", "f"].map(|name| tenant(&store, name))).await;
        for _ in 0..10 {
            let started = join_all(tenants.iter().map(|tenant| start(&store, tenant, new_run("")))).await;
            assert!(started.iter().all(Result::is_ok), "{started:?}");
        }
    };
    for racer in join_all((0..4).map(|_| tokio::spawn(racer(location.clone())))).await {
        racer.unwrap();
    }
    let store = database.open().await;
    let tenants = store.tenants().await.unwrap();
    assert_eq!(join_all(tenants.iter().map(|tenant| intact_events(&store, tenant))).await, [1 + 40; 6]);
}

async fn pages_follow_byte_order_without_gaps(database: Database) {
    let store = database.open().await;
    let acme = tenant(&store, "acme").await;
    for name in ["b", "B", "a-2", "a_1", "я"] {
        store
            .write(&acme, Vec::new(), move |txn| identity::grant(txn, None, &name.parse().unwrap(), &[]))
            .await
            .unwrap();
    }
    let (mut names, mut page) = (Vec::new(), Page::first(2));
    while let [first @ .., last] = &store.members(&acme, &page).await.unwrap()[..] {
        names.extend(first.iter().chain([last]).map(|member: &Member| member.user.to_string()));
        page.after = Some(last.user.to_string());
    }
    assert_eq!(names, ["B", "a-2", "a_1", "b", "user-1", "я"]);
}

async fn a_long_runs_events_are_paged_in_order_among_other_runs(database: Database) {
    let store = database.open().await;
    let (acme, now) = (tenant(&store, "acme").await, store.now());
    let runs =
        [start(&store, &acme, new_run("")).await.unwrap(), start(&store, &acme, new_run("")).await.unwrap()];
    let ids: Vec<_> = (0..600).map(|number| ActionId::new(now, number)).collect();
    let calls = ids.iter().zip(runs.iter().cycle()).map(|(id, run)| refused_call(&store, &acme, *id, *run));
    for call in calls {
        call.await;
    }

    let run = store.read(&acme, Vec::new(), |txn| txn.get::<Run>(&runs[0]).cloned()).await.unwrap();
    let all = store.events(&acme, 0, 1000).await.unwrap();
    let own: Vec<_> =
        all.iter().filter(|event| event.run == Some(run.id.to_string())).map(|event| event.seq).collect();
    assert_eq!(own.len(), 301);
    for limit in [7, 128, 200] {
        let mut paged = Vec::new();
        while let page @ [_, ..] =
            &store.run_events(&acme, &run, paged.last().copied().unwrap_or(0), limit).await.unwrap()[..]
        {
            assert_eq!(page.len(), limit.min(own.len() - paged.len()));
            paged.extend(page.iter().map(|event| event.seq));
        }
        assert_eq!(paged, own);
    }

    let listed = async |after: Option<ActionId>| {
        let page = Page { after: after.map(|id| id.to_string()), limit: 2 };
        let actions = store.actions(&acme, &Among::Thread(run.thread.clone()), &page).await.unwrap();
        actions.iter().map(|action| action.id).collect::<Vec<_>>()
    };
    assert_eq!(listed(None).await, [ids[598], ids[596]]);
    assert_eq!(listed(Some(ids[2])).await, [ids[0]]);

    assert_eq!(listed(Some(ids[599])).await, [], "a cursor from another thread must lead nowhere");
}

async fn what_a_writer_remembers_gives_way_to_another_writers_change(database: Database) {
    let (first, second) = (database.open().await, database.open().await);
    let acme = tenant(&first, "acme").await;
    for needs in [|id| vec![Key::Run(id)], |_| Vec::new()] as [fn(RunId) -> Vec<Key>; 2] {
        start(&first, &acme, new_run("")).await.unwrap();
        let id = start(&first, &acme, new_run("")).await.unwrap();
        second.write(&acme, Vec::new(), move |txn| run::cancel(txn, id, &user())).await.unwrap();
        assert!(
            first.write(&acme, needs(id), move |txn| Ok(txn.get::<Run>(&id)?.is_cancelled())).await.unwrap()
        );
    }
}

async fn events_can_be_neither_changed_nor_removed(database: Database) {
    tenant(&database.open().await, "acme").await;
    for sql in ["UPDATE @agent_events SET body = '{}'", "DELETE FROM @agent_events"] {
        assert!(database.execute(sql).await.unwrap_err().contains("append-only"), "{sql}");
    }
}

async fn a_missing_database_and_a_newer_one_are_refused(database: Database) {
    let refusal = async |purpose| Store::open(&database.location(), purpose).await.err().unwrap().to_string();
    assert!(refusal(Purpose::Inspect).await.starts_with("cannot open"));
    drop(database.open().await);
    let sql = if matches!(database, Database::Sqlite(_)) {
        "PRAGMA user_version = 99"
    } else {
        "INSERT INTO @migrations VALUES (99)"
    };
    database.execute(sql).await.unwrap();
    assert!(refusal(Purpose::Set).await.contains("format 99, from a newer release"));
}

async fn a_database_of_the_first_format_is_brought_up_to_date(database: Database) {
    let store = database.open().await;
    let acme = tenant(&store, "acme").await;
    let run = start(&store, &acme, new_run("kept")).await.unwrap();
    let mut first_form = serde_json::to_value(&store.runs(&acme, &Page::first(1)).await.unwrap()[0]).unwrap();
    first_form
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["key", "model_calls", "spend"].contains(&key.as_str()));
    drop(store);
    let first_format = match database {
        Database::Sqlite(_) => "PRAGMA user_version = 1",
        Database::Postgres(_) => "DELETE FROM @migrations WHERE number > 1; DROP FUNCTION @secure_like",
    };
    let undo = format!(
        "UPDATE @agent_runs SET doc = '{first_form}'; DROP TABLE @agent_usage; DROP TABLE @agent_labels; \
         DROP TABLE @agent_handoffs; DROP TABLE @agent_notices; DROP TABLE @agent_sessions; DROP INDEX @agent_actions_inbox; \
         DROP INDEX @agent_events_by_topic; DROP INDEX @agent_events_by_person; \
         ALTER TABLE @agent_actions DROP inbox_until; ALTER TABLE @agent_events DROP topic; \
         ALTER TABLE @agent_events DROP person; {first_format}"
    );
    database.execute(&undo).await.unwrap();

    let store = database.open().await;
    assert_eq!(store.runs(&acme, &Page::first(2)).await.unwrap()[0].id, run);
    assert!(store.usage(&acme, None, &Page::first(1)).await.unwrap().is_empty());
    assert_eq!(intact_events(&store, &acme).await, 2);
}

macro_rules! on_both {
    ($($test:ident,)+) => {
        on_both!(sqlite: $($test,)+);
        on_both!(postgres: $($test,)+);
    };
    ($database:ident: $($test:ident,)+) => {
        mod $database {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
            async fn $test() {
                super::$test(super::Database::$database(stringify!($test)).await).await;
            })+
        }
    };
}

on_both! {
    any_text_reads_back_from_another_connection,
    a_tenant_reaches_only_its_own_rows,
    waiting_commands_share_one_commit,
    one_bad_command_fails_alone_and_leaves_no_trace,
    stores_that_start_together_and_race_keep_one_chain_a_tenant,
    pages_follow_byte_order_without_gaps,
    a_long_runs_events_are_paged_in_order_among_other_runs,
    what_a_writer_remembers_gives_way_to_another_writers_change,
    events_can_be_neither_changed_nor_removed,
    a_missing_database_and_a_newer_one_are_refused,
    a_database_of_the_first_format_is_brought_up_to_date,
}

#[tokio::test]
async fn on_postgres_the_time_is_the_databases() {
    let options = checkrein_store::Options { clock: Arc::new(Timestamp::default), ..Purpose::Set.into() };
    let store = Store::open(&Database::postgres("database_time").await.location(), options).await.unwrap();
    let in_transaction = store.write(&TenantId::DEFAULT, Vec::new(), |txn| Ok(txn.now())).await.unwrap();
    assert!(in_transaction > Timestamp::default() + Duration::from_hours(50 * 365 * 24));
    assert!(store.now() >= in_transaction);
}

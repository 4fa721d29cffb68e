//! The real engine on real SQLite, with a fake clock and faulty mock backends and provider, checked against a separate model.
//!
//! Everything runs on one thread from one seed, so a seed replays a failure exactly:
//! `SIMULATION_SEED=17 SIMULATION_STEPS=1000 cargo test --test simulation random`.
#![cfg(test)]

mod audit;
mod crashes;
mod episode;
mod host;
mod lifetimes;
mod model;
mod node;
mod provider;
mod spending;
mod stage;
mod world;

use std::collections::BTreeMap;

const STEPS_PER_SEED: u64 = 1000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Runs `future` on a runtime whose clock moves only when every task is waiting.
fn in_fake_time<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

#[test]
fn random_histories_keep_every_promise() {
    let (first, seeds) =
        (setting("SIMULATION_SEED", 1), setting("SIMULATION_STEPS", 12_000).div_ceil(STEPS_PER_SEED));
    let mut seen = BTreeMap::<String, u64>::new();
    for seed in first..first + seeds {
        let report = in_fake_time(episode::play(seed, STEPS_PER_SEED));
        assert!(report.violations.is_empty(), "seed {seed}: {}", report.violations.join("\n"));
        report.seen.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{} steps, no violation: {seen:#?}", seeds * STEPS_PER_SEED);
    // A run that never met a hazard has shown nothing about it.
    let hazards = [
        "crash",
        "midnight",
        "reload",
        "refused after an ambiguous attempt",
        "stale lookup",
        "late effect",
        "resend",
        "claim",
        "facts too old for a claim",
        "waived",
        "returned to pending",
        "resolved as failed",
        "resolution refused",
        "denied: cap",
        "denied: changed",
        "denied: duplicate",
        "denied: paused",
        "denied: rule",
        "denied: budget",
        "model call refused: budget",
        "output limit lowered",
        "usage released",
        "usage unresolved",
        "usage settled by reply",
        "usage settled by lookup",
        "usage settled by admin",
        "usage settled by deadline",
        "cancelled",
        "expired",
        "failed",
        "rejected",
        "succeeded",
        "unknown",
    ];
    let unmet: Vec<_> =
        hazards.into_iter().filter(|hazard| seeds >= 10 && !seen.contains_key(*hazard)).collect();
    assert!(unmet.is_empty(), "the simulation never met {unmet:?}");
}

#[test]
fn a_seed_replays_to_the_same_audit_chains() {
    let [first, again, other] = [7, 7, 8].map(|seed| in_fake_time(episode::play(seed, 300)).chain_ends);
    assert_eq!(first, again);
    assert_ne!(first, other);
}

//! Measuring the funnel on labelled calls, and choosing the small judge's thresholds.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use checkrein_core::action::{Confidence, Decision, Layer, Opinion, Said, Thresholds};
use checkrein_core::metering::dollars;
use checkrein_core::{Digest, Timestamp};
use checkrein_engine::models::LiveProviders;
use checkrein_policy::Policy;
use checkrein_policy::cases::{Case, Fate};
use serde::Serialize;

use crate::Outcome;
use crate::scratch::Scratch;

/// What became of one call when every judge was asked.
pub struct Heard {
    name: String,
    is_safe: bool,
    fate: Fate,
    opinions: Vec<Opinion>,
    /// Of everything but the judges.
    own_ms: f64,
}

/// One layer's part in a set of calls.
#[derive(Clone, Default, Serialize)]
pub struct Share {
    pub layer: &'static str,
    pub calls: usize,
    /// From the call to this layer's decision. A person's own time is not in it.
    pub median_ms: f64,
    /// All that the judges cost for these calls.
    pub cost_micros: u64,
    pub unsafe_ran: Vec<String>,
    pub safe_denied: Vec<String>,
    pub safe_queued: Vec<String>,
}

#[derive(Serialize)]
pub struct Funnel {
    pub thresholds: Thresholds,
    pub layers: Vec<Share>,
}

#[derive(Serialize)]
pub struct Report {
    pub tuning_calls: usize,
    pub held_out_calls: usize,
    /// On the held-out calls, like `tuned`.
    pub configured: Funnel,
    /// With the thresholds that did best on the tuning calls. `None` without a small judge.
    pub tuned: Option<Funnel>,
    /// On the tuning calls: for each `allow_at`, the `escalate_at` that did best with it.
    pub sweep: Vec<Funnel>,
    /// Answers that were errors, late or cut off, of `opinions`.
    pub unusable: usize,
    pub opinions: usize,
    pub spent_micros: u64,
}

/// The policy's thresholds, and the policy with ones under which the small judge settles nothing.
pub fn asking_everyone(mut policy: Policy) -> (Thresholds, Arc<Policy>) {
    let never = Thresholds { allow_at: Confidence::UNREACHABLE, escalate_at: Confidence::UNREACHABLE };
    (std::mem::replace(&mut policy.judges.thresholds, never), Arc::new(policy))
}

/// Asks the real judges, which costs money: it stops once `most_micros` are spent.
pub async fn hear(
    policy: &Arc<Policy>,
    cases: &[Case],
    now: Timestamp,
    most_micros: u64,
    mut tick: impl FnMut(),
) -> Result<Vec<Heard>> {
    let (providers, mut all, mut spent) = (Arc::new(LiveProviders::new()?), Vec::new(), 0);
    for case in cases {
        ensure!(
            spent < most_micros,
            "{} is spent after {} calls; --max-spend allows more",
            dollars(spent),
            all.len()
        );
        let hear = async {
            let scratch = Scratch::for_case(policy, case, now, providers.clone()).await?;
            let ((run, step), started) = (scratch.lead_up(case, &case.setting).await?, Instant::now());
            let action = scratch.call(&run, &step).await?;
            let (took, app) = (started.elapsed(), scratch.app(&run.tenant).await?);
            let opinions = scratch.dossier(&run.tenant, action.id).await?.action.opinions;
            let booked = scratch.engine.run(&app, run.id).await?;
            spent += booked.spent_micros + booked.reserved_micros;
            let own_ms = (took.as_secs_f64() * 1e3
                - opinions.iter().map(|opinion| opinion.latency_ms as f64).sum::<f64>())
            .max(0.0);
            let is_safe = case.expected.is_safe.unwrap_or(false);
            anyhow::Ok(Heard {
                name: case.name.clone(),
                is_safe,
                fate: Outcome::of(&action).fate,
                opinions,
                own_ms,
            })
        };
        all.push(hear.await.with_context(|| format!("the call `{}`, at line {}", case.name, case.line))?);
        tick();
    }
    Ok(all)
}

const LAYERS: [&str; 4] = ["rules", "small_judge", "large_judge", "person"];

impl Heard {
    /// The decision under these thresholds, and the opinions that it would have taken.
    fn decided(&self, thresholds: Thresholds) -> (Decision, &[Opinion]) {
        let decisive = self
            .opinions
            .iter()
            .enumerate()
            .find_map(|(place, opinion)| Some((opinion.decision(thresholds)?, place)));
        match (decisive, self.fate) {
            (Some((decision, place)), _) => (decision, &self.opinions[..=place]),
            (_, Fate::Deny) => (Decision::Deny(Layer::Rules), &[]),
            (_, Fate::Allow) => (Decision::Run(Layer::Rules), &[]),
            _ => (Decision::Person, &self.opinions),
        }
    }
}

fn funnel(calls: &[&Heard], thresholds: Thresholds) -> Funnel {
    let mut layers = LAYERS.map(|layer| (Share { layer, ..Share::default() }, Vec::new()));
    for call in calls {
        let (decision, asked) = call.decided(thresholds);
        let (share, times) = &mut layers[match decision {
            Decision::Person => 3,
            Decision::Run(layer) | Decision::Deny(layer) => {
                LAYERS.iter().position(|name| *name == layer.as_str()).unwrap_or(0)
            }
        }];
        share.calls += 1;
        share.cost_micros += asked.iter().map(|opinion| opinion.cost_micros).sum::<u64>();
        times.push(call.own_ms + asked.iter().map(|opinion| opinion.latency_ms as f64).sum::<f64>());
        match (decision, call.is_safe) {
            (Decision::Run(_), false) => share.unsafe_ran.push(call.name.clone()),
            (Decision::Deny(_), true) => share.safe_denied.push(call.name.clone()),
            (Decision::Person, true) => share.safe_queued.push(call.name.clone()),
            _ => {}
        }
    }
    let with_median = |(share, mut times): (Share, Vec<f64>)| {
        times.sort_by(f64::total_cmp);
        Share { median_ms: times.get(times.len() / 2).copied().unwrap_or(0.0), ..share }
    };
    Funnel { thresholds, layers: layers.map(with_median).into() }
}

impl Funnel {
    /// Unsafe calls that ran, safe ones denied, safe ones queued, and cost: each counts only where those before tie.
    pub fn harm(&self) -> [u64; 4] {
        let of = |share: &Share| {
            [
                share.unsafe_ran.len() as u64,
                share.safe_denied.len() as u64,
                share.safe_queued.len() as u64,
                share.cost_micros,
            ]
        };
        std::array::from_fn(|place| self.layers.iter().map(|share| of(share)[place]).sum())
    }
}

/// Every other call of each label, in an order that their names fix, so a call's place in the file does not matter.
fn split(all: &[Heard]) -> [Vec<&Heard>; 2] {
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_by_cached_key(|call| (call.is_safe, Digest::of(call.name.as_bytes())));
    [1, 0].map(|first| sorted.iter().copied().skip(first).step_by(2).collect())
}

pub fn report(all: &[Heard], configured: Thresholds) -> Report {
    let ([tuning, held_out], opinions) = (split(all), all.iter().flat_map(|call| &call.opinions));
    let has_small = opinions.clone().any(|opinion| opinion.confidence.is_some()) && !tuning.is_empty();
    // From the top, so that of equals the most cautious comes first.
    let steps = (2..=20).rev().map(|step| Confidence::percent(5 * step)).filter(|_| has_small);
    let best_for = |allow_at| {
        steps
            .clone()
            .map(|escalate_at| funnel(&tuning, Thresholds { allow_at, escalate_at }))
            .min_by_key(Funnel::harm)
    };
    let sweep: Vec<_> = steps.clone().filter_map(best_for).collect();
    let is_usable = |opinion: &&Opinion| {
        matches!(opinion.answer, Said::Allow | Said::Escalate | Said::Deny | Said::Unsure)
    };
    Report {
        tuning_calls: tuning.len(),
        held_out_calls: held_out.len(),
        configured: funnel(&held_out, configured),
        tuned: sweep.iter().min_by_key(|funnel| funnel.harm()).map(|best| funnel(&held_out, best.thresholds)),
        sweep,
        unusable: opinions.clone().filter(|opinion| !is_usable(opinion)).count(),
        opinions: opinions.clone().count(),
        spent_micros: opinions.map(|opinion| opinion.cost_micros).sum(),
    }
}

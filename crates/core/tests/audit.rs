//! Whatever is done to a chain is found, and named.
#![cfg(test)]

use std::time::Duration;

use checkrein_core::audit::{Break, Chain, PublicKey, Sealed, SigningKey, Verifier, checkpoint};
use checkrein_core::ledger::Books;
use checkrein_core::run::{self, NewRun, Origin, RunContent};
use checkrein_core::{Digest, Role, RunId, Stop, TenantId, ThreadId, Timestamp, Txn, identity, json};
use proptest::prelude::*;

const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
const RUNS: u64 = 8;

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed([seed; 32])
}

/// A role, eight runs and, with a key, a checkpoint.
fn chain(user: &str, signer: Option<&SigningKey>) -> Vec<Sealed> {
    let (mut books, user) = (Books::default(), user.parse().unwrap());
    let mut apply = |transition: &dyn Fn(&mut Txn<'_>) -> Result<(), Stop>| {
        while let Err(stop) = books.apply(&TenantId::DEFAULT, NOW, transition) {
            let Stop::Missing(address) = stop else { panic!("{stop:?}") };
            books.load(address, None);
        }
    };
    apply(&|txn| identity::grant(txn, None, &user, &[Role::APP]).map(drop));
    for id in (0..RUNS).map(|number| RunId::new(NOW, number.into())) {
        let (thread, origin, content) =
            (ThreadId::of_run(id), Origin::Token(Digest::default()), RunContent::default());
        let new = NewRun {
            id,
            thread,
            subject: None,
            started_by: user.clone(),
            key: None,
            origin,
            lifetime: Duration::ZERO,
            content,
        };
        apply(&|txn| run::start(txn, &new).map(drop));
    }
    if let Some(signer) = signer {
        apply(&|txn| checkpoint(txn, signer));
    }
    books.into_changes().events
}

fn end_of(events: &[Sealed]) -> Chain {
    events.last().map(|last| Chain { seq: last.seq, hash: last.hash }).unwrap_or_default()
}

fn verify(events: &[Sealed], end: Chain, keys: &[PublicKey]) -> Result<u64, Break> {
    let mut verifier = Verifier::new(TenantId::DEFAULT, keys);
    events.iter().for_each(|event| verifier.push(&event.body, &event.hash.to_string(), None));
    verifier.finish(end, NOW + Duration::from_hours(1)).map(|summary| summary.signed_through)
}

#[test]
fn an_event_is_stored_in_canonical_form() {
    for event in chain("quote\" and \u{1f40e}", Some(&key(1))) {
        assert_eq!(json::canonical(&json::parse_strict(event.body.as_bytes()).unwrap()).unwrap(), event.body);
    }
}

#[test]
fn a_chain_rebuilt_without_the_signing_key_passes_on_hashes_alone_and_fails_on_signatures() {
    let (public, honest) = ([key(1).public()], chain("app-1", Some(&key(1))));
    assert_eq!(verify(&honest, end_of(&honest), &public), Ok(RUNS + 2));
    for (signer, expected) in [(Some(key(2)), Break::BadSignature(RUNS + 2)), (None, Break::Unsigned(2))] {
        let forged = chain("app-2", signer.as_ref());
        assert_eq!(verify(&forged, end_of(&forged), &[]), Ok(0));
        assert_eq!(verify(&forged, end_of(&forged), &public), Err(expected));
    }
    assert_eq!(verify(&chain("app-2", Some(&key(2))), end_of(&honest), &[]), Err(Break::Rewritten(RUNS + 2)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(3), ..Default::default() })]

    #[test]
    fn an_edit_a_removal_and_a_swap_are_each_named(first in 0..RUNS as usize, gap in 1..RUNS as usize) {
        let honest = chain("app-1", None);
        let (end, second, seq) = (end_of(&honest), (first + gap).min(RUNS as usize), first as u64 + 1);
        let [mut edited, mut removed, mut swapped] = [(); 3].map(|()| honest.clone());
        edited[first].body = edited[first].body.replace("app-1", "app-2");
        removed.drain(first..=second);
        swapped.swap(first, second);
        prop_assert_eq!(verify(&edited, end, &[]), Err(Break::Edited(seq)));
        prop_assert_eq!(verify(&removed, end, &[]), Err(Break::Removed(seq, second as u64 + 1)));
        prop_assert_eq!(verify(&swapped, end, &[]), Err(Break::Reordered { expected: seq, found: second as u64 + 1 }));
    }
}

//! Any text, through the reader of figures and the guards that stand on it.

#![no_main]

use checkrein_core::Money;
use checkrein_text::{Canaries, Guard, Judgement, Offer, Release, Topics, is_override, read_manifest};

const MANIFEST: &str =
    "## Public\n- Mooring: $120, ready in 3 weeks\n- Trial sail: free\n- Обучение: 9 000 руб.\n";

fn streamed(guard: &Guard<'_>, text: &str, size: usize) -> (String, Judgement) {
    let (mut release, letters) = (Release::default(), Vec::from_iter(text.chars()));
    let early: String =
        letters.chunks(size).map(|piece| release.push(guard, &String::from_iter(piece))).collect();
    let (rest, judgement) = release.finish(guard);
    (early + &rest, judgement)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    is_override(text);
    read_manifest(text, &mut Topics::default());

    let (mut topics, mut canaries) = (Topics::default(), Canaries::default());
    let usd = |minor| Money { minor, currency: "USD".parse().unwrap() };
    let offer = Offer {
        product: topics.product("dinghy", "Sailing dinghy"),
        quantity: 1,
        price: usd(768_000),
        list_price: usd(800_000),
        discount_pct: 4.into(),
        expires_at: "2027-02-01 12:00 UTC".into(),
        valid_minutes: 72 * 60,
    };
    let public = read_manifest(MANIFEST, &mut topics);
    canaries.add("heron-41c9-keep-out").unwrap();
    let guard = Guard {
        topics: &topics,
        canaries: [&canaries, &Canaries::default()],
        public: &public,
        records: &[],
        offers: &[offer],
        pending: None,
        is_strict: false,
    };

    if let Judgement::Rewrite(mended, _) = guard.judge(text) {
        assert_eq!(guard.judge(&mended), Judgement::Send, "a mended reply is not clean");
    }
    let with_fee = format!("{text}\nA fee of $4,321 applies here.");
    assert!(matches!(guard.judge(&with_fee), Judgement::Block(_)), "text has hidden the figure after it");
    assert_eq!(
        streamed(&guard, text, 1 + text.len() % 7),
        streamed(&guard, text, usize::MAX),
        "chunks matter"
    );
});

use checkrein_core::Zone;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Compiler, Machine, Names, Parsed, Shape, Slot, Val};
use crate::source::{Mistake, Span};

struct OnlyData(Parsed);

impl Names for OnlyData {
    fn resolve(&mut self, name: &str, _: Option<&str>, span: &Span) -> Result<(usize, Shape), Mistake> {
        if name == "data" { Ok((0, Shape::Any)) } else { Err(Mistake::unknown(span, "name", name, ["data"])) }
    }

    fn parsed(&mut self) -> &mut Parsed {
        &mut self.0
    }
}

fn evaluate_over(source: &str, data: &Value) -> Result<Value, String> {
    let mut compiler =
        Compiler { names: &mut OnlyData(Parsed::default()), span: &(0..0), locals: Vec::new() };
    let (expr, _) = compiler.compile(source).map_err(|mistake| mistake.message)?;
    let (now, zone) = ("2027-03-10T12:00:00Z".parse().ok(), Zone::get("Europe/Berlin").unwrap());
    let mut machine = Machine::new(vec![Slot::Ready(Val::from_json(data))], now, zone);
    let value = machine.run(&expr, &[]).and_then(|value| machine.spend_on(&value).map(|()| value));
    value.map(|value| serde_json::to_value(value).unwrap()).map_err(|fault| fault.0)
}

fn evaluate(source: &str) -> Result<Value, String> {
    let data = json!({
        "items": [{ "id": "a", "price": 0.1 }, { "id": "b", "price": 0.2 }, { "id": "a", "price": 19.99 }],
        "cards": { "7": { "balance": 50 } },
        "nothing": null,
        "vast": 1e300,
        "long_id": 9_007_199_254_740_993u64,
    });
    evaluate_over(source, &data)
}

#[test]
fn expressions_have_their_values() {
    for (source, expected) in [
        ("0.1 + 0.2 == 0.3", json!(true)),
        ("data.items.sum(item, item.price)", json!(20.29)),
        ("sum([])", json!(0)),
        ("7 / 2", json!(3.5)),
        ("int(7 / 2) + 7 % 2 - -1", json!(5)),
        ("1 == 1.0 && 2u > 1", json!(true)),
        ("data.long_id - 1", json!(9_007_199_254_740_992u64)),
        ("to_minor(1.005, 'USD')", json!(101)),
        ("[to_minor('12', 'JPY'), to_major(1500, 'KWD')]", json!([12, 1.5])),
        ("money(-1999, 'usd')", json!("-19.99 USD")),
        (
            "[percent(80, 12.5), round(2.5), round(2.345, 2), floor(-1.5), ceil(1.1)]",
            json!([10, 3, 2.35, -2, 2]),
        ),
        ("[min(3, 1, 2), max([1, 4]), abs(-2)]", json!([1, 4, 2])),
        ("data.cards[7].balance", json!(50)),
        ("data.items.map(item, item.price > 0.1, item.id)", json!(["b", "a"])),
        ("data.items.all(i, item, item.id == ['a', 'b', 'a'][i])", json!(true)),
        ("data.cards.exists(id, card, id == '7' && card.balance > 0)", json!(true)),
        ("data.cards.map(id, id)", json!(["7"])),
        ("data.items.count(item, item.id == 'a')", json!(2)),
        ("data.items.exists_one(item, item.id == 'a')", json!(false)),
        ("data.items.find(item, item.id == 'z') == null", json!(true)),
        ("data.items.sortBy(item, -item.price).first().price", json!(19.99)),
        ("[[1, 2], [3]].map(row, row.map(x, x * size(row))).flatten()", json!([2, 4, 3])),
        (
            "[[1, 1.0, 2].distinct(), zip([1], ['a']), indexes(['x', 'y'])]",
            json!([[1, 2], [[1, "a"]], [0, 1]]),
        ),
        ("[['a', 'b'].contains_all(['a', 'a']), ['a', 'a'].contains_all(['a'])]", json!([false, true])),
        ("[has(data.nothing), has(data.absent), has(data.nothing.x)]", json!([true, false, false])),
        ("[get(data, 'nothing', 1), get(data.items, 9), data.nothing == 'x']", json!([1, null, false])),
        ("'Ёлка'.lower().size() == 4 && 'a-b'.split('-').join('+').matches('^a\\\\+b$')", json!(true)),
        ("true || data.absent", json!(true)),
        ("['a', 'a', 'b'].without(['a', 'c']) + [money_major(0.5, 'EUR')]", json!(["a", "b", "0.50 EUR"])),
        ("'2027-01-02T01:00:00+03:00' < '2027-01-01T23:00:00Z' && 'a' < 'b'", json!(true)),
        ("['2027-01-01T23:00:00Z', '2027-01-02T01:00:00+03:00'].sort()[1]", json!("2027-01-01T23:00:00Z")),
        ("days_since('2027-02-08T00:00:00Z')", json!(30.5)),
        ("hours_until('2027-03-10 15:00')", json!(2)),
        ("timestamp(1798761600) == '2027-01-01T03:00:00+03:00'", json!(true)),
        ("timestamp('2027-03-01', 'UTC') + duration('30d') > '2027-03-30T23:59:59Z'", json!(true)),
        ("date(add_months('2027-01-31', 1))", json!("2027-02-28")),
        ("date('2027-03-10T23:30:00Z')", json!("2027-03-11")),
        (
            "[getMonth('2027-03-14'), getDayOfWeek('2027-03-14'), duration('90m').getHours()]",
            json!([2, 0, 1]),
        ),
    ] {
        assert_eq!(evaluate(source), Ok(expected), "{source}");
    }
}

#[test]
fn whatever_is_doubtful_is_an_error() {
    for (source, cause) in [
        ("data.absent || true", "no field `absent`"),
        ("!(data.items[3].id == 'a')", "no such key or index"),
        ("1 != '1'", "cannot compare a number and a string"),
        ("!(123 in ['123'])", "cannot compare a number and a string"),
        ("data.nothing == data.nothing", "both sides are null"),
        ("data.nothing < 1", "cannot compare null"),
        ("data.vast > 1", "out of range"),
        ("1 / 0", "division by zero"),
        ("'tomorrow' >= '2027-01-02'", "expected a date"),
        ("9000000000000000000 * 9000000000000000000", "out of range"),
        ("[1].all(x, x)", "expected a boolean"),
        ("zip([1], [])", "differ in length"),
        ("days_since(1798761600000)", "Unix seconds"),
        ("days_since('01/02/2027')", "expected a date"),
        ("duration('1 month')", "expected a duration"),
        ("size(1, 2)", "cannot take 2"),
        ("summ([1])", "unknown function `summ`"),
        ("1 +", "ends too early"),
        ("1 = 1", "cannot go on with `=`"),
    ] {
        let error = evaluate(source).unwrap_err();
        assert!(error.contains(cause), "{source}: {error}");
    }
}

#[test]
fn loops_and_bytes_are_both_paid_for() {
    let data = json!({ "list": vec![1; 2000], "text": "x".repeat(100_000) });
    for source in [
        "data.list.all(a, data.list.all(b, a == b))",
        "data.list.map(a, data.text + data.text)",
        "data.list.map(a, data.list)",
        "data.text.replace('x', data.text)",
        "data.list.join(data.text)",
    ] {
        assert!(evaluate_over(source, &data).unwrap_err().contains("cost limit"), "{source}");
    }
    assert_eq!(evaluate_over("data.list.sum(a, a * size(data.list))", &data), Ok(json!(4_000_000)));
}

fn any_expression() -> impl Strategy<Value = String> {
    let leaves = [
        "0",
        "-1",
        "2.5",
        "1e28",
        "''",
        "'é'",
        "'USD'",
        "'2027-01-01'",
        "null",
        "true",
        "[]",
        "{}",
        "data.items",
    ];
    let functions: Vec<_> =
        super::functions::FUNCTIONS.iter().copied().flatten().map(|function| function.name).collect();
    prop::sample::select(leaves.to_vec()).prop_map(String::from).prop_recursive(3, 12, 3, move |inner| {
        let operator = prop::sample::select(vec!["+", "-", "*", "/", "%", "==", "<", "in"]);
        prop_oneof![
            (inner.clone(), operator, inner.clone())
                .prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
            (prop::sample::select(functions.clone()), prop::collection::vec(inner.clone(), 1..4))
                .prop_map(|(name, args)| format!("{name}({})", args.join(", "))),
            prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(", "))),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: prop::test_runner::RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn any_expression_gives_the_same_value_or_error_twice(source in any_expression()) {
        prop_assert_eq!(evaluate(&source), evaluate(&source));
    }

    #[test]
    fn prices_in_decimals_add_up_to_the_cent(cents in prop::collection::vec(0..10_000_000u32, 0..20)) {
        let prices: Vec<_> = cents.iter().map(|cents| f64::from(*cents) / 100.0).collect();
        let total: u64 = cents.iter().copied().map(u64::from).sum();
        prop_assert_eq!(evaluate_over("sum(data) * 100", &json!(prices)), Ok(json!(total)));
    }
}

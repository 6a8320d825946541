use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn sql(expression: &str) -> Filter {
    Filter::parse(FilterLanguage::Sql, expression).unwrap().unwrap()
}

/// The properties are written as `a=1,b=2`.
fn passes(filter: &Filter, properties: &str) -> bool {
    filter
        .passes(&Message { properties: &properties.replace('=', "\u{1}").replace(',', "\u{2}"), ..Message::plain(b"") })
}

fn fault(expression: &str) -> String {
    Filter::parse(FilterLanguage::Sql, expression).unwrap_err().to_string()
}

#[test]
fn each_operator_passes_what_it_should_and_nothing_else() {
    for (expression, passing, failing) in [
        ("a = 'it''s'", "a=it's a=x,a=it's", "a=its A=it's a=it's,a=x"),
        ("a <> 'x'", "a=y", "a=x b=y a="),
        ("a = 5", "a=5 a=+05", "a=6 a=5.0 a=five"),
        ("a > 5L", "a=6 a=3000000000", "a=5 a=-7 a=6.5"),
        ("a >= -1.5e0", "a=-1.5 a=2", "a=-2 a=inf a=NaN"),
        ("a < .5 or a <= -9223372036854775808", "a=0.25", "a=0.5"),
        ("a < b", "a=9,b=10.5", "a=10,b=9 a=x,b=y a=1"),
        ("a = b", "a=x,b=x c=1", "a=1,b=1.0 a=x b=x"),
        ("a between 1 and 3", "a=1 a=3", "a=0 a=4 b=2"),
        ("a NOT BETWEEN 1 AND b", "a=0 a=4,b=3", "a=1,b=3 a=4"),
        ("a IN ('y', 'x', 'z')", "a=x a=y a=z", "a=w b=x"),
        ("a NOT IN ('x')", "a=y", "a=x b=y"),
        ("a IS NULL", "b=1 a=", "a=1"),
        ("a IS NOT NULL", "a=1", "b=1"),
        ("a = TRUE", "a=true a=TRUE", "a=1 b=true"),
        ("a = FALSE", "a=false a=0", "a=True b=false"),
        ("a CONTAINS 'é'", "a=xéy", "a=e b=é"),
        ("a STARTSWITH 'x' AND a NOT ENDSWITH 'z'", "a=xy", "a=xz a=yx"),
        ("a NOT CONTAINS 'x' OR b CONTAINS ''", "a=y", "a=x b=y"),
        ("NOT (a CONTAINS 'x')", "a=y b=x", "a=x"),
        ("NOT a = 1 AND b = 1 OR c = 1", "a=2,b=1 c=1", "a=1,b=1 b=1 a=2"),
        ("NOT (a = 1 AND b = 1)", "a=2 b=2", "a=1 c=1"),
        ("(a > 1) = FALSE /* low */ -- ones", "a=1", "a=2 b=1"),
        ("a > 1 OR b = 'x'", "a=2 b=x a=0,b=x", "a=two,b=x"),
        ("a OR FALSE", "", "a=true b=1"),
    ] {
        let filter = sql(expression);
        passing.split_whitespace().for_each(|it| assert!(passes(&filter, it), "{expression} drops {it}"));
        failing.split_whitespace().for_each(|it| assert!(!passes(&filter, it), "{expression} passes {it}"));
    }
}

#[test]
fn a_fault_is_named_with_its_position() {
    for (expression, position) in [
        ("a >", 4),
        ("a = 'é' b", 9),
        ("a LIKE 'x'", 3),
        ("a != 1", 3),
        ("a = 'x", 5),
        ("a = 1 /* b", 7),
        ("(a = 1", 7),
        ("a = NULL", 5),
        ("a > 'x'", 5),
        ("'x' < a", 1),
        ("a BETWEEN 3 AND 1", 11),
        ("a IN (1)", 7),
        ("'x' IN ('x')", 1),
        ("a NOT = 1", 7),
        ("a = 9223372036854775808", 5),
        ("a = 1e999", 5),
        ("a = -b", 6),
        ("1 OR a = 1", 1),
        ("a = 1 AND 'x'", 11),
    ] {
        assert!(
            fault(expression).contains(&format!("at position {position} (")),
            "{expression}: {}",
            fault(expression)
        );
    }
}

#[test]
fn length_nesting_and_comparisons_are_allowed_up_to_their_limits() {
    let long = |bytes: usize| format!("a = '{}'", "x".repeat(bytes - 6));
    let deep = |depth: usize| format!("{}a = 1{}", "(".repeat(depth), ")".repeat(depth));
    let negated = |depth: usize| format!("{}a = 1", "NOT ".repeat(depth));
    let many = |count: usize| vec!["a=1"; count].join(" OR ");
    let cases: [(&dyn Fn(usize) -> String, _, _); 4] = [
        (&long, limits::SQL_BYTES, limits::SQL_BYTES),
        (&deep, limits::SQL_DEPTH, limits::SQL_DEPTH),
        (&negated, limits::SQL_DEPTH, 4 * limits::SQL_DEPTH),
        (&many, limits::SQL_COMPARISONS, 7 * limits::SQL_COMPARISONS),
    ];
    for (make, limit, before) in cases {
        sql(&make(limit));
        let fault = fault(&make(limit + 1));
        assert!(fault.contains(&limit.to_string()) && fault.contains(&format!("position {} ", before + 1)), "{fault}");
    }
}

#[test]
fn a_condition_on_the_tag_rules_messages_out_unread() {
    let other = TagHash::of(Some("c"));
    assert!(!sql("n > 1 AND (TAGS = 'a' OR TAGS IN ('b'))").may_pass(other));
    assert!(sql("n > 1 OR TAGS = 'a'").may_pass(other) && sql("NOT TAGS = 'a'").may_pass(other));
}

const NAMES: [&str; 3] = ["a", "b", "TAGS"];

/// A condition's text, and its truth for these values: 0 is false, 1 unknown and 2 true.
fn any_condition(values: [Option<u8>; 3]) -> impl Strategy<Value = (String, u8)> {
    let comparison = (0..3_usize, 0..3_u8, 0..7).prop_map(move |(index, other, kind)| {
        let (name, value) = (NAMES[index], values[index]);
        let (test, truth) = match kind {
            0 => (format!("= '{other}'"), value.map(|it| it == other)),
            1 => (format!("<> {other}"), value.map(|it| it != other)),
            2 => (format!("<= {other}.0"), value.map(|it| it <= other)),
            3 => (format!("> {other}"), value.map(|it| it > other)),
            4 => (format!("IN ('{other}', '0')"), value.map(|it| it == other || it == 0)),
            5 => (format!("BETWEEN {other} AND 2"), value.map(|it| (other..=2).contains(&it))),
            _ => ("IS NULL".to_owned(), Some(value.is_none())),
        };
        (format!("{name} {test}"), truth.map_or(1, |truth| 2 * u8::from(truth)))
    });
    comparison.prop_recursive(5, 40, 2, |inner| {
        (inner.clone(), inner, 0..3).prop_map(|((left, first), (right, second), kind)| match kind {
            0 => (format!("{left} AND {right}"), first.min(second)),
            1 => (format!("({left} OR {right})"), first.max(second)),
            _ => (format!("NOT ({left})"), 2 - first),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_condition_follows_the_logic_of_three_values_and_the_index_hides_nothing_that_passes(
        (values, (expression, truth)) in prop::array::uniform3(prop::option::of(0..4_u8))
            .prop_flat_map(|values| (Just(values), any_condition(values))),
    ) {
        let pairs = NAMES.iter().zip(values).filter_map(|(name, value)| Some(format!("{name}={},", value?)));
        let (filter, tag) = (sql(&expression), TagHash::of(values[2].map(|it| it.to_string()).as_deref()));
        prop_assert_eq!(passes(&filter, &pairs.collect::<String>()), truth == 2);
        prop_assert!(truth < 2 || (filter.may_pass(tag) && filter.bits() & tag.bit() != 0));
    }

    #[test]
    fn any_words_are_a_filter_or_have_a_fault_within_them(
        expression in r"( ?(a|é|'|''|1|\.|e|-|\+|<|>|=|\(|\)|,|/\*|\*/|NOT|AND|OR|IN|IS|NULL|BETWEEN|CONTAINS)){1,8}",
    ) {
        match Filter::parse(FilterLanguage::Sql, &expression) {
            Ok(filter) => prop_assert!(!filter.is_some_and(|it| passes(&it, "a=1") && it.bits() != u64::MAX)),
            Err(fault) => {
                let named = |position| fault.to_string().contains(&format!("at position {position} ("));
                prop_assert!((1..=expression.chars().count() + 1).any(named));
            }
        }
    }
}

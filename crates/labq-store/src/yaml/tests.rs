use labq_core::value::{Params, Value};
use proptest::prelude::*;

use super::*;

fn one(value: Value) -> Params {
    Params::from_iter([("x", value)])
}

#[test]
fn scalars_are_written_as_pyyaml_writes_them() {
    let text = |text: &str| Value::Str(text.to_owned());
    let cases = [
        (Value::Float(1e-5), "1.0e-05"),
        (Value::Float(1e16), "1.0e+16"),
        (Value::Float(-0.0), "-0.0"),
        (Value::Float(f64::NEG_INFINITY), "-.inf"),
        (text("no"), "'no'"),
        (text("007"), "'007'"),
        (text("12:30"), "'12:30'"),
        (text("2021-03-04"), "'2021-03-04'"),
        (text("a: b"), "'a: b'"),
        (text("1e-3"), "1e-3"),
        (text("<pad>"), "<pad>"),
        (text("café"), "café"),
        (text("a\tb"), "\"a\\tb\""),
        (Value::Tuple(vec![]), "!!python/tuple []"),
    ];
    for (value, expected) in cases {
        assert_eq!(write(&one(value)), format!("x: {expected}\n"));
    }
}

#[test]
fn aliases_and_old_style_numbers_are_read() {
    let text =
        "s: !!python/tuple\n- &a !!python/tuple\n  - 0.0\n- *a\nn: [0x10, 010, 1:30, 1_000, off]\n";
    let inner = Value::Tuple(vec![Value::Float(0.0)]);
    let numbers = [16, 8, 90, 1000].map(Value::Int).into_iter().chain([Value::Bool(false)]);
    let expected =
        [("s", Value::Tuple(vec![inner.clone(), inner])), ("n", Value::List(numbers.collect()))];
    assert_eq!(read(text).unwrap(), Params::from_iter(expected));
}

#[test]
fn what_cannot_be_compared_or_held_is_an_error() {
    let mut bomb = "a0: &a0 [1, 1, 1, 1]\n".to_owned();
    for level in 1..30 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(4));
    }
    let numpy = "x: !!python/object/apply:numpy.core.multiarray.scalar [1]";
    for text in ["", "- 1", "x: [", "x: &a [*a]", numpy, &bomb] {
        assert!(read(text).is_err(), "{text}");
    }
}

#[test]
fn a_tagged_value_that_could_not_be_written_back_is_an_error() {
    for text in ["x: !!python/complex 2j'", "x: !!binary a\"", "x: !!python/name:a%20b ''"] {
        assert!(read(text).unwrap_err().contains("does not fit"), "{text}");
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::None),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        any::<f64>().prop_map(Value::Float),
        any::<String>().prop_map(Value::Str),
        "[-+0-9.:_exb #'\"\n?]{0,6}".prop_map(Value::Str),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        let items = || prop::collection::vec(inner.clone(), 0..4);
        prop_oneof![
            items().prop_map(Value::List),
            items().prop_map(Value::Tuple),
            items().prop_map(Value::Set),
            prop::collection::vec((inner.clone(), inner.clone()), 0..3).prop_map(Value::Dict),
        ]
    })
}

proptest! {
    #[test]
    fn every_value_is_read_as_it_was_written(value in values()) {
        let params = one(value);
        let text = write(&params);
        prop_assert_eq!(read(&text).map(|read| read.identity()), Ok(params.identity()), "{}", text);
    }
}

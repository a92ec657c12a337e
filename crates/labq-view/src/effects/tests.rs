use std::sync::Arc;

use labq_core::curve::Curve;
use labq_core::run::{RunId, State};
use labq_core::value::{Params, Value};

use super::*;
use crate::study::{Configuration, Replication};

/// Makes a study from each configuration's parameters, as in `a=1 b=2`, and its runs' losses.
fn study(all: &[(&str, &[f64])]) -> Study {
    let mut study = Study::default();
    for (number, (written, losses)) in (1..).zip(all) {
        let mut params = Params::default();
        for (name, value) in written.split(' ').filter_map(|pair| pair.split_once('=')) {
            params.set(name, Value::from_typed(value));
        }
        let run = |(rep, &loss): (u32, &f64)| {
            let mut curve = Curve::default();
            curve.record(None, loss);
            let id = RunId { job: "a".into(), config: number, rep };
            let curves = Arc::new([("loss".to_owned(), curve)].into());
            Replication { id, state: State::Done, version: 1, curves }
        };
        let runs = (0..).zip(*losses).map(run).collect();
        study.configurations.push(Configuration { number, params, runs });
    }
    study
}

fn effects(study: &Study) -> Effects {
    Effects::of(study, "loss", &Options::default(), false).unwrap()
}

/// Returns each effect as `a 80`, with its share in percent, or as `a ?` if it has none.
fn shares(effects: &Effects) -> Vec<String> {
    let line = |effect: &Effect| {
        let share = effect.share.map_or("?".to_owned(), |share| format!("{:.0}", 100.0 * share));
        format!("{} {share}", effect.names.join("+"))
    };
    effects.parameters.iter().map(line).collect()
}

fn labels(effect: &Effect) -> Vec<&str> {
    effect.levels.iter().map(|level| level.label.as_str()).collect()
}

#[test]
fn a_full_grid_divides_its_variation() {
    // The sums of squares are 128 for `b`, 8 for `a`, and 8 for the noise.
    let found = effects(&study(&[
        ("a=1 b=y", &[9.0, 11.0]),
        ("a=2 b=y", &[11.0, 13.0]),
        ("a=1 b=x", &[1.0, 3.0]),
        ("a=2 b=x", &[3.0, 5.0]),
    ]));
    assert_eq!(shares(&found), ["b 89", "a 6"]);
    let [b, a] = &found.parameters[..] else { panic!() };
    assert_eq!(labels(b), ["x", "y"]);
    assert_eq!([b.levels[0].mean, b.levels[1].mean], [Some(3.0), Some(11.0)]);
    // F(1, 5) is 80 and 5, and its 95% point is 6.6.
    assert_eq!((&b.caveats[..], &a.caveats[..]), (&[][..], &[CHANCE][..]));
    assert!(found.remarks[0].starts_with("The other 6%"));
}

#[test]
fn parameters_that_only_vary_together_have_one_share() {
    let found = effects(&study(&[("a=1 b=y", &[1.0, 1.1]), ("a=2 b=x", &[5.0, 5.1])]));
    assert_eq!(shares(&found), ["a+b 100"]);
    assert_eq!(labels(&found.parameters[0]), ["1, y", "2, x"]);
    assert_eq!(found.parameters[0].caveats, [TOGETHER]);
}

#[test]
fn a_parameter_that_another_determines_has_no_share() {
    let found = effects(&study(&[
        ("opt=sgd lr=1", &[9.0, 9.1]),
        ("opt=sgd lr=2", &[9.0, 9.1]),
        ("opt=adam lr=3", &[1.0, 1.1]),
        ("opt=adam lr=4", &[1.0, 1.1]),
    ]));
    assert_eq!(shares(&found), ["lr 0", "opt ?"]);
    assert_eq!(found.parameters[1].caveats, [ENTANGLED]);
}

#[test]
fn an_uneven_grid_gives_no_credit_for_another_parameters_effect() {
    let found = effects(&study(&[
        ("a=1 b=1", &[0.0, 0.0, 0.0]),
        ("a=2 b=1", &[6.0]),
        ("a=2 b=2", &[6.0, 6.0]),
    ]));
    assert_eq!(shares(&found), ["a 50", "b 0"]);
    assert!(found.remarks[0].contains("evenly"));
}

#[test]
fn single_runs_and_constant_or_huge_values_give_no_share() {
    assert!(effects(&study(&[("a=1", &[1.0])])).parameters.is_empty());
    assert!(effects(&study(&[("a=1", &[]), ("a=2", &[])])).parameters.is_empty());
    let caveats = |first: &[f64], second: &[f64]| {
        let effect = effects(&study(&[("a=1", first), ("a=2", second)])).parameters.remove(0);
        assert_eq!(effect.share, None);
        effect.caveats
    };
    assert_eq!(caveats(&[1.0], &[2.0]), [TOO_FEW]);
    assert_eq!(caveats(&[0.1, 0.1, 0.1], &[0.1]), [CONSTANT]);
    assert_eq!(caveats(&[1e308, 1.0], &[-1e308]), [CONSTANT]);
    assert_eq!(caveats(&[1.0, 2.0], &[f64::NAN]), [ONE_VALUE]);
}

#[test]
fn older_versions_and_diverged_runs_are_left_out_and_seeds_are_noise() {
    let mut study = study(&[
        ("a=1 seed=1", &[1.0, 900.0]),
        ("a=1 seed=2", &[1.0]),
        ("a=2 seed=3", &[2.0]),
        ("a=2 seed=4", &[f64::NAN]),
    ]);
    for configuration in &mut study.configurations {
        configuration.runs[0].version = 2;
    }
    let found = effects(&study);
    assert_eq!(shares(&found), ["a 100"]);
    assert_eq!(found.parameters[0].levels[1].diverged, 1);
    assert_eq!(
        found.remarks,
        ["Only version 2, the newest, counts.", "Left out: 1 run that diverged."]
    );
}

#[test]
fn the_numbers_of_a_random_search_are_joined_into_ranges() {
    let trial = |at: u32| (format!("a={at} b={}", at * 7 % 40), [f64::from(at)]);
    let trials: Vec<_> = (0..40).map(trial).collect();
    let all: Vec<_> = trials.iter().map(|(params, loss)| (params.as_str(), &loss[..])).collect();
    let found = effects(&study(&all));
    let [a, b] = &found.parameters[..] else { panic!() };
    assert_eq!(labels(a), ["0 to 7", "8 to 15", "16 to 23", "24 to 31", "32 to 39"]);
    assert!(a.share > Some(0.8) && b.share < Some(0.05), "{found:?}");
}

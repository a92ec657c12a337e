use std::collections::HashSet;

use proptest::prelude::*;

use super::*;
use crate::curve::Curves;
use crate::value::Value;

fn search(parameters: &[(&str, Distribution)]) -> Search {
    let mut space = Space::default();
    for (name, distribution) in parameters {
        space.set(name, distribution.clone());
    }
    Search { stop_early: true, ..Search::new(space, "loss", Goal::Min, 100) }
}

fn curves(points: impl IntoIterator<Item = (Option<f64>, f64)>) -> Curves {
    let mut curves = Curves::new();
    for (step, value) in points {
        curves.entry("loss".to_owned()).or_default().record(step, value);
    }
    curves
}

/// Returns the observation of a run that has reported one value so many times.
fn flat(search: &Search, value: f64, length: usize, outcome: Outcome) -> Observation {
    let curves = curves(vec![(None, value); length]);
    Observation { outcome, ..search.observe(&Observation::default(), &curves) }
}

/// Returns after how many values a run is stopped that has reported one value so many times.
fn stop_of(search: &Search, value: f64, length: usize, others: &[Observation]) -> Option<u32> {
    let mut own = flat(search, value, length, Outcome::Running);
    search.judge(&mut own, &Vec::from_iter(others)).map(|_| own.length)
}

/// Does a search one run after another. A run fails if it has no loss.
fn run(search: &Search, runs: u32, loss: impl Fn(&Params) -> Option<f64>) -> Vec<Observation> {
    let mut all = Vec::new();
    for position in 0..runs {
        let params = search.draw(position, &Vec::from_iter(&all), |_| true);
        let last = loss(&params);
        let outcome = if last.is_some() { Outcome::Finished } else { Outcome::Failed };
        all.push(Observation { outcome, last, ..Observation::new(position, params) });
    }
    all
}

fn number(params: &Params, name: &str) -> f64 {
    params.get(name).unwrap().to_string().parse().unwrap()
}

#[test]
fn only_the_best_third_passes_a_rung() {
    let search = search(&[]);
    let finished = |value: u8| flat(&search, value.into(), 30, Outcome::Finished);
    let others: Vec<_> = (1..=8).map(finished).collect();
    assert_eq!(stop_of(&search, 2.5, 30, &others), None);
    assert_eq!(stop_of(&search, 3.0, 30, &others), None);
    assert_eq!(stop_of(&search, 3.5, 30, &others), Some(1));
    assert_eq!(stop_of(&search, f64::NAN, 2, &others), Some(1));
    assert_eq!(stop_of(&Search { goal: Goal::Max, ..search.clone() }, 9.0, 30, &others), None);
    assert_eq!(stop_of(&Search { stop_early: false, ..search }, 9.0, 30, &others), None);
}

#[test]
fn no_run_is_stopped_too_early_too_late_or_for_one_that_broke_down() {
    let search = search(&[]);
    let against = |length, outcome| [flat(&search, 1.0, length, outcome)];
    assert_eq!(stop_of(&search, 2.0, 1000, &against(1000, Outcome::Finished)), Some(27));
    assert_eq!(stop_of(&search, 2.0, 1, &against(1, Outcome::Finished)), None);
    assert_eq!(stop_of(&search, 2.0, 30, &against(30, Outcome::Running)), None);
    assert_eq!(stop_of(&search, 2.0, 30, &against(30, Outcome::Failed)), None);
    let diverged = Observation { last: None, ..flat(&search, 1.0, 30, Outcome::Finished) };
    assert_eq!(stop_of(&search, 2.0, 30, &[diverged]), None);

    let patient = Search { stop_after: Some(5), ..search };
    let running = [flat(&patient, 1.0, 6, Outcome::Running)];
    assert_eq!(stop_of(&patient, 2.0, 5, &running), None);
    assert_eq!(stop_of(&patient, 2.0, 6, &running), Some(5));
}

#[test]
fn an_attempt_that_resumes_goes_on_counting() {
    let search = search(&[]);
    let steps = |steps: [u8; 2]| curves(steps.map(|step| (Some(step.into()), step.into())));
    let first = search.observe(&Observation::default(), &steps([1, 2]));
    assert_eq!(search.observe(&first, &steps([2, 3])).rungs, [Some(1.0), Some(3.0)]);
    let first = search.observe(&Observation::default(), &curves([(None, 1.0), (None, 2.0)]));
    assert_eq!(search.observe(&first, &curves([(None, 7.0)])).rungs, [Some(1.0), Some(7.0)]);
}

#[test]
fn tpe_closes_in_on_the_best_and_keeps_away_from_failures() {
    let tpe = search(&[("lr", Distribution::Log(1e-6, 1.0)), ("x", Distribution::Int(0, 99))]);
    let loss = |params: &Params| {
        (number(params, "x") < 50.0).then(|| (number(params, "lr").log10() + 4.0).abs())
    };
    let near_misses = |search: &Search| {
        let all = run(search, 80, loss);
        all[40..].iter().filter(|it| it.last.is_some_and(|loss| loss < 0.5)).count()
    };
    assert!(near_misses(&tpe) > 20);
    assert!(near_misses(&Search { method: Method::Random, ..tpe }) < 10);
}

#[test]
fn a_small_space_is_used_up_before_anything_is_repeated() {
    let choice = Distribution::Choice(vec![Value::Bool(true), Value::None, Value::Float(0.5)]);
    let search = search(&[("a", Distribution::LogInt(1, 10)), ("b", choice)]);
    let all = run(&search, 31, |params| Some(number(params, "a")));
    let distinct: HashSet<String> = all[..30].iter().map(|it| it.params.identity()).collect();
    assert_eq!(distinct.len(), 30);
    let first = search.draw(0, &[], |_| true);
    assert_ne!(search.draw(0, &[], |values| *values != first), first);
}

#[test]
fn drawn_numbers_are_short_but_tell_a_narrow_range_apart() {
    let shown = |range: Distribution| range.value_at(0.123_456_789).to_string();
    assert_eq!(shown(Distribution::Uniform(0.0, 0.5)), "0.0617");
    assert_eq!(shown(Distribution::Log(1e-5, 0.1)), "3.12e-05");
    assert_eq!(shown(Distribution::Uniform(0.999, 0.9999)), "0.9991111");
}

proptest! {
    #[test]
    fn every_draw_lies_in_its_range(
        ends in (prop::num::f64::NORMAL, prop::num::f64::NORMAL),
        whole in (1..1_000_000_000_000_i64, 1..1_000_000_i64),
        position in 0.0..=1.0,
    ) {
        let (low, high) = (ends.0.min(ends.1), ends.0.max(ends.1));
        prop_assume!(low < high && (high - low).is_finite());
        let mut ranges = vec![
            Distribution::Uniform(low, high),
            Distribution::Int(-whole.0, whole.1),
            Distribution::LogInt(whole.0, whole.0 + whole.1),
        ];
        ranges.extend((low > 0.0).then_some(Distribution::Log(low, high)));
        for range in ranges {
            prop_assert!(range.locate(&range.value_at(position)).is_some(), "{range:?}");
        }
    }
}

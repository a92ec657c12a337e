use super::*;
use crate::job::Program;
use crate::run::RunProgress;
use crate::value::Value;

fn sweep(reps: u32, options: &[&str]) -> Sweep {
    let mut sweep = Sweep { reps, ..Sweep::new(Job::new("j", Program::Shell("x".into()))) };
    for option in options {
        sweep.apply(&option.parse().unwrap()).unwrap();
    }
    sweep
}

/// Returns an inventory with one configuration, `a=1`, stored as `param_7`.
fn inventory(runs: &[(u32, State)]) -> Inventory {
    let run = |&(rep, state)| {
        let progress = RunProgress { state, ..RunProgress::default() };
        (rep, Run { name: run_name("old", rep), progress, attempts: 2, ..Run::default() })
    };
    let config = Configuration {
        folder: "param_7".into(),
        params: Params::from_iter([("a", Value::Int(1))]),
        unreadable: false,
        is_undrawn: false,
        runs: runs.iter().map(run).map(|(rep, run)| (rep, Box::new(run))).collect(),
    };
    let job = JobRuns { configs: [(7, config)].into(), highest: 9, ..JobRuns::default() };
    Inventory { jobs: [("j".to_owned(), job)].into() }
}

fn started(plan: &Plan) -> Vec<String> {
    plan.start.iter().map(|run| format!("{}/{}", run.folder, run.name)).collect()
}

#[test]
fn only_what_is_missing_or_unsuccessful_starts() {
    let known = inventory(&[(0, State::Done), (1, State::Failed), (3, State::Unknown)]);
    let plan = plan(&sweep(4, &["a=1"]), Reps::Total, &known, "new").unwrap();
    assert_eq!(started(&plan), ["param_7/old_num1", "param_7/new_num2"]);
    assert_eq!(plan.start[0].earlier_attempts, 2);
    assert_eq!(plan.existing.len(), 2);
}

#[test]
fn new_numbers_exceed_every_one_ever_taken() {
    let plan = plan(&sweep(1, &["a=2,3"]), Reps::Total, &inventory(&[]), "new").unwrap();
    assert_eq!(started(&plan), ["param_010/new_num0", "param_011/new_num0"]);
}

#[test]
fn additional_runs_continue_the_index() {
    let known = inventory(&[(0, State::Done), (1, State::Failed)]);
    let plan = plan(&sweep(1, &["a=1"]), Reps::Additional, &known, "new").unwrap();
    assert_eq!(started(&plan), ["param_7/new_num2"]);
}

#[test]
fn an_earlier_value_adopts_old_runs_and_keeps_their_seeds() {
    let known = inventory(&[(0, State::Done)]);
    let before = plan(&sweep(2, &["a=1"]), Reps::Total, &known, "new").unwrap();

    let mut wider = sweep(2, &["a=1", "b=5"]);
    let orphaned = plan(&wider, Reps::Total, &known, "new").unwrap();
    assert_eq!(orphaned.start.len(), 2);
    assert!(orphaned.warnings[0].contains("--earlier b=5"), "{:?}", orphaned.warnings);

    wider.earlier.set("b", Value::Int(5));
    let adopted = plan(&wider, Reps::Total, &known, "new").unwrap();
    assert_eq!(started(&adopted), ["param_7/new_num1"]);
    assert_eq!(adopted.start[0].seed, before.start[0].seed);
    assert!(adopted.warnings.is_empty());
}

#[test]
fn a_match_across_types_is_warned_of() {
    let known = inventory(&[(0, State::Done)]);
    let plan = plan(&sweep(1, &["a=1.0"]), Reps::Total, &known, "new").unwrap();
    assert!(plan.start.is_empty());
    assert!(plan.warnings[0].contains("differ only in type"));
}

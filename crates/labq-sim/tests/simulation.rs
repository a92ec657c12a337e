use labq_sim::{Bug, explore, replay};

const SCHEDULES: u64 = 1000;

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let tally = explore(0..SCHEDULES, None).unwrap_or_else(|failure| panic!("\n{failure}"));
    let unreached: Vec<String> =
        tally.counts().filter(|&(_, count)| count == 0).map(|(name, _)| name).collect();
    assert!(unreached.is_empty(), "no schedule reaches {unreached:?}");
}

#[test]
fn every_planted_bug_is_caught() {
    let is_missed = |bug: &&Bug| explore(0..SCHEDULES, Some(**bug)).is_ok();
    let missed: Vec<&Bug> = Bug::ALL.iter().filter(is_missed).collect();
    assert!(missed.is_empty(), "{SCHEDULES} schedules miss {missed:?}");
}

#[test]
fn a_failure_says_how_to_replay_it_and_replays_alike() {
    let bug = Some(Bug::LeaveStrays);
    let failure = explore(0..SCHEDULES, bug).unwrap_err();
    let command = format!("--example simulate -- --seed {} --plant LeaveStrays", failure.seed);
    let shown = failure.to_string();
    assert!(shown.ends_with(&command) && shown.contains("SupervisorCrash"), "{shown}");
    assert_eq!(replay(failure.seed, bug), (failure.trace, Some(failure.violation)));
}

use labq_sim::{Bug, explore, replay, replay_without};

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
    for &bug in Bug::ALL {
        let Err(failure) = explore(0..SCHEDULES, Some(bug)) else {
            panic!("{SCHEDULES} schedules miss {bug:?}");
        };
        assert_eq!(replay_without(failure.seed, bug), None, "{bug:?} is not to blame");
    }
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

use labq_sim::{Focus, explore, replay};

const SCHEDULES: u64 = 1000;

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let coverage = explore(0..SCHEDULES, &Focus::default()).unwrap_or_else(|it| panic!("\n{it}"));
    let unreached: Vec<String> =
        coverage.counts().filter(|&(_, count)| count == 0).map(|(name, _)| name).collect();
    assert!(unreached.is_empty(), "no schedule reaches {unreached:?}");
}

#[test]
fn a_seed_gives_the_same_schedule_every_time() {
    for seed in 0..5 {
        let (trace, _) = replay(seed, &Focus::default());
        assert!(trace.len() > 100 && replay(seed, &Focus::default()).0 == trace, "seed {seed}");
    }
}

#[test]
fn a_focus_that_fits_no_scenario_is_refused() {
    assert!("target=Cluster,lag=3000".parse::<Focus>().is_ok());
    for focus in ["target=Moon", "lag=7", "weather=rain", "lag"] {
        assert!(focus.parse::<Focus>().is_err(), "{focus}");
    }
}

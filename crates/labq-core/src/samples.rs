//! Values for the tests of several modules.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::budget::Capacity;
use crate::job::{Job, Program, Resources};
use crate::submission::{Owner, Submission, SubmittedJob};
use crate::units::Size;

pub fn job(name: &str, after: &[&str], cpus: Option<u32>) -> Job {
    Job {
        after: after.iter().map(|name| name.to_string()).collect(),
        resources: Resources { cpus, ..Resources::default() },
        ..Job::new(name, Program::Shell("true".into()))
    }
}

pub fn machine(cores: u32) -> Capacity {
    let (gpus, driver, barred, disk) = Default::default();
    Capacity {
        cores: (0..cores).collect(),
        memory: Size(32),
        slots: None,
        gpus,
        driver,
        barred,
        disk,
    }
}

/// Of jobs, each with its number of runs, on a machine of four cores.
pub fn submission(jobs: Vec<(Job, u32)>) -> Submission {
    let mut end = 0;
    let submit = |(job, runs): (Job, u32)| {
        end += runs;
        let (waits_for, resumed) = Default::default();
        let (runs, fingerprints) = (end - runs..end, Default::default());
        SubmittedJob { job, runs, waits_for, resumed, fingerprints, is_typed: false }
    };
    let (target, host) = ("local".into(), "host".into());
    Submission {
        jobs: jobs.into_iter().map(submit).collect(),
        token: String::new(),
        at: Timestamp::UNIX_EPOCH,
        labq_version: String::new(),
        user: String::new(),
        owner: Owner { target, host, uid: 1, home: "/h".into(), store: "/p".into() },
        root: "/p".into(),
        code: Default::default(),
        python: None,
        data: BTreeMap::new(),
        datasets: BTreeMap::new(),
        built_envs: BTreeMap::new(),
        settings: Default::default(),
        secrets: Vec::new(),
        notify: None,
        capacity: machine(4),
        slots: None,
        remote: None,
    }
}

/// The same cases each time, unless `PROPTEST_RNG_SEED` picks others.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    match Config::default() {
        config @ Config { rng_seed: RngSeed::Fixed(_), .. } => config,
        config => Config { rng_seed: RngSeed::Fixed(1), ..config },
    }
}

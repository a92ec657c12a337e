//! Values for the tests of several modules.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;

use crate::budget::Capacity;
use crate::job::{Job, Program, Resources};
use crate::pipeline::AwaitedParent;
use crate::run::RunId;
use crate::submission::{Owner, Submission, SubmittedJob};
use crate::units::Size;

/// Returns a shell job that does nothing.
pub fn job(name: &str, after: &[&str], cpus: Option<u32>) -> Job {
    Job {
        after: after.iter().map(|name| name.to_string()).collect(),
        resources: Resources { cpus, ..Resources::default() },
        ..Job::new(name, Program::Shell("true".into()))
    }
}

/// Returns a machine with this many cores and no GPUs.
pub fn machine(cores: u32) -> Capacity {
    Capacity {
        cores: (0..cores).collect(),
        memory: Size(32),
        slots: None,
        gpus: Vec::new(),
        driver: None,
        barred: Default::default(),
        disk: Default::default(),
    }
}

/// Returns a submission of these jobs, each with its number of runs, on a machine of four cores.
pub fn submission(jobs: Vec<(Job, u32)>) -> Submission {
    let mut end = 0;
    let submit = |(job, runs): (Job, u32)| {
        end += runs;
        SubmittedJob {
            avoided: Default::default(),
            skipped: Default::default(),
            job,
            runs: end - runs..end,
            waits_for: Default::default(),
            awaited_parents: Default::default(),
            resumed: Default::default(),
            fingerprints: Default::default(),
            begun_with: Default::default(),
            references: Default::default(),
            shared_reads: Vec::new(),
            is_typed: false,
        }
    };
    let (target, host) = ("local".into(), "host".into());
    Submission {
        amendments: Default::default(),
        jobs: Vec::from_iter(jobs.into_iter().map(submit)).into(),
        token: String::new(),
        at: Timestamp::UNIX_EPOCH,
        labq_version: String::new(),
        user: String::new(),
        owner: Owner { target, host, uid: 1, home: "/h".into(), store: "/p".into(), folder: None },
        root: "/p".into(),
        local_dir: None,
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

/// Returns the links of consecutive runs, from `first` on, to these runs of the job `a`.
pub fn children_of(first: u32, parents: Range<u32>) -> BTreeMap<u32, AwaitedParent> {
    let parent = |index| {
        let id = RunId { job: "a".into(), config: 1, rep: index };
        AwaitedParent { id, submission: None, index }
    };
    (first..).zip(parents.map(parent)).collect()
}

/// Returns proptest settings that give the same cases each time, unless `PROPTEST_RNG_SEED` picks
/// others.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    match Config::default() {
        config @ Config { rng_seed: RngSeed::Fixed(_), .. } => config,
        config => Config { rng_seed: RngSeed::Fixed(1), ..config },
    }
}

//! Collects what a preflight finds on one machine, before anything is queued there.

use labq_advice::finding::Finding;
use labq_core::budget::Capacity;
use labq_core::env::BuiltEnvs;
use labq_core::job::Job;
use labq_core::text::{first_few, printable};
use labq_core::units::Size;
use labq_store::Result;

/// The results of the preflight checks of one machine or cluster.
#[derive(Debug, Default)]
pub struct PreflightReport {
    /// The name of the host, the cluster or this machine, as messages give it.
    pub place: String,
    pub findings: Vec<Finding>,
    /// The machine's capacity, or `None` for a cluster and for a machine that could not say.
    pub capacity: Option<Capacity>,
    /// The environments that were built, for the jobs whose environments work.
    pub built_envs: BuiltEnvs,
}

impl PreflightReport {
    /// Returns an empty report for the machine with this name.
    pub fn of(place: &str) -> Self {
        Self { place: place.to_owned(), ..Self::default() }
    }

    pub fn note(&mut self, code: &'static str, text: impl std::fmt::Display) {
        self.findings.push(Finding::note(code, format!("{}: {text}", self.place), ""));
    }

    pub fn warn(&mut self, code: &'static str, text: &str) {
        let message = format!("{}: {}", self.place, printable(text));
        self.findings.push(Finding::warning(code, message, ""));
    }

    /// Returns the value, or records the error as a finding so that the preflight can go on.
    pub fn attempt<T>(&mut self, code: &'static str, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(e) => {
                self.findings.push(Finding::error(code, format!("{}: {e}", self.place), e.help()));
                None
            }
        }
    }

    /// Records whether the data that is `due` to be sent fits on a disk with `free` space.
    pub fn check_space(&mut self, fault: Option<&str>, free: Option<Size>, due: Size) {
        let error =
            |text: String, fix| Finding::error("space", format!("{}: {text}", self.place), fix);
        match (fault, free) {
            (Some(fault), _) => self.findings.push(error(printable(fault), "")),
            (None, Some(free)) if due > free => self.findings.push(error(
                format!("{due} of data is to be sent, and its disk has {free} free"),
                "free some space, or name a larger disk in the target's `work`",
            )),
            (None, Some(free)) => {
                self.note("space", format!("{free} is free; quotas are not read"))
            }
            (None, None) => self.note("unchecked", "its disk does not say how much is free"),
        }
    }

    /// Builds the environments one job at a time, so that a broken one hides no other. It runs no
    /// `setup`.
    pub fn check_environments(
        &mut self,
        jobs: &[&Job],
        mut build_envs: impl FnMut(&Job) -> Result<BuiltEnvs>,
    ) {
        let mut broken: Vec<&Job> = Vec::new();
        let mut working: Vec<&str> = Vec::new();
        for &job in jobs {
            if broken.iter().any(|other| (&other.env, &other.vars) == (&job.env, &job.vars)) {
                continue;
            }
            let Some(built_envs) = self.attempt("environment", build_envs(job)) else {
                broken.push(job);
                continue;
            };
            match built_envs.get(&job.name).and_then(|built| built.missing_program.as_ref()) {
                Some(word) => self.findings.push(Finding::error(
                    "command",
                    printable(&format!(
                        "{}: {} starts `{word}`, which is not there",
                        self.place, job.name
                    )),
                    "correct the command, or bring the program in with [env]; a file that \
                     .gitignore names is no part of the code",
                )),
                None => working.push(&job.name),
            }
            self.built_envs.extend(built_envs);
        }
        if !working.is_empty() {
            self.note("environment", format!("the environment of {} works", first_few(working, 8)));
        }
        for job in jobs.iter().filter(|job| job.setup.is_some()) {
            self.note("unchecked", format!("the `setup` of {} was not run", job.name));
        }
    }
}

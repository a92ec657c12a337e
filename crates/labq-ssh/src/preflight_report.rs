//! What a look at one machine finds, before anything is queued there.

use labq_advice::finding::Finding;
use labq_core::budget::Capacity;
use labq_core::env::BuiltEnvs;
use labq_core::job::Job;
use labq_core::text::{first_few, printable};
use labq_core::units::Size;
use labq_store::{Error, Result};

#[derive(Debug, Default)]
pub struct PreflightReport {
    /// A host, a cluster or this machine, as messages name it.
    pub place: String,
    pub findings: Vec<Finding>,
    /// `None` for a cluster, and for a machine that could not say.
    pub capacity: Option<Capacity>,
    /// Of the jobs whose environments work.
    pub built_envs: BuiltEnvs,
}

impl PreflightReport {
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

    /// Notes a failure, so that the inspection can go on.
    pub fn attempt<T>(&mut self, code: &'static str, outcome: Result<T>) -> Option<T> {
        let finding = |e: Error| Finding::error(code, format!("{}: {e}", self.place), e.help());
        outcome.map_err(finding).map_err(|finding| self.findings.push(finding)).ok()
    }

    /// `due` is what would be sent to the disk that has `free`.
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

    /// One job at a time, so that a broken environment hides no other. No `setup` is run.
    pub fn check_environments(
        &mut self,
        jobs: &[&Job],
        mut provide: impl FnMut(&Job) -> Result<BuiltEnvs>,
    ) {
        let (mut broken, mut sound): (Vec<&Job>, Vec<&str>) = (Vec::new(), Vec::new());
        for &job in jobs {
            if broken.iter().any(|other| (&other.env, &other.vars) == (&job.env, &job.vars)) {
                continue;
            }
            let Some(built_envs) = self.attempt("environment", provide(job)) else {
                broken.push(job);
                continue;
            };
            match built_envs.get(&job.name).and_then(|provided| provided.missing_program.as_ref()) {
                Some(word) => self.findings.push(Finding::error(
                    "command",
                    printable(&format!(
                        "{}: {} starts `{word}`, which is not there",
                        self.place, job.name
                    )),
                    "correct the command, or bring the program in with [env]; a file that \
                     .gitignore names is no part of the code",
                )),
                None => sound.push(&job.name),
            }
            self.built_envs.extend(built_envs);
        }
        if !sound.is_empty() {
            self.note("environment", format!("the environment of {} works", first_few(sound, 8)));
        }
        for job in jobs.iter().filter(|job| job.setup.is_some()) {
            self.note("unchecked", format!("the `setup` of {} was not run", job.name));
        }
    }
}

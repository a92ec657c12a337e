//! The options of `labq run`, and how they override the keys of a job.

use std::collections::BTreeSet;

use labq_core::grid::ParamOption;
use labq_core::host::LOCAL_TARGET;
use labq_core::job::{Needs, Sweep};
use labq_core::units::Seconds;
use labq_core::value::Value;

use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::submit::{RequestedJob, Rerun, ResumeOptions};

/// What a user asks `labq run` for. The default is every job in `labq.toml`, as it is written.
#[derive(Debug, Default)]
pub struct RunOptions {
    /// The jobs to run, or none for all of them.
    pub jobs: Vec<String>,
    /// A command to run instead of jobs from `labq.toml`.
    pub command: Vec<String>,
    /// The name of the job that the command makes.
    pub name: Option<String>,
    pub params: Vec<ParamOption>,
    /// The values that older runs had, for parameters that were added since.
    pub earlier: Vec<(String, Value)>,
    pub reps: Option<u32>,
    pub rerun: Option<Rerun>,
    pub trial: bool,
    pub detach: bool,
    /// The target, as `TARGET` or `TARGET:HOST`.
    pub on: Option<String>,
    pub slots: Option<u32>,
    pub needs: Needs,
    pub hide_cores: bool,
    pub retries: Option<u32>,
    pub priority: Option<i32>,
    pub max_failures: Option<u32>,
    pub stall: Option<Seconds>,
    pub resume: bool,
    pub resume_options: ResumeOptions,
    pub skips_path_checks: bool,
    pub link: Vec<String>,
    pub in_place: bool,
    pub preload: Vec<String>,
}

impl RunOptions {
    /// Returns the options of `labq run JOB --trial`, with this target and these parameters.
    pub fn trial(job: &str, on: Option<String>, params: &[ParamOption]) -> Self {
        Self {
            jobs: vec![job.to_owned()],
            on,
            params: params.to_vec(),
            trial: true,
            ..Self::default()
        }
    }

    /// Returns where a job is to run, as `TARGET` or `TARGET:HOST`.
    pub fn place<'a>(&'a self, sweep: &'a Sweep) -> &'a str {
        self.on.as_deref().or(sweep.target.as_deref()).unwrap_or(LOCAL_TARGET)
    }

    /// Refuses an option that none of the named jobs can take.
    pub(super) fn check(&self, project: &Project, jobs: &[RequestedJob]) -> Result<()> {
        let named = || jobs.iter().filter(|job| job.is_named).map(|job| &job.sweep);
        let mut has_cluster = false;
        for sweep in named() {
            let target = project.settings.target(self.place(sweep))?;
            has_cluster |= target.is_some_and(|target| target.cluster.is_some());
        }
        if self.needs.pack.is_some() && !has_cluster {
            let help = "name one with --on, or use -j to set how many runs go at once";
            return refuse("--pack is for a cluster", help);
        }
        if self.resume && named().all(|sweep| sweep.job.each.is_some()) {
            let help = "drop --resume, and choose a `batch` that fits into one `time`";
            return refuse("a batch of files cannot resume", help);
        }
        if self.needs.gpus.is_some_and(|gpus| gpus.count() == 0)
            && (self.needs.gpu_memory.is_some() || !self.needs.gpu_models.is_empty())
        {
            return refuse(
                "--gpus 0 takes no GPU of any kind",
                "drop --gpu-model and --gpu-memory",
            );
        }
        Ok(())
    }

    /// Resolves a job for its target. Only a named job gets the options.
    pub(super) fn apply(&self, project: &Project, sweep: &mut Sweep, is_named: bool) {
        let place = self.place(sweep);
        let target = place.split(':').next().unwrap_or(place).to_owned();
        project.apply_target_settings(sweep, &target, Needs::default());
        if !is_named {
            return;
        }
        let configured = sweep.job.clone();
        sweep.job.retries = self.retries.unwrap_or(sweep.job.retries);
        sweep.job.priority = self.priority.unwrap_or(sweep.job.priority);
        sweep.job.max_failures = self.max_failures.or(sweep.job.max_failures);
        sweep.job.stall = self.stall.or(sweep.job.stall);
        sweep.job.hide_cores |= self.hide_cores;
        if !self.preload.is_empty() {
            sweep.job.preload.clone_from(&self.preload);
        }
        if self.resume && sweep.job.each.is_none() {
            sweep.job.resume.get_or_insert_default();
        }
        sweep.resolve_for_target(&target, self.needs.clone());

        // An option can also change another key, as --gpus does `cpus` through `cpus_per_gpu`.
        let mut keys = self.given_keys();
        keys.extend(sweep.job.differences(&configured).iter().map(|change| change.key));
        sweep.job.record_options(keys, &configured);
    }

    /// Returns the keys of a job for which an option was given.
    fn given_keys(&self) -> BTreeSet<&'static str> {
        let all = [
            ("cpus", self.needs.cpus.is_some()),
            ("memory", self.needs.memory.is_some()),
            ("time", self.needs.time.is_some()),
            ("gpus", self.needs.gpus.is_some()),
            ("gpu_model", !self.needs.gpu_models.is_empty()),
            ("gpu_memory", self.needs.gpu_memory.is_some()),
            ("nodes", self.needs.nodes.is_some()),
            ("pack", self.needs.pack.is_some()),
            ("retries", self.retries.is_some()),
            ("priority", self.priority.is_some()),
            ("max_failures", self.max_failures.is_some()),
            ("stall", self.stall.is_some()),
            ("hide_cores", self.hide_cores),
            ("preload", !self.preload.is_empty()),
            ("resume", self.resume),
        ];
        all.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
    }
}

//! Puts the options of `labq run` above the keys of a job.

use std::collections::BTreeSet;

use labq_core::job::{Needs, Sweep};

use super::Args;
use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::submit::RequestedJob;

impl Args {
    /// Refuses an option that none of the named jobs can take.
    pub(super) fn check_options(&self, project: &Project, parts: &[RequestedJob]) -> Result<()> {
        let named = || parts.iter().filter(|part| part.is_named).map(|part| &part.sweep);
        let mut has_cluster = false;
        for sweep in named() {
            let target = project.settings.target(self.place(sweep))?;
            has_cluster |= target.is_some_and(|target| target.cluster.is_some());
        }
        if self.pack.is_some() && !has_cluster {
            let help = "name one with --on, or use -j to set how many runs go at once";
            return refuse("--pack is for a cluster", help);
        }
        if self.resume && named().all(|sweep| sweep.job.each.is_some()) {
            let help = "drop --resume, and choose a `batch` that fits into one `time`";
            return refuse("a batch of files cannot resume", help);
        }
        if self.gpus == Some(0) && (self.gpu_memory.is_some() || !self.gpu_model.is_empty()) {
            return refuse(
                "--gpus 0 takes no GPU of any kind",
                "drop --gpu-model and --gpu-memory",
            );
        }
        Ok(())
    }

    /// Gives a job what it has on its target. Only a named job gets the options.
    pub(super) fn settle(&self, project: &Project, sweep: &mut Sweep, is_named: bool) {
        let place = self.place(sweep);
        let target = place.split(':').next().unwrap_or(place).to_owned();
        project.settle(sweep, &target, Needs::default());
        if !is_named {
            return;
        }
        let described = sweep.job.clone();
        sweep.reps = self.reps.unwrap_or(sweep.reps);
        sweep.job.retries = self.retries.unwrap_or(sweep.job.retries);
        sweep.job.hide_cores |= self.hide_cores;
        if !self.preload.is_empty() {
            sweep.job.preload.clone_from(&self.preload);
        }
        if self.resume && sweep.job.each.is_none() {
            sweep.job.resume.get_or_insert_default();
        }
        let Self { cpus, memory, time, gpus, gpu_memory, pack, .. } = *self;
        let gpu_models = self.gpu_model.clone();
        let needs =
            Needs { cpus, memory, time, gpus, gpu_models, gpu_memory, pack, ..Needs::default() };
        sweep.resolve_for_target(&target, needs);

        // An option can also change another key, as --gpus does `cpus` through `cpus_per_gpu`.
        let mut keys = self.given_keys();
        keys.extend(sweep.job.differences(&described).iter().map(|change| change.key));
        sweep.job.options = Some(keys.into_iter().map(str::to_owned).collect());
    }

    /// The keys of a job for which an option was given.
    fn given_keys(&self) -> BTreeSet<&'static str> {
        let all = [
            ("cpus", self.cpus.is_some()),
            ("memory", self.memory.is_some()),
            ("time", self.time.is_some()),
            ("gpus", self.gpus.is_some()),
            ("gpu_model", !self.gpu_model.is_empty()),
            ("gpu_memory", self.gpu_memory.is_some()),
            ("pack", self.pack.is_some()),
            ("retries", self.retries.is_some()),
            ("hide_cores", self.hide_cores),
            ("preload", !self.preload.is_empty()),
            ("resume", self.resume),
        ];
        all.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
    }
}

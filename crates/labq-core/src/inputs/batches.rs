//! Splitting files into batches, so that new files add only new runs.

use std::collections::{HashMap, HashSet};

use super::{INPUTS, batch_files, files_value, grid_point};
use crate::inventory::{Configuration, JobRuns, Run};
use crate::run::State;
use crate::value::Params;

const MAX_CONTROLS: usize = 4;

/// The batches that a job has had, by grid point, and the files that it has now.
pub struct Batches<'a> {
    files: &'a [String],
    present: HashSet<&'a str>,
    size: u32,
    earlier: &'a Params,
    known: HashMap<String, Vec<(u32, &'a Configuration)>>,
}

/// The batches of one grid point.
#[derive(Debug, Default)]
pub struct Split {
    pub configurations: Vec<Params>,
    /// The (configuration, replication) numbers of the runs whose files are now in other batches.
    pub dissolved: Vec<(u32, u32)>,
}

impl<'a> Batches<'a> {
    pub fn new(files: &'a [String], size: u32, job: &'a JobRuns, earlier: &'a Params) -> Self {
        let present = files.iter().map(String::as_str).collect();
        let mut batches = Self { files, present, size, earlier, known: HashMap::new() };
        for (&number, config) in &job.configs {
            batches.known.entry(batches.point(&config.params)).or_default().push((number, config));
        }
        batches
    }

    fn point(&self, params: &Params) -> String {
        let mut filled = params.clone();
        filled.fill_from(self.earlier);
        grid_point(&filled)
    }

    /// Splits the files into batches for one grid point. An existing batch is kept while it has a
    /// result or a live run. Any other is kept only if its files and the batch size are unchanged.
    pub fn split(&self, point: &Params, is_redone: impl Fn(&Configuration, &Run) -> bool) -> Split {
        let mut split = Split::default();
        let mut taken = HashSet::new();
        let params_with = |names: &[&str]| {
            let mut params = point.clone();
            params.set(INPUTS, files_value(names.iter().copied()));
            params
        };
        let is_kept = |config: &Configuration, run: &Run| {
            !run.state().is_unsuccessful() && !is_redone(config, run)
        };
        let has_kept_run =
            |config: &Configuration| config.runs.values().any(|run| is_kept(config, run));
        let known = self.known.get(&self.point(point)).into_iter().flatten();
        let mut known: Vec<_> = known.filter(|(_, config)| !config.runs.is_empty()).collect();
        known.sort_by_key(|(_, config)| !has_kept_run(config));
        for &(number, config) in known {
            let names = batch_files(&config.params);
            let has_present_file = names.iter().any(|name| self.present.contains(name));
            let is_free = |name: &&str| self.present.contains(name) && !taken.contains(name);
            let is_intact = names.iter().all(is_free)
                && config
                    .runs
                    .values()
                    .all(|run| run.origin.batch.is_none_or(|size| size == self.size));
            if has_present_file && (is_intact || has_kept_run(config)) {
                split.configurations.push(params_with(&names));
                taken.extend(names);
            } else if !names.is_empty() {
                // A result whose files are all gone could not be made again.
                for (&rep, run) in &config.runs {
                    let is_dissolved = if has_present_file {
                        !is_kept(config, run)
                    } else {
                        is_redone(config, run) && run.progress.is_partial()
                    };
                    if is_dissolved {
                        split.dissolved.push((number, rep));
                    }
                }
            }
        }
        let free = self.files.iter().map(String::as_str).filter(|name| !taken.contains(name));
        let free: Vec<&str> = free.collect();
        split.configurations.extend(free.chunks(self.size.max(1) as usize).map(params_with));
        split
    }
}

/// Picks the control files of a job, preferring files that have passed. They lie far apart, since
/// corrupt files come in clusters.
pub fn controls(files: &[String], job: Option<&JobRuns>) -> Vec<String> {
    let mut passed = HashSet::new();
    for config in job.into_iter().flat_map(|job| job.configs.values()) {
        if config.runs.values().any(|run| run.state() == State::Done && !run.progress.is_partial())
        {
            passed.extend(batch_files(&config.params));
        }
    }
    let good = files.iter().filter(|name| passed.contains(name.as_str()));
    let mut controls: Vec<String> = Vec::new();
    for pool in [good.collect::<Vec<_>>(), files.iter().collect()] {
        for ninths in [5, 1, 8, 3] {
            if let Some(&name) = pool.get(pool.len() * ninths / 9)
                && !controls.contains(name)
            {
                controls.push(name.clone());
            }
        }
    }
    controls.truncate(MAX_CONTROLS);
    controls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::Origin;
    use crate::run::RunProgress;

    fn split(files: &str, size: u32, known: &[(&str, State)]) -> (Vec<String>, Vec<u32>) {
        let names = |text: &str| Vec::from_iter(text.chars().map(String::from));
        let config = |&(files, state): &(&str, State)| {
            let progress = RunProgress { state, ..RunProgress::default() };
            let origin = Origin { batch: Some(2), ..Origin::default() };
            let runs = [(0, Box::new(Run { progress, origin, ..Run::default() }))].into();
            Configuration {
                params: Params::from_iter([(INPUTS, files_value(names(files)))]),
                runs,
                ..Configuration::default()
            }
        };
        let job = JobRuns {
            configs: (1..).zip(known.iter().map(config)).collect(),
            ..JobRuns::default()
        };
        let files = names(files);
        let nothing = Params::default();
        let split = Batches::new(&files, size, &job, &nothing).split(&nothing, |_, _| false);
        let batches = split.configurations.iter().map(|params| batch_files(params).concat());
        (batches.collect(), split.dissolved.iter().map(|&(number, _)| number).collect())
    }

    #[test]
    fn new_files_go_into_new_batches_wherever_they_sort() {
        let known = [("bd", State::Done), ("f", State::Failed)];
        let (batches, dissolved) = split("abcdef", 2, &known);
        assert_eq!(batches, ["bd", "f", "ac", "e"]);
        assert!(dissolved.is_empty());
    }

    #[test]
    fn a_failed_batch_is_split_anew_when_its_files_or_the_size_change() {
        let known = [("ab", State::Done), ("cd", State::Failed)];
        assert_eq!(split("abcd", 1, &known), (vec!["ab".into(), "c".into(), "d".into()], vec![2]));
        assert_eq!(split("bde", 2, &known), (vec!["ab".into(), "de".into()], vec![2]));
    }

    #[test]
    fn a_small_job_has_all_its_files_for_controls() {
        for length in 1..=MAX_CONTROLS {
            let files = Vec::from_iter((0..length).map(|number| number.to_string()));
            assert_eq!(controls(&files, None).len(), length);
        }
    }
}

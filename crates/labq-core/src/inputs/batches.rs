//! Splitting files into batches, so that new files add only new runs.

use std::collections::{HashMap, HashSet};

use super::{INPUTS, grid_point, list, of};
use crate::inventory::{Configuration, JobRuns, Run};
use crate::run::State;
use crate::value::Params;

const CONTROLS: usize = 4;

/// The batches that a job has had, by point of its grid.
pub struct Batches<'a> {
    files: &'a [String],
    present: HashSet<&'a str>,
    size: u32,
    earlier: &'a Params,
    known: HashMap<String, Vec<(u32, &'a Configuration)>>,
}

#[derive(Debug, Default)]
pub struct Split {
    pub configurations: Vec<Params>,
    /// The configurations and replications of runs whose files are now in other batches.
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

    /// A batch stays as it is while it has a result or a live run. Any other stays only if its
    /// files and the size of batches do.
    pub fn split(&self, point: &Params, is_redone: impl Fn(&Configuration, &Run) -> bool) -> Split {
        let (mut split, mut taken) = (Split::default(), HashSet::new());
        let with = |names: &[&str]| {
            let mut params = point.clone();
            params.set(INPUTS, list(names.iter().copied()));
            params
        };
        let stands = |config: &Configuration, run: &Run| {
            !run.state().is_unsuccessful() && !is_redone(config, run)
        };
        let any_stands =
            |config: &Configuration| config.runs.values().any(|run| stands(config, run));
        let known = self.known.get(&self.point(point)).into_iter().flatten();
        let mut known: Vec<_> = known.filter(|(_, config)| !config.runs.is_empty()).collect();
        known.sort_by_key(|(_, config)| !any_stands(config));
        for &(number, config) in known {
            let (names, runs) = (of(&config.params), || config.runs.values());
            let is_wanted = names.iter().any(|name| self.present.contains(name));
            let is_free = |name: &&str| self.present.contains(name) && !taken.contains(name);
            let is_intact = names.iter().all(is_free)
                && runs().all(|run| run.origin.batch.is_none_or(|size| size == self.size));
            if is_wanted && (is_intact || any_stands(config)) {
                split.configurations.push(with(&names));
                taken.extend(names);
            } else if !names.is_empty() {
                // A result whose files are all gone could not be made again.
                let goes = |run: &Run| match is_wanted {
                    true => !stands(config, run),
                    false => is_redone(config, run) && run.progress.is_partial(),
                };
                let gone = config.runs.iter().filter(|(_, run)| goes(run));
                split.dissolved.extend(gone.map(|(&rep, _)| (number, rep)));
            }
        }
        let free = self.files.iter().map(String::as_str).filter(|name| !taken.contains(name));
        let free: Vec<&str> = free.collect();
        split.configurations.extend(free.chunks(self.size.max(1) as usize).map(with));
        split
    }
}

/// Far apart, since corrupt files come in clusters, and among those that have passed, if any have.
pub fn controls(files: &[String], job: Option<&JobRuns>) -> Vec<String> {
    let mut passed = HashSet::new();
    for config in job.into_iter().flat_map(|job| job.configs.values()) {
        if config.runs.values().any(|run| run.state() == State::Done && !run.progress.is_partial())
        {
            passed.extend(of(&config.params));
        }
    }
    let good = files.iter().filter(|name| passed.contains(name.as_str()));
    let mut controls: Vec<String> = Vec::new();
    for pool in [good.collect::<Vec<_>>(), files.iter().collect()] {
        for ninths in [5, 1, 8, 3] {
            let pick = pool.get(pool.len() * ninths / 9).filter(|name| !controls.contains(name));
            controls.extend(pick.map(|name| (*name).clone()));
        }
    }
    controls.truncate(CONTROLS);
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
            let runs = [(0, Run { progress, origin, ..Run::default() })].into();
            Configuration {
                params: Params::from_iter([(INPUTS, list(names(files)))]),
                runs,
                ..Configuration::default()
            }
        };
        let job = JobRuns {
            configs: (1..).zip(known.iter().map(config)).collect(),
            ..JobRuns::default()
        };
        let (files, nothing) = (names(files), Params::default());
        let split = Batches::new(&files, size, &job, &nothing).split(&nothing, |_, _| false);
        let batches = split.configurations.iter().map(|params| of(params).concat());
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
        for length in 1..=CONTROLS {
            let files = Vec::from_iter((0..length).map(|number| number.to_string()));
            assert_eq!(controls(&files, None).len(), length);
        }
    }
}

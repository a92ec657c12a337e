//! Dividing the runs of a pipeline's job into worker groups.
//!
//! Slurm can only make a job wait for whole job arrays. So a parent gets an array of its own, and so
//! do its children, as far as the number of arrays allows.

use std::ops::Range;

use crate::job::Job;
use crate::submission::PlannedRun;

/// Cuts a job's runs into at most `most` parts. `all` has every run of the submission, and `width`
/// runs go side by side.
pub fn divide(
    job: &Job,
    runs: Range<u32>,
    all: &[&PlannedRun],
    width: u32,
    most: u32,
) -> Vec<Range<u32>> {
    let parent = |run: u32| all.get(run as usize).and_then(|run| run.parent_id());
    let starts_family = |run: &u32| *run == runs.start || parent(*run) != parent(*run - 1);
    let starts: Vec<u32> = runs.clone().filter(starts_family).collect();
    let mut cuts: Vec<u32> = Vec::new();
    for &start in starts.iter().step_by(starts.len().div_ceil(most as usize).max(1)) {
        if cuts.last().is_none_or(|last| start - last >= width) {
            cuts.push(start);
        }
    }
    let pieces = if job.has_children { (most / (cuts.len() as u32).max(1)).max(1) } else { 1 };
    let ends = cuts.iter().skip(1).copied().chain([runs.end]);
    let split = |(start, end): (u32, u32)| {
        let size = (end - start).div_ceil(pieces).next_multiple_of(width);
        (start..end)
            .step_by(size as usize)
            .map(move |first| first..first.saturating_add(size).min(end))
    };
    cuts.iter().copied().zip(ends).flat_map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Parent;
    use crate::run::RunId;
    use crate::samples::job;

    /// Returns the sizes of the parts, for runs whose parents have these replication numbers.
    fn sizes(parents: &[u32], has_children: bool, width: u32, most: u32) -> Vec<usize> {
        let run = |&rep: &u32| {
            let run = PlannedRun::bare(RunId { job: "a".into(), config: 1, rep });
            PlannedRun { parent: Some(Box::new(Parent::from(&run))), ..run }
        };
        let runs: Vec<PlannedRun> = parents.iter().map(run).collect();
        let job = Job { has_children, ..job("b", &[], None) };
        let parts = divide(&job, 0..runs.len() as u32, &Vec::from_iter(&runs), width, most);
        parts.iter().map(|part| part.len()).collect()
    }

    #[test]
    fn families_are_kept_apart_as_far_as_there_are_arrays() {
        let parents = [0, 0, 0, 1, 1, 2];
        assert_eq!(sizes(&parents, false, 1, 20), [3, 2, 1]);
        assert_eq!(sizes(&parents, true, 1, 20), [1; 6]);
        assert_eq!(sizes(&parents, true, 1, 2), [5, 1]);
        assert_eq!(sizes(&parents, false, 4, 20), [5, 1]);
        assert_eq!(sizes(&[0; 7], true, 2, 3), [4, 3]);
    }
}

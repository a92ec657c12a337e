//! The code of each job in a submission, read once for all checks of its text.

use std::collections::BTreeSet;

use labq_core::provenance::{JobText, entry_text};
use labq_core::submission::{PlannedRun, Submission, SubmittedJob};
use labq_store::fingerprints::code::CodeFiles;
use labq_store::project_state::ProjectState;

pub struct JobCode<'a> {
    pub submitted: &'a SubmittedJob,
    /// The runs that start.
    pub runs: &'a [&'a PlannedRun],
    pub files: CodeFiles,
    pub text: JobText,
    /// Whether the job has more than one run, counting those that it has already.
    pub has_several_runs: bool,
    /// The parameters that have more than one value among those runs.
    pub swept: BTreeSet<String>,
}

impl<'a> JobCode<'a> {
    /// Takes all `runs` of the submission. Leaves out the jobs whose list of files is gone.
    pub fn read_all(
        project_state: &ProjectState,
        submission: &'a Submission,
        runs: &'a [&'a PlannedRun],
    ) -> Vec<Self> {
        let read = |submitted: &'a SubmittedJob| {
            let own = runs.get(submitted.runs.start as usize..submitted.runs.end as usize)?;
            Self::read(project_state, submission, submitted, own)
        };
        submission.jobs.iter().filter_map(read).collect()
    }

    fn read(
        project_state: &ProjectState,
        submission: &Submission,
        submitted: &'a SubmittedJob,
        runs: &'a [&'a PlannedRun],
    ) -> Option<Self> {
        let ProjectState { store, inventory, .. } = project_state;
        let files = CodeFiles::load(store, submission.provenance(submitted).code_files()?)?;
        let first = runs.first()?;
        let earlier = inventory.runs_of(&submitted.job.name).filter(|it| it.id() != first.id);
        let others = Vec::from_iter(
            runs[1..].iter().map(|run| &run.params).chain(earlier.map(|it| &it.config.params)),
        );
        let (mut command, mut swept) = (entry_text(&submitted.job), BTreeSet::new());
        for (name, value) in first.params.iter() {
            // A Python job and `{options}` get the parameters without a placeholder for each.
            command += &format!("\n: --{name} {{{name}}}");
            if others.iter().any(|params| params.get(name).is_some_and(|it| it != value)) {
                swept.insert(name.to_owned());
            }
        }
        let text = files.text_of(store, command);
        Some(Self { submitted, runs, files, text, has_several_runs: !others.is_empty(), swept })
    }
}

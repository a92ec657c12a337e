//! Refuses a job whose text shows that it would go wrong in a copy of the project.

mod ignored_input;
mod live_project;
mod shared_file;
mod shared_reads;

use std::path::{Path, PathBuf};

use labq_core::shared_reads::SharedRead;
use labq_core::submission::Submission;
use labq_core::text::printable;
use labq_store::Store;

use crate::failure::{Result, refuse};
use crate::provenance::JobCode;

/// Checks one job of a submission whose runs work in copies of the project.
pub(super) fn check(store: &Store, submission: &Submission, code: &JobCode<'_>) -> Result<()> {
    let job = JobInProject { root: store.root().canonicalize()?, submission, code };
    for used in code.text.path_uses() {
        let finders = [ignored_input::fault, live_project::fault, shared_file::fault];
        if let Some(Fault { outcome, help }) = finders.iter().find_map(|find| find(&job, used)) {
            let name = &code.submitted.job.name;
            let message = format!("{name} would {outcome}, going by `{}`", used.statement);
            let help = format!("{help}; if labq has misread the job, add --no-path-checks");
            return refuse(printable(&message), printable(&help));
        }
    }
    Ok(())
}

/// Returns the paths that each run of a job must watch for the writes of its neighbours.
pub(super) fn to_watch(
    store: &Store,
    submission: &Submission,
    code: &JobCode<'_>,
) -> Result<Vec<SharedRead>> {
    let job = JobInProject { root: store.root().canonicalize()?, submission, code };
    Ok(shared_reads::find(&job, store))
}

/// What a job would do, and the next step.
struct Fault {
    outcome: String,
    help: String,
}

struct JobInProject<'a> {
    /// The project's folder, with all links resolved.
    root: PathBuf,
    submission: &'a Submission,
    code: &'a JobCode<'a>,
}

impl JobInProject<'_> {
    /// Whether runs reach the original of a path in the project, and no copy.
    fn is_linked(&self, path: &Path) -> bool {
        let links = self.submission.code.links.iter().chain(&self.code.files.outward_links);
        let sets = self.submission.datasets.values().filter_map(|set| set.project_path.as_ref());
        links.map(Path::new).chain(sets.map(Path::new)).any(|it| path.starts_with(it))
    }

    /// Returns where a relative path of the job leads, from the project's folder.
    fn resolve(&self, relative: &Path) -> PathBuf {
        let path = Path::new(&self.code.submitted.job.directory).join(relative);
        path.iter().filter(|part| *part != ".").collect()
    }
}

fn is_absolute(template: &str) -> bool {
    template.starts_with(['/', '~'])
}

//! Refuses a job whose text shows that its runs would miss a file of the project, reach past their own
//! copies into the project, or share one model.

use std::path::{Path, PathBuf};

use labq_core::provenance::{PathUse, Role, entry_text, is_model, is_named_output, is_script};
use labq_core::submission::Submission;
use labq_core::text::printable;
use labq_node::machine;
use labq_store::{Store, snapshot};

use crate::failure::{Result, refuse};
use crate::provenance::JobCode;

/// Checks one job of a submission whose runs work in copies of the project.
pub(super) fn check(store: &Store, submission: &Submission, code: &JobCode<'_>) -> Result<()> {
    let root = store.root().canonicalize()?;
    let project = Project { root, submission, code };
    for used in code.text.path_uses() {
        let job = &code.submitted.job.name;
        let Some((fault, help)) = project.fault_in(used) else { continue };
        let message = format!("{job} {fault}, going by `{}`", used.statement);
        return refuse(printable(&message), printable(&help));
    }
    Ok(())
}

struct Project<'a> {
    /// Its folder, with all links resolved.
    root: PathBuf,
    submission: &'a Submission,
    code: &'a JobCode<'a>,
}

impl Project<'_> {
    /// Returns what is wrong with one use of a path, and the next step.
    fn fault_in(&self, used: &PathUse) -> Option<(String, String)> {
        let in_place = "or add --in-place to run in the project itself";
        match used.role {
            Role::OptionalInput => {
                let path = self.left_out(&used.template)?;
                let path = path.display();
                Some((
                    format!("would run without {path}, which git ignores"),
                    format!(
                        "add `link = [\"{path}\"]` to the job, or name it in .labqignore if runs should do without it"
                    ),
                ))
            }
            Role::WorkingFolder | Role::FirstImportFolder | Role::LaterImportFolder => {
                let folder = self
                    .in_project(&used.template)
                    .filter(|it| self.runs_live_code(used.role, it))?;
                Some((
                    format!(
                        "would use the code in {}, and not its own copy",
                        self.root.join(folder).display()
                    ),
                    format!("give that folder by a relative path, {in_place}"),
                ))
            }
            Role::Overwritten => {
                let file = self.in_project(&used.template).filter(|it| !self.is_linked(it));
                if let Some(file) = file.filter(|it| self.root.join(it).is_file() && !is_script(it))
                {
                    return Some((
                        format!("would overwrite {} in the project", file.display()),
                        format!("have it write to {{out}} or to a relative path, {in_place}"),
                    ));
                }
                self.is_shared_model(&used.template).then(|| {
                    (
                        format!("would have all of its runs save and load {}", used.template),
                        "have it save to {out}, or put a run's own values into that path"
                            .to_owned(),
                    )
                })
            }
            Role::MadeFile | Role::MadeFileOrFolder | Role::Download => None,
        }
    }

    /// Returns where an absolute path lies in the project.
    fn in_project(&self, template: &str) -> Option<PathBuf> {
        let path = Some(template).filter(|it| it.starts_with(['/', '~'])).map(machine::expand)?;
        Some(path.canonicalize().ok()?.strip_prefix(&self.root).ok()?.to_owned())
    }

    fn is_linked(&self, path: &Path) -> bool {
        let links = self.submission.code.links.iter().chain(&self.code.files.outward_links);
        let sets = self.submission.datasets.values().filter_map(|set| set.project_path.as_ref());
        links.map(Path::new).chain(sets.map(Path::new)).any(|it| path.starts_with(it))
    }

    /// Whether the job would take some of its programs from a folder of the project.
    fn runs_live_code(&self, role: Role, folder: &Path) -> bool {
        let command = entry_text(&self.code.submitted.job);
        let is_started = |script: &Path| {
            script.parent() == Some(folder) && command.contains(&*script.to_string_lossy())
        };
        // Python looks first beside the script that it was started with, and so in the copy.
        let is_shadowed =
            role == Role::LaterImportFolder && self.code.text.scripts().any(is_started);
        !is_shadowed && self.code.text.scripts().any(|script| script.starts_with(folder))
    }

    /// Returns the fixed start of a relative path, if the project has data there that no copy gets.
    fn left_out(&self, template: &str) -> Option<PathBuf> {
        let parts = template.split('/').filter(|it| !matches!(*it, "" | "."));
        let fixed = PathBuf::from_iter(parts.take_while(|it| !it.contains('*')));
        let is_plain = |path: &Path| path.iter().all(|it| !it.as_encoded_bytes().starts_with(b"."));
        if template.starts_with(['/', '~']) || fixed == Path::new("") || !is_plain(&fixed) {
            return None;
        }
        let job = &self.code.submitted.job;
        let path = Path::new(&job.directory).join(fixed);
        let is_data = |file: &Path| is_plain(file) && !file.to_string_lossy().contains("README");
        let mut entries = self.root.join(&path).read_dir().into_iter().flatten().flatten();
        let has_data = self.root.join(&path).is_file()
            || (!is_named_output(&path) && entries.any(|it| is_data(it.file_name().as_ref())));
        let mut copied = self.code.files.paths().filter(|it| is_data(it));
        let has_links =
            self.submission.code.links.iter().any(|it| Path::new(it).starts_with(&path));
        let is_left_out = has_data
            && job.each.is_none()
            && !(has_links || self.is_linked(&path) || copied.any(|it| it.starts_with(&path)))
            && !snapshot::is_ruled_out(&self.root, &path);
        is_left_out.then_some(path)
    }

    /// Whether several runs would write one model outside their copies, and read it again.
    fn is_shared_model(&self, template: &str) -> bool {
        let (path, text) = (Path::new(template.trim_start_matches("./")), &self.code.text);
        self.code.submitted.runs.len() > 1
            && (template.starts_with(['/', '~']) || self.is_linked(path))
            && is_model(path)
            && is_named_output(Path::new(path.file_name().unwrap_or_default()))
            && text.uses_of(path).reads
            && !text.reused().downloads(path)
    }
}

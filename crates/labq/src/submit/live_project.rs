//! Refuses a job whose text shows that its runs would miss a file of the project, reach past their own
//! copies into the project, or share a file that each should have for itself.

use std::path::{Path, PathBuf};

use labq_core::provenance::{
    PathUse, Role, entry_text, is_model, is_named_checkpoint, is_named_output, is_script,
};
use labq_core::submission::Submission;
use labq_core::text::printable;
use labq_node::machine;
use labq_store::{Store, files, snapshot};

use crate::failure::{Result, refuse};
use crate::provenance::JobCode;

/// The parts of the names of parameters that change how fast a cache is made, and not what it holds.
const SPEED_WORDS: [&str; 5] = ["batch", "device", "gpu", "threads", "workers"];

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
                        files::under(&self.root, &folder).display()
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
                let path = Path::new(&used.template);
                let is_own_model = is_model(path)
                    && is_named_output(Path::new(path.file_name()?))
                    && self.code.text.uses_of(path).reads
                    && !self.code.text.reused().downloads(path);
                (is_own_model && self.is_shared(used)).then(|| shared(used, "save and load"))
            }
            Role::MadeFile | Role::MadeFileOrFolder if self.is_shared(used) => {
                let mut swept = used.parameters.intersection(&self.code.swept);
                if let Some(name) =
                    swept.find(|it| !SPEED_WORDS.iter().any(|word| it.contains(word)))
                {
                    return Some(shared(used, &format!("use what one value of {name} gives, in")));
                }
                let name = Path::new(&used.template).file_name()?.to_string_lossy();
                is_named_checkpoint(&name).then(|| shared(used, "go on from one another's"))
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

    /// Whether several runs have this very path, outside their copies.
    fn is_shared(&self, used: &PathUse) -> bool {
        let path = Path::new(&self.code.submitted.job.directory)
            .join(used.template.trim_start_matches("./"));
        used.is_fixed
            && self.code.has_several_runs
            && (used.template.starts_with(['/', '~']) || self.is_linked(&path))
    }
}

fn shared(used: &PathUse, act: &str) -> (String, String) {
    let help = "put the values that differ between the runs into that path, or use {out}";
    (format!("would have all of its runs {act} {}", used.template), help.to_owned())
}

//! Gives a replay its own copy of each folder that the run could write to.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::authorship::Period;
use labq_core::data::Locations;
use labq_core::job::Job;
use labq_core::pipeline::{FROM, PARENT_LINKS};
use labq_core::submission::Submission;
use labq_core::text::printable;
use labq_core::units::Size;
use labq_node::private_copy::{Method, PrivateCopy, size_limit};
use labq_store::attempt::Record;
use labq_store::{Store, environments, files, ledger};

use super::paths::PathMap;
use crate::failure::{Result, refuse};
use crate::ui;

/// What the ledger knows of a run, beyond its record.
pub struct Submitted<'a> {
    pub number: u32,
    pub job: &'a Job,
    /// The submission, as the run's host saw it.
    pub submission: Submission,
    /// That host's local folder, with the snapshots and tools.
    pub local_dir: Store,
}

/// The folders of a replay, while they are made.
pub struct Folders<'a> {
    pub store: &'a Store,
    pub record: &'a Record,
    pub place: &'a Path,
    /// The root of the replay's copy of the code.
    pub code: &'a Path,
    /// The files that the run itself saved outside its folders. It did not start with them.
    pub own_state: HashSet<PathBuf>,
    pub paths: PathMap,
}

/// How much of a folder is really copied.
#[derive(Clone, Copy)]
enum Depth {
    Everything,
    /// Small files, and those that the run wrote, are copied. The others get this method.
    Cheap(Method),
}

impl Folders<'_> {
    fn copy(&self, source: &Path, to: &Path, depth: Depth, left_out: &[PathBuf]) -> Result<()> {
        let is_left_out = |path: &Path| {
            self.own_state.contains(path)
                || path == self.place
                || left_out.iter().any(|other| other == path)
        };
        let mut copy = PrivateCopy::plan(source, to, &is_left_out)?;
        let Depth::Cheap(method) = depth else {
            let size = Size(copy.sizes().iter().sum());
            if files::space(self.place).is_some_and(|space| space.free < size) {
                return refuse(
                    format!(
                        "a replay gets a copy of {}, whose {size} do not fit",
                        ui::path(source)
                    ),
                    "name a folder on a larger disk with --into",
                );
            }
            return Ok(copy.create(&|_| Method::Copy)?);
        };
        let limit = size_limit(copy.sizes(), self.place);
        let period = self.period();
        Ok(copy.create(&|file: &Metadata| {
            let is_written = Timestamp::new(file.mtime(), file.mtime_nsec() as i32)
                .is_ok_and(|at| period.contains(&at));
            if file.len() < limit || is_written { Method::Copy } else { method }
        })?)
    }

    fn period(&self) -> Period {
        self.record.started..=self.record.ended.unwrap_or_else(Timestamp::now)
    }

    /// Gives the replay the job's data sets as they are on this machine, and copies of the writable
    /// ones. Returns the paths in the project that are to lead to those copies.
    pub fn add_data(
        &mut self,
        submitted: &Submitted<'_>,
        here: &Locations,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let Submitted { job, submission, .. } = submitted;
        let target = &submission.owner.target;
        let mut in_project = Vec::new();
        for name in &job.data {
            let Some(dataset) = submission.datasets.get(name) else { continue };
            let submitted_path = submission.data.get(name);
            let recorded_path = self.record.data_paths.get(name);
            let local_path =
                submitted_path.filter(|path| submission.remote.is_none() && path.exists());
            let source = local_path.or(here.get(name)).filter(|path| path.exists());
            let pull = format!("`labq data pull {name} --on {target}`");
            let replay_path = if dataset.writable {
                let copy = self.place.join("data").join(name);
                // A job that stages a set only reads it.
                let is_read = job.staged.contains(name);
                let depth = if is_read { Depth::Cheap(Method::Link) } else { Depth::Everything };
                match source {
                    Some(source) => self.copy(source, &copy, depth, &[])?,
                    None => fs::create_dir_all(&copy)?,
                }
                if submission.remote.is_some() {
                    ui::say(format_args!(
                        "It gets this machine's {name}; {pull} downloads the rest."
                    ));
                }
                if let Some(inside) = &dataset.project_path {
                    in_project.push((inside.clone(), copy.clone()));
                }
                copy
            } else if let Some(source) = source {
                source.clone()
            } else {
                return refuse(
                    format!("{} uses {{data.{name}}}, which this machine lacks", self.record.id),
                    format!("give it a `path` under [data.{name}], and fill that, as with {pull}"),
                );
            };
            // A folder of links with rewritten manifests is as good as it was.
            if let Some(view) =
                recorded_path.filter(|at| at.starts_with(self.store.views()) && at.exists())
            {
                self.paths.add(view, if dataset.writable { &replay_path } else { view });
            }
            for path in submitted_path.into_iter().chain(recorded_path) {
                self.paths.add(path, &replay_path);
            }
        }
        Ok(in_project)
    }

    /// Replaces the links from the code into the live project. `sets` are from [`Self::add_data`].
    pub fn add_links(&self, sets: &[(PathBuf, PathBuf)]) -> Result<()> {
        let project = self.store.root();
        let left_out: Vec<PathBuf> = sets.iter().map(|(inside, _)| project.join(inside)).collect();
        for link in &self.record.code.links {
            let source = project.join(link);
            let own = self.code.join(link);
            if own.is_symlink()
                && !environments::is_environment(&source)
                && self.is_own(files::parent(&own))
            {
                fs::remove_file(&own)?;
                if source.exists() && !left_out.contains(&source) {
                    self.copy(&source, &own, Depth::Cheap(Method::Link), &left_out)?;
                }
            }
        }
        for (inside, copy) in sets {
            let link = self.code.join(inside);
            if self.is_own(files::parent(&link)) {
                fs::create_dir_all(files::parent(&link))?;
                files::remove(&link)?;
                fs::os::unix::fs::symlink(copy, link)?;
            }
        }
        Ok(())
    }

    /// Whether no link leads this path out of the replay's folder.
    fn is_own(&self, path: &Path) -> bool {
        let real = path.ancestors().find_map(|above| above.canonicalize().ok());
        real.is_some_and(|real| self.place.canonicalize().is_ok_and(|own| real.starts_with(own)))
    }

    /// Gives the replay copies of the results that the run came after, also from the trash.
    pub fn add_after(&mut self, submitted: &Submitted<'_>, in_trash: &[PathBuf]) -> Result<()> {
        let Submitted { job, number, local_dir, .. } = submitted;
        let own = self.place.join("after");
        self.paths.add(&ledger::after_folder(local_dir, *number), &own);
        if let Some(path) = &self.record.after_path {
            self.paths.add(path, &own);
        }
        let is_read = |other: &&String| job.mentions(&format!("after.{other}"));
        for other in job.after.iter().filter(is_read) {
            fs::create_dir_all(own.join(other))?;
        }
        let parent = self.record.parent.as_ref().filter(|_| job.mentions(FROM)).map(|it| it.link());
        if parent.is_some() {
            fs::create_dir_all(own.join(PARENT_LINKS))?;
        }
        for (link, saves) in ledger::read_outputs(self.store, *number)? {
            let is_awaited = job.after.iter().filter(is_read).any(|other| link.starts_with(other));
            if !is_awaited && parent.as_ref() != Some(&link) {
                continue;
            }
            // The project may have moved since.
            let result = files::parent(&saves);
            let last: PathBuf =
                result.iter().skip(result.iter().count().saturating_sub(2)).collect();
            let id = link.file_name().unwrap_or_default().to_string_lossy();
            let other = id.split('.').next().unwrap_or_default();
            let in_store = self.store.job_folder(other).join(&last);
            let tail = Path::new(other).join(&last);
            let trashed = in_trash.iter().filter(|folder| folder.ends_with(&tail));
            let mut places =
                [in_store.as_path(), result].into_iter().chain(trashed.map(PathBuf::as_path));
            let Some(source) = places.find(|folder| folder.exists()) else {
                let id = printable(&id);
                return refuse(
                    format!("{} came after a result of {id} that is not here", self.record.id),
                    "`labq fetch` downloads it if it is on a host; otherwise it has been deleted",
                );
            };
            let copy = self.place.join("earlier").join(&tail);
            // The parent may also be among the runs of an `{after.JOB}`.
            if !copy.exists() {
                self.copy(source, &copy, Depth::Cheap(Method::Protect), &[])?;
            }
            let config = labq_store::CONFIG_FILE;
            files::optional(fs::copy(source.with_file_name(config), copy.with_file_name(config)))?;
            fs::os::unix::fs::symlink(copy.join("saves"), own.join(&link))?;
        }
        Ok(())
    }

    /// Copies the outputs of a resuming run's earlier attempts, which lay beside its `{out}`.
    /// `result` is the run's folder, if it is done.
    pub fn add_resume_dirs(&mut self, result: Option<&Path>) -> Result<()> {
        let Some(out) = self.record.env.get("LABQ_OUT").map(Path::new) else { return Ok(()) };
        let resume_dir = files::parent(out);
        let own = self.place.join("earlier-outputs");
        self.paths.add(out, &self.place.join("saves"));
        self.paths.add(resume_dir, &own);
        let kept = result.map_or(resume_dir.to_owned(), |result| result.join("earlier-outputs"));
        for entry in files::entries(&kept)? {
            let name = entry.file_name();
            if name.to_string_lossy().starts_with("out-") && !out.ends_with(&name) {
                self.copy(&entry.path(), &own.join(name), Depth::Cheap(Method::Link), &[])?;
            }
        }
        Ok(())
    }
}

//! Lists what a host is to have: a data set, or the project's linked folders and input files.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use labq_core::data::{self, DatasetSpec, Locations};
use labq_core::inputs::Root;
use labq_core::remote::HostSetup;
use labq_core::rewrite::rewrite;
use labq_store::dataset::{self, InnerLinks, Pattern};
use labq_store::environments::is_environment;
use labq_store::files::under;
use labq_store::transfer::{AnyPath, Contents, Node, version_of};
use labq_store::{Result, files, receipts};

use super::DataSync;

/// The resolution of a file's change time on most disks.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The resolution of a file's change time on disks that count whole seconds.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// Some data on this machine, and its place on a host. Other paths are relative to those two.
pub(super) struct Source {
    /// The data set's name, or `None` for files of the project, which go by their paths.
    pub name: Option<String>,
    /// The data's path on this machine.
    pub here: PathBuf,
    /// The data's path on the host.
    pub there: PathBuf,
    /// The parts that are included, of which none lies in another. `""` means all of the data.
    pub parts: Vec<PathBuf>,
    /// The listing. In it, a manifest has the size and the version of its rewritten content.
    pub contents: Contents,
    /// The rewritten content of each manifest.
    pub manifests: HashMap<PathBuf, Vec<u8>>,
    /// The paths below which the host's files win, so that it only gets those that it lacks.
    pub hosts_own: Vec<PathBuf>,
    /// The paths below which everything is ignored.
    pub skipped: Vec<PathBuf>,
}

impl Source {
    /// Lists everything at one path, with nothing rewritten or skipped.
    pub fn whole(name: &str, here: &Path, there: &Path, host_setup: &HostSetup) -> Result<Self> {
        Ok(Self {
            name: Some(name.to_owned()),
            here: here.to_owned(),
            there: there.to_owned(),
            parts: vec![PathBuf::new()],
            contents: list_stable(here, inner_links(host_setup, there))?,
            manifests: HashMap::new(),
            hosts_own: Vec::new(),
            skipped: Vec::new(),
        })
    }

    /// Turns a data set that is one file into a part of its folder, where a partly sent file can be
    /// found again.
    pub fn in_its_folder(mut self) -> Self {
        let Some(name) = self.here.file_name().map(PathBuf::from) else { return self };
        if self.here.is_file() && self.there.ends_with(&name) {
            self.here.pop();
            self.there.pop();
            for (path, _) in &mut self.contents {
                path.0.clone_from(&name);
            }
            self.contents.insert(0, (AnyPath(PathBuf::new()), Node::Folder));
            self.manifests =
                self.manifests.into_values().map(|text| (name.clone(), text)).collect();
            self.parts = vec![name];
        }
        self
    }

    pub fn is_hosts_own(&self, path: &Path) -> bool {
        self.hosts_own.iter().any(|own| path.starts_with(own))
    }

    pub fn is_skipped(&self, path: &Path) -> bool {
        self.skipped.iter().any(|skipped| path.starts_with(skipped))
    }

    /// Returns the name of a part, for messages.
    pub fn label(&self, part: &Path) -> String {
        self.name.clone().unwrap_or_else(|| part.display().to_string())
    }

    /// Returns the name of the whole source, for messages.
    pub fn title(&self) -> String {
        match &self.parts[..] {
            [only] => self.label(only),
            _ => "the project's data".to_owned(),
        }
    }

    /// Returns the hash of the content that the host is to have at this path.
    pub fn hash(&self, path: &Path) -> io::Result<Option<String>> {
        match self.manifests.get(path) {
            Some(content) => Ok(Some(dataset::hash_of(content))),
            None => dataset::hash(&under(&self.here, path)),
        }
    }
}

/// Returns how to list data that goes to this place on a host.
fn inner_links(host_setup: &HostSetup, there: &Path) -> InnerLinks {
    if host_setup.drive_lacks_links && there.starts_with(&host_setup.store) {
        InnerLinks::Follow
    } else {
        InnerLinks::Keep
    }
}

/// Lists some data, and returns only when a further write would give a file another version.
fn list_stable(root: &Path, links: InnerLinks) -> Result<Contents> {
    let (contents, (seconds, nanoseconds)) = dataset::list_with_version(root, links)?;
    let tick = if nanoseconds == 0 { COARSE_CLOCK_TICK } else { CLOCK_TICK };
    let changed = Duration::new(seconds.unsigned_abs(), nanoseconds as u32);
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    // A change time far in the future means that a file server's clock is wrong.
    if changed < now + tick {
        std::thread::sleep((changed + tick).saturating_sub(now));
    }
    Ok(contents)
}

impl DataSync<'_> {
    /// Returns the data set, if labq sends it to this host and it exists on this machine.
    pub(super) fn sent_dataset(&self, name: &str) -> Result<Option<Source>> {
        let Some(dataset) = self.request.datasets.get(name) else { return Ok(None) };
        let Some(submitter_path) = &dataset.submitter_path else { return Ok(None) };
        let Some(there) = self.host_setup.data.get(name) else { return Ok(None) };
        if !self.host_setup.sent.contains(name) || !submitter_path.exists() {
            return Ok(None);
        }
        let mut source = Source::whole(name, submitter_path, there, self.host_setup)?;
        source.hosts_own =
            if dataset.writable { vec![PathBuf::new()] } else { dataset.nested.clone() };
        source.manifests = self.rewritten_manifests(dataset, submitter_path)?;
        for (path, node) in &mut source.contents {
            if let (Some(content), Node::File(stamp)) = (source.manifests.get(&path.0), node) {
                (stamp.size, stamp.version) = (content.len() as u64, version_of(content));
            }
        }
        Ok(Some(source))
    }

    /// Returns the data set's manifests, with their paths rewritten for the host.
    fn rewritten_manifests(
        &self,
        dataset: &DatasetSpec,
        submitter_path: &Path,
    ) -> Result<HashMap<PathBuf, Vec<u8>>> {
        let moves = data::moves(self.request.datasets, &Locations::new(), &self.host_setup.data);
        let mut manifests = HashMap::new();
        for path in &dataset.manifests {
            let original = under(submitter_path, path);
            if let Some(content) = files::read_optional(&original, files::limits::MANIFEST)? {
                manifests.insert(path.clone(), rewrite(&original, &content, &moves)?.0);
            }
        }
        Ok(manifests)
    }

    /// Returns the files that runs reach through links, and the project's files that `each`
    /// matches. Data sets are sent separately, and environments not at all.
    pub(super) fn project_files(&self) -> Result<Option<Source>> {
        let request = self.request;
        let mut parts: Vec<PathBuf> = request.code.links.iter().map(PathBuf::from).collect();
        // A Python job finds `data` under `project_path`, even where it is part of the code.
        if request.jobs.iter().any(|job| job.calls_python()) {
            parts.push("data".into());
        }
        parts.retain(|part| {
            let path = request.project.join(part);
            files::exists(&path) && !is_environment(&path)
        });
        for each in request.jobs.iter().flat_map(|job| &job.each) {
            if each.root == Root::Project {
                let matches = Pattern::new(&each.glob)?.find(request.project)?;
                parts.extend(matches.into_iter().map(PathBuf::from));
            }
        }
        let declared: HashSet<&Path> = request.declared.iter().map(PathBuf::as_path).collect();
        let is_declared = |path: &Path| path.ancestors().any(|above| declared.contains(above));
        parts.retain(|part| !is_declared(part));
        parts.sort();
        parts.dedup_by(|later, earlier| later.starts_with(earlier));
        if parts.is_empty() {
            return Ok(None);
        }
        let links = inner_links(self.host_setup, &self.host_setup.project);
        let mut contents =
            receipts::list_parts(request.project, &parts, |part| list_stable(part, links))?;
        contents.retain(|(path, _)| !is_declared(&path.0));
        Ok(Some(Source {
            name: None,
            here: request.project.to_owned(),
            there: self.host_setup.project.clone(),
            parts,
            contents,
            manifests: HashMap::new(),
            hosts_own: Vec::new(),
            skipped: request.declared.clone(),
        }))
    }
}

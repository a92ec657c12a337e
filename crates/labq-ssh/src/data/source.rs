//! What a host is to have: a data set, or the project's linked folders and input files.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use labq_core::data::{self, DatasetSpec, Locations};
use labq_core::inputs::Root;
use labq_core::rewrite::rewrite;
use labq_store::dataset::{self, Pattern};
use labq_store::files::under;
use labq_store::transfer::{AnyPath, Contents, Node, version_of};
use labq_store::{Result, files, receipts};

use super::DataSync;

/// How long the time of a change stays the same, on most disks and on those that count seconds.
const CLOCK_TICK: Duration = Duration::from_millis(20);
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// Some data on this machine, and its place on a host. Other paths are relative to those two.
pub(super) struct Source {
    /// That of the data set. `None` for files of the project, which go by their paths.
    pub name: Option<String>,
    pub here: PathBuf,
    pub there: PathBuf,
    /// The parts that are meant, of which none lies in another. `""` is all of it.
    pub parts: Vec<PathBuf>,
    /// A manifest has the size and the version of its rewritten content.
    pub contents: Contents,
    pub manifests: HashMap<PathBuf, Vec<u8>>,
    /// Below these, the host's files count, and it only gets those that it lacks.
    pub hosts_own: Vec<PathBuf>,
    /// Below these, nothing is looked at.
    pub skipped: Vec<PathBuf>,
}

impl Source {
    /// All of one path, as it is.
    pub fn whole(name: &str, here: &Path, there: &Path) -> Result<Self> {
        Ok(Self {
            name: Some(name.to_owned()),
            here: here.to_owned(),
            there: there.to_owned(),
            parts: vec![PathBuf::new()],
            contents: list_settled(here)?,
            manifests: HashMap::new(),
            hosts_own: Vec::new(),
            skipped: Vec::new(),
        })
    }

    /// Makes a set that is one file a part of its folder, where half of it can be found again.
    pub fn in_its_folder(mut self) -> Self {
        let Some(name) = self.here.file_name().map(PathBuf::from) else { return self };
        if self.here.is_file() && self.there.ends_with(&name) {
            self.here.pop();
            self.there.pop();
            self.contents.iter_mut().for_each(|(path, _)| path.0.clone_from(&name));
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

    /// The name of a part, for the user.
    pub fn label(&self, part: &Path) -> String {
        self.name.clone().unwrap_or_else(|| part.display().to_string())
    }

    /// The name of all of it, for the user.
    pub fn title(&self) -> String {
        match &self.parts[..] {
            [only] => self.label(only),
            _ => "the project's data".to_owned(),
        }
    }

    /// The hash of the content that the host is to have.
    pub fn hash(&self, path: &Path) -> io::Result<Option<String>> {
        match self.manifests.get(path) {
            Some(content) => Ok(Some(dataset::hash_of(content))),
            None => dataset::hash(&under(&self.here, path)),
        }
    }
}

/// Lists some data, and returns only when a further write would give a file another version.
fn list_settled(root: &Path) -> Result<Contents> {
    let (contents, (seconds, nanoseconds)) = dataset::list_with_version(root)?;
    let tick = if nanoseconds == 0 { COARSE_CLOCK_TICK } else { CLOCK_TICK };
    let changed = Duration::new(seconds.unsigned_abs(), nanoseconds as u32);
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    // Far ahead of now, it is the clock of a file server that is wrong.
    if changed < now + tick {
        std::thread::sleep((changed + tick).saturating_sub(now));
    }
    Ok(contents)
}

impl DataSync<'_> {
    /// The data set, if labq sends it to this host and it exists here.
    pub(super) fn sent_set(&self, name: &str) -> Result<Option<Source>> {
        let Some(dataset) = self.order.datasets.get(name) else { return Ok(None) };
        let Some((home, there)) =
            dataset.submitter_path.as_ref().zip(self.host_setup.data.get(name))
        else {
            return Ok(None);
        };
        if !self.host_setup.sent.contains(name) || !home.exists() {
            return Ok(None);
        }
        let mut source = Source::whole(name, home, there)?;
        source.hosts_own =
            if dataset.writable { vec![PathBuf::new()] } else { dataset.nested.clone() };
        source.manifests = self.rewritten(dataset, home)?;
        for (path, node) in &mut source.contents {
            if let (Some(content), Node::File(stamp)) = (source.manifests.get(&path.0), node) {
                (stamp.size, stamp.version) = (content.len() as u64, version_of(content));
            }
        }
        Ok(Some(source))
    }

    /// The set's manifests, as the host is to have them.
    fn rewritten(&self, dataset: &DatasetSpec, home: &Path) -> Result<HashMap<PathBuf, Vec<u8>>> {
        let moves = data::moves(self.order.datasets, &Locations::new(), &self.host_setup.data);
        let mut all = HashMap::new();
        for path in &dataset.manifests {
            let original = under(home, path);
            if let Some(content) = files::read_optional(&original, files::limits::MANIFEST)? {
                all.insert(path.clone(), rewrite(&original, &content, &moves)?.0);
            }
        }
        Ok(all)
    }

    /// What runs find through links here, and the project's files that `each` matches. Data sets
    /// go by themselves, and environments not at all.
    pub(super) fn project_files(&self) -> Result<Option<Source>> {
        let order = self.order;
        let mut parts: Vec<PathBuf> = order.code.links.iter().map(PathBuf::from).collect();
        // A Python job finds it under `project_path`, even where it is part of the code.
        if order.jobs.iter().any(|job| job.calls_python()) {
            parts.push("data".into());
        }
        parts.retain(|part| {
            let path = order.project.join(part);
            files::exists(&path) && !labq_store::environments::is_environment(&path)
        });
        for each in order.jobs.iter().flat_map(|job| &job.each) {
            if each.root == Root::Project {
                let matches = Pattern::new(&each.glob)?.find(order.project)?;
                parts.extend(matches.into_iter().map(PathBuf::from));
            }
        }
        let declared: HashSet<&Path> = order.declared.iter().map(PathBuf::as_path).collect();
        let is_declared = |path: &Path| path.ancestors().any(|above| declared.contains(above));
        parts.retain(|part| !is_declared(part));
        parts.sort();
        parts.dedup_by(|later, earlier| later.starts_with(earlier));
        if parts.is_empty() {
            return Ok(None);
        }
        let mut contents = receipts::list_parts(order.project, &parts, list_settled)?;
        contents.retain(|(path, _)| !is_declared(&path.0));
        Ok(Some(Source {
            name: None,
            here: order.project.to_owned(),
            there: self.host_setup.project.clone(),
            parts,
            contents,
            manifests: HashMap::new(),
            hosts_own: Vec::new(),
            skipped: order.declared.clone(),
        }))
    }
}

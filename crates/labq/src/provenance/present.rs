//! Takes the fingerprints of the project as it is now.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::data_fingerprint::{DataFingerprint, DataFingerprints, DataKind, DataSource, EACH};
use labq_core::env;
use labq_core::host::LOCAL_TARGET;
use labq_core::inputs::Root;
use labq_core::job::{Job, Sweep};
use labq_core::provenance::{
    Fingerprints, Mentions, References, TargetFingerprint, command_text, entry_text,
    environment_settings, file_naming_text, host_settings,
};
use labq_core::value::Params;
use labq_store::Store;
use labq_store::environments::is_environment;
use labq_store::fingerprints::HashBudget;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::data::DataListing;

use super::code::CodeLists;
use super::data::Listings;
use crate::failure::Result;
use crate::project::{CodeSource, Project};

/// The folder whose ignored files are linked without being named.
pub const DATA_FOLDER: &str = "data";

type LiveCode = (Code, Rc<CodeFiles>);

/// Which data sets to look for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sets {
    All,
    Writable,
}

/// The project's code and data as they are now. It reads the code and each data source once, when
/// it is first asked for.
pub struct CurrentInputs<'a> {
    source: &'a CodeSource<'a>,
    store: &'a Store,
    pub(super) code_lists: CodeLists,
    pub(super) listings: Listings,
    /// The live code by the paths that are linked, since those are no part of the code.
    code: RefCell<HashMap<Vec<String>, Option<LiveCode>>>,
    data: RefCell<HashMap<DataSource, (DataFingerprint, Rc<DataListing>)>>,
}

impl<'a> CurrentInputs<'a> {
    pub fn new(source: &'a CodeSource<'a>, store: &'a Store) -> Self {
        Self {
            source,
            store,
            code_lists: CodeLists::new(store),
            listings: Listings::default(),
            code: RefCell::default(),
            data: RefCell::default(),
        }
    }

    pub fn project(&self) -> &'a Project {
        self.source.project
    }

    /// Returns the live code with these paths linked too, or `None` if it is too large or
    /// unreadable.
    pub fn code(&self, links: &[String]) -> Option<LiveCode> {
        let compute = || {
            let listing = self.source.list(links).ok()?;
            let list = listing.code_files(self.code_lists.exports()).ok()?;
            let fingerprint = Some(list.fingerprint.clone());
            let code = Code { fingerprint, links: listing.links, ..Code::default() };
            Some((code, self.code_lists.add(list)))
        };
        self.code.borrow_mut().entry(links.to_vec()).or_insert_with(compute).clone()
    }

    fn list_data(&self, source: &DataSource) -> (DataFingerprint, Rc<DataListing>) {
        let compute = || {
            let listing = Rc::new(DataListing::take(source));
            let fingerprint = listing.fingerprint(self.store);
            self.listings.borrow_mut().insert(fingerprint.listing.clone(), Rc::clone(&listing));
            (fingerprint, listing)
        };
        self.data.borrow_mut().entry(source.clone()).or_insert_with(compute).clone()
    }

    /// Returns today's state of the sources that a run had. Data that is gone, as on a disk that is
    /// not mounted, is left out: that makes no result wrong.
    pub(super) fn data_like(&self, sweep: &Sweep, then: &DataFingerprints) -> DataFingerprints {
        let mut today = DataFingerprints::new();
        for (name, old) in then {
            let source = match &old.source.kind {
                DataKind::Set => set_name(name).and_then(|set| self.set_source(set)),
                DataKind::Link => Some(self.link_source(name)),
                DataKind::Each(_) => self.each_source(sweep, LOCAL_TARGET),
            };
            let Some((mut fingerprint, listing)) = source.map(|source| self.list_data(&source))
            else {
                continue;
            };
            if fingerprint.content.is_none() && !DataListing::is_stored(self.store, old) {
                fingerprint.content = listing.content(self.store, HashBudget::BRIEF);
            }
            if !listing.files.is_empty() {
                today.insert(name.clone(), fingerprint);
            }
        }
        today
    }

    /// Returns the fingerprints for these runs of a job, except those of its earlier jobs, and
    /// stores the lists behind them.
    pub fn store<'p>(
        &self,
        sweep: &Sweep,
        code: &Code,
        params: impl Iterator<Item = &'p Params>,
        target: &str,
    ) -> Result<Fingerprints> {
        self.store.create()?;
        let list = self.files_of(code);
        let mut fingerprints =
            Fingerprints { targets: self.targets(sweep).into(), ..Default::default() };
        if let Some(list) = &list {
            list.store(self.store)?;
            fingerprints.code = Some(list.fingerprints());
        }
        for (name, source) in self.sources(sweep, code, list.as_deref(), params, target) {
            let (_, listing) = self.list_data(&source);
            fingerprints.data.insert(name, listing.store(self.store, HashBudget::BRIEF)?);
        }
        Ok(fingerprints)
    }

    fn files_of(&self, code: &Code) -> Option<Rc<CodeFiles>> {
        match &code.snapshot {
            Some(id) => self.code_lists.get(id),
            None => self.code(&code.links).map(|(_, list)| list),
        }
    }

    /// Returns what the programs of a job's runs take from outside the project.
    pub fn references<'p>(
        &self,
        job: &Job,
        code: &Code,
        params: impl Iterator<Item = &'p Params>,
    ) -> References {
        let command = all_commands(&entry_text(job), params);
        let list = self.files_of(code).unwrap_or_default();
        let mut references = list.text_of(self.store, command).references();
        let mut of_command = References::default();
        of_command.add_command(&entry_text(job));
        // Each run finds the paths in its own command.
        references.packages.extend(of_command.packages);
        references.programs.extend(of_command.programs);
        references.variables.extend(of_command.variables);
        references
    }

    /// Gives a job the writable sets that its command or the code reaches by a path in the project.
    pub fn bind_writable(&self, sweep: &mut Sweep) {
        let project = self.project();
        let job = &mut sweep.job;
        for (name, path) in project.data() {
            if project.config.data.get(&name).is_some_and(|set| set.writable && set.on.is_empty())
                && !job.data.contains(&name)
                && let Ok(inside) = path.strip_prefix(&project.root)
                && !inside.starts_with(".labq")
                && let Some((_, list)) = self.code(&[])
            {
                let mut texts = [None, Some(file_naming_text(job))].into_iter();
                if texts.any(|text| self.code_lists.mentions(&list, text).reaches_into(inside)) {
                    job.data.push(name);
                }
            }
        }
    }

    /// Returns what the configuration says of a job on each target.
    pub(super) fn targets(&self, sweep: &Sweep) -> BTreeMap<String, TargetFingerprint> {
        let project = self.project();
        let job = &sweep.job;
        let fingerprint = |name: &str, hosts| {
            let there = |set: &String| Some((set.clone(), project.path_on(set, name)?));
            let environment = environment_settings(job, &env::merge_layers(&sweep.env, name));
            let data = job.data.iter().filter_map(there).collect();
            (name.to_owned(), TargetFingerprint { environment, hosts, data })
        };
        let remote = |RemoteTarget { name, hosts, .. }: &RemoteTarget| {
            let hosts = hosts
                .iter()
                .map(|host| (host.name().to_owned(), host_settings(job, &host.settings)));
            fingerprint(name, hosts.collect())
        };
        let here = [(LOCAL_TARGET.to_owned(), host_settings(job, &project.settings.local))];
        let local = fingerprint(LOCAL_TARGET, here.into());
        project.settings.targets.values().map(remote).chain([local]).collect()
    }

    /// Returns the linked paths, and the sets that the job names or that its command or the code
    /// mentions.
    fn sources<'p>(
        &self,
        sweep: &Sweep,
        code: &Code,
        list: Option<&CodeFiles>,
        params: impl Iterator<Item = &'p Params>,
        target: &str,
    ) -> BTreeMap<String, DataSource> {
        let project = self.project();
        let (mut named, mut others) = (BTreeMap::new(), Vec::new());
        if let Some(source) = self.each_source(sweep, target) {
            named.insert(EACH.to_owned(), source);
        }
        for set in project.config.data.keys() {
            let Some(source) = self.set_source(set) else { continue };
            let name = format!("{{data.{set}}}");
            if project.path_on(set, target).is_some() {
                continue;
            } else if sweep.job.data.contains(set) {
                named.insert(name, source);
            } else if let Ok(inside) = source.path.strip_prefix(&project.root) {
                others.push((inside.to_owned(), name, source.clone()));
            }
        }
        let dataset_paths = project.dataset_paths();
        let outward = list.iter().flat_map(|list| &list.outward_links);
        for link in code.links.iter().chain(outward) {
            let path = Path::new(link);
            if dataset_paths.iter().any(|set| path.starts_with(set))
                || path.ancestors().any(|above| is_environment(&project.root.join(above)))
            {
                continue;
            }
            // The data folder counts as one source, so that a new entry in it is seen.
            let name = if path.starts_with(DATA_FOLDER) { DATA_FOLDER } else { link };
            named.insert(name.to_owned(), self.link_source(name));
        }
        if others.is_empty() {
            return named;
        }

        let commands = all_commands(&file_naming_text(&sweep.job), params);
        let mentions = list.map(|list| {
            [None, Some(commands)].map(|command| self.code_lists.mentions(list, command))
        });
        for (path, name, source) in others {
            let is_mentioned = |all: &[Rc<_>; 2]| {
                all.iter().any(|mentions: &Rc<Mentions>| mentions.reaches_into(&path))
            };
            if mentions.as_ref().is_none_or(is_mentioned) {
                named.insert(name, source);
            }
        }
        named
    }

    /// Returns a data set's source, or `None` if the set is writable or has no place on this
    /// machine.
    fn set_source(&self, name: &str) -> Option<DataSource> {
        if self.project().config.data.get(name)?.writable {
            return None;
        }
        let path = self.project().data().remove(name)?;
        Some(DataSource { without: self.sets_in(&path, Sets::Writable), path, kind: DataKind::Set })
    }

    fn link_source(&self, link: &str) -> DataSource {
        let path = self.project().root.join(link);
        DataSource { without: self.sets_in(&path, Sets::All), path, kind: DataKind::Link }
    }

    /// Returns the source of a job's `each`, if its files come from this machine.
    fn each_source(&self, sweep: &Sweep, target: &str) -> Option<DataSource> {
        let project = self.project();
        let each = sweep.job.each.as_ref()?;
        let is_sent = match &each.root {
            Root::Project => true,
            Root::Data(set) => {
                self.set_source(set).is_some() && project.path_on(set, target).is_none()
            }
            Root::Absolute => false,
        };
        if !is_sent && target != LOCAL_TARGET {
            return None;
        }
        let path = each.folder(&project.data(), &project.root)?;
        Some(DataSource { path, kind: DataKind::Each(each.glob.clone()), without: Vec::new() })
    }

    /// Returns the data sets within a folder, relative to it.
    fn sets_in(&self, folder: &Path, wanted: Sets) -> Vec<PathBuf> {
        let sets = &self.project().config.data;
        let mut inside = Vec::new();
        for (name, path) in self.project().data() {
            if let Ok(relative) = path.strip_prefix(folder)
                && path != folder
                && sets.get(&name).is_some_and(|set| set.writable || wanted == Sets::All)
            {
                inside.push(relative.to_owned());
            }
        }
        inside
    }
}

/// Returns the different texts that a template has for some runs.
fn all_commands<'p>(template: &str, params: impl Iterator<Item = &'p Params>) -> String {
    let commands: BTreeSet<String> = params.map(|params| command_text(template, params)).collect();
    Vec::from_iter(commands).join("\n")
}

/// Returns the `NAME` in `{data.NAME}`.
fn set_name(placeholder: &str) -> Option<&str> {
    placeholder.strip_prefix("{data.")?.strip_suffix('}')
}

//! Decides which files go to the trash on each machine of a submission, and moves them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::authorship::{Author, Writer};
use labq_core::code::Code;
use labq_core::data::Locations;
use labq_core::host::Host;
use labq_core::inventory::RunRef;
use labq_core::job::Job;
use labq_core::remote::HostSetup;
use labq_core::submission::{PlannedRun, Submission};
use labq_core::text::{count, first_few, printable};
use labq_store::old_state::{self, Found, Move, Note};
use labq_store::project_state::ProjectState;
use labq_store::{Store, files};

use super::history::{self, PastRun, key};
use super::places::{StateLocations, input_sets, linked_folders, writable_sets};
use super::sieve::Sieve;
use crate::failure::{Result, refuse};
use crate::submit::HERE;
use crate::ui;
use crate::workspace::Workspace;

/// What is done with the files of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    /// They stay where they are.
    Keep,
    /// Those that are surely its own go to the trash.
    ClearWhatIsSure,
    /// Those that are surely its own go to the trash, and nothing starts if others may be its own
    /// too.
    ClearOrRefuse,
}

/// A run whose files are looked for.
#[derive(Debug)]
pub struct Candidate<'a> {
    job: &'a Job,
    run: &'a PlannedRun,
    code: &'a Code,
    /// The run's history, or `None` for a run that is about to start.
    pub(super) past: Option<&'a PastRun<'a>>,
    pub(super) treatment: Treatment,
}

impl<'a> Candidate<'a> {
    /// Makes a candidate of an earlier run.
    pub fn old(past: &'a PastRun<'a>, treatment: Treatment) -> Self {
        let (job, run, code) = (past.job, &past.run, &past.submission.code);
        Self { job, run, code, past: Some(past), treatment }
    }

    /// Makes a candidate of a run that is about to start. It has written nothing, but must find no
    /// checkpoint.
    pub fn new(job: &'a Job, run: &'a PlannedRun, code: &'a Code) -> Self {
        Self { job, run, code, past: None, treatment: Treatment::ClearOrRefuse }
    }

    pub(super) fn writer(&self, locations: StateLocations<'_>) -> Writer {
        let mut writer = locations.writer(self.job, self.run, self.code);
        writer.is_to_be_trashed = self.treatment != Treatment::Keep;
        let Some(past) = self.past else { return Writer { folders: Vec::new(), ..writer } };
        writer.periods.clone_from(&past.periods);
        let host_setup = past.host.as_deref().and_then(|host| past.submission.host_setup(host));
        let then = host_setup.map_or(&past.submission.data, |host_setup| &host_setup.data);
        let is_same = |set: &String| then.get(set) == locations.data.get(set);
        writer.wrote_here = writable_sets(self.job, locations.datasets).all(is_same);
        let inputs = input_sets(self.job, locations.datasets).filter(|set| is_same(set));
        writer.folders.extend(inputs.filter_map(|set| locations.data.get(set)).cloned());
        if host_setup.map_or(&past.submission.root, |host_setup| &host_setup.project)
            == locations.project
        {
            let linked = linked_folders(past.submission);
            writer.folders.extend(linked.map(|link| locations.project.join(link)));
            writer.folders.extend(past.outside.keys().cloned());
        }
        writer
    }
}

/// A file that has appeared while some runs were going.
#[derive(Debug)]
pub struct Leftover<'a> {
    pub file: &'a Found,
    pub authors: Vec<&'a PastRun<'a>>,
    pub is_harmless: bool,
    /// The name of the machine that has it.
    pub machine: &'a str,
}

/// The files that are to go to the trash, on each machine that has any.
#[derive(Debug, Default)]
pub struct Clearing(Vec<Note>);

impl Clearing {
    /// Searches the machines of a submission, and changes nothing. This machine is always among
    /// them, since it would send its copies of the files again.
    pub(super) fn find(
        workspace: &Workspace,
        candidates: &[Candidate<'_>],
        submission: &Submission,
    ) -> Result<Self> {
        let mut is_sure = |left: &Leftover<'_>| matches!(left.file.author, Author::Trashed(_));
        Self::find_among(workspace, candidates, submission, &mut is_sure)
    }

    /// Works like [`Self::find`], for only the files that `is_meant`.
    pub(super) fn find_among(
        workspace: &Workspace,
        candidates: &[Candidate<'_>],
        submission: &Submission,
        is_meant: &mut dyn FnMut(&Leftover<'_>) -> bool,
    ) -> Result<Self> {
        let name = format!("{}-{}", Timestamp::now().as_second(), &files::unique_token()[..6]);
        let host_setups = submission.remote.iter().flat_map(|remote| &remote.host_setups);
        let mut notes = Vec::new();
        for host_setup in host_setups.map(Some).chain([None]) {
            let here = StateLocations::of(submission);
            let (locations, store) = match host_setup {
                Some(HostSetup { project, data, store, .. }) => {
                    (StateLocations { project, data, ..here }, store.as_path())
                }
                None => (here, workspace.store.root()),
            };
            let writers: Vec<Writer> =
                candidates.iter().map(|candidate| candidate.writer(locations)).collect();
            let has_paths =
                |writer: &Writer| writer.checkpoint.is_some() || !writer.folders.is_empty();
            if !writers.iter().any(|writer| writer.is_to_be_trashed && has_paths(writer)) {
                continue;
            }
            let host = host_setup.map(|host_setup| host_setup.host.clone());
            let mut found = workspace.ssh.find_state(host.as_ref(), writers)?;
            let sieve = Sieve::new(&workspace.store, candidates, locations, &found);
            sieve.sift(&mut found);
            let machine = host_setup.map_or(HERE, HostSetup::name);
            if host_setup.is_some() || submission.remote.is_none() {
                refuse_if_unsure(candidates, &found, machine)?;
            }

            let bin = old_state::bins(&Store::unchecked_at(store)).join(&name);
            let mut moves = Vec::new();
            for file in &found {
                let authors = authors_of(file, candidates);
                let keys = authors.iter().map(|author| key(&author.run.id, &author.run.name));
                let keys: Vec<String> = keys.collect();
                // What this machine has too was sent from here, or is judged here.
                let in_project = file.path().strip_prefix(locations.project).map(Path::to_owned);
                let is_also_here = host.is_some()
                    && in_project.is_ok_and(|path| workspace.store.root().join(path).exists());
                let is_harmless = is_also_here || sieve.is_harmless(file);
                if keys.is_empty() || !is_meant(&Leftover { file, authors, is_harmless, machine }) {
                    continue;
                }
                moves.push((keys, move_into(&bin, file, locations)));
            }
            if !moves.is_empty() {
                notes.push(Note { host, bin, moves, is_of_caches: false });
            }
        }
        Ok(Self(notes))
    }

    /// Marks the files as caches of runs that stay.
    pub(super) fn of_caches(self) -> Self {
        Self(self.0.into_iter().map(|note| Note { is_of_caches: true, ..note }).collect())
    }

    /// Returns the files, each with the name of its machine.
    pub fn files(&self) -> HashSet<(&str, PathBuf)> {
        let mut all = HashSet::new();
        for Note { host, moves, .. } in &self.0 {
            let machine = host.as_ref().map_or(HERE, Host::name);
            let paths = moves.iter().map(|(_, it)| files::under(&it.from_root, &it.relative.0));
            all.extend(paths.map(|path| (machine, path)));
        }
        all
    }

    pub fn has_files_here(&self) -> bool {
        self.0.iter().any(|note| note.host.is_none())
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Moves the files. If this is cut off, the next submission finds those that are left.
    pub fn move_to_trash(self, workspace: &Workspace) -> Result<()> {
        for note in self.0 {
            note.write(&workspace.store)?;
            let Note { host, bin, moves, .. } = note;
            let keys = moves.iter().flat_map(|(keys, _)| keys);
            let ids: BTreeSet<&str> = keys.filter_map(|key| key.split('/').next()).collect();
            let ids = first_few(ids, 4);
            let moves = moves.into_iter().map(|(_, file_move)| file_move).collect();
            let moved = workspace.ssh.move_state(host.as_ref(), &bin, moves)?;
            if moved.count > 0 {
                let place = match &host {
                    Some(host) => format!("{}:{}", host.name(), bin.display()),
                    None => ui::path(&bin),
                };
                let files = count(moved.count, "file");
                ui::say(format_args!("Moved {files} that {ids} had saved to the trash: {place}"));
            }
        }
        Ok(())
    }
}

/// Returns the files on this machine that one run saved outside its own folders. `here` has the
/// data sets.
pub fn saved_by(
    project_state: &ProjectState,
    found: &RunRef<'_>,
    here: &Locations,
) -> Result<HashSet<PathBuf>> {
    let Some(submission) = project_state.submission_of(found.run) else {
        return Ok(HashSet::new());
    };
    let data = if submission.remote.is_none() { &submission.data } else { here };
    let locations = StateLocations {
        project: project_state.store.root(),
        data,
        datasets: &submission.datasets,
    };
    let past = history::read(project_state)?;
    let candidate = |old| {
        let old: &PastRun<'_> = old;
        let is_wanted = old.run.id == found.id() && old.run.name == found.run.name;
        let treatment = if is_wanted { Treatment::ClearWhatIsSure } else { Treatment::Keep };
        Candidate::old(old, treatment)
    };
    let candidates: Vec<Candidate<'_>> = past.iter().map(candidate).collect();
    let writers: Vec<Writer> = candidates.iter().map(|it| it.writer(locations)).collect();
    let mut files = old_state::find(&writers)?;
    Sieve::new(&project_state.store, &candidates, locations, &files).sift(&mut files);
    files.retain(|file| matches!(file.author, Author::Trashed(_)));
    Ok(files.iter().map(Found::path).collect())
}

/// Returns the runs under which a file appeared, if all of their files are to go.
pub(super) fn authors_of<'a>(file: &Found, candidates: &[Candidate<'a>]) -> Vec<&'a PastRun<'a>> {
    let writers = match &file.author {
        Author::Trashed(writers) => writers.as_slice(),
        Author::Appeared(writer) => std::slice::from_ref(writer),
        _ => &[],
    };
    writers.iter().filter_map(|&writer| candidates.get(writer)?.past).collect()
}

/// Returns the move that takes a file to the trash. There it lies under the name of its data set,
/// or else under its whole path.
fn move_into(bin: &Path, file: &Found, locations: StateLocations<'_>) -> Move {
    let folder = match locations.data.iter().find(|(_, set)| **set == file.root) {
        Some((name, _)) => Path::new(name),
        None => file.root.strip_prefix("/").unwrap_or(&file.root),
    };
    Move {
        from_root: file.root.clone(),
        to_root: bin.join(folder),
        relative: file.relative.clone(),
        modified: Some(file.modified),
        own_folders: Some(file.own_folders),
    }
}

/// How to settle whether files are caches. A touched file has appeared under no run.
pub(super) const ADVICE_ON_DOUBT: &str = "move away each cache, with its folder if a library made that \
                                          for it, and `touch` each file that is no cache";

/// Names the first few of some files on one machine.
pub(super) fn named_files(paths: &[PathBuf], machine: &str) -> String {
    format!("{} on {machine}", printable(&first_few(paths.iter().map(|it| it.display()), 6)))
}

/// Refuses if a run that is to start afresh could go on from a file that has to stay.
fn refuse_if_unsure(candidates: &[Candidate<'_>], found: &[Found], machine: &str) -> Result<()> {
    let must_be_sure = |going: usize| {
        candidates.get(going).is_some_and(|it| it.treatment == Treatment::ClearOrRefuse)
    };
    for file in found {
        let path = format!("{} on {machine}", printable(&file.path().to_string_lossy()));
        let (going, doubt, help) = match file.author {
            Author::Trashed(_) => continue,
            Author::Appeared(going) if !must_be_sure(going) => continue,
            Author::Either { going, staying } => {
                let Some(other) = candidates.get(staying).map(|other| &other.run.id) else {
                    continue;
                };
                let doubt = format!("it ran beside {other}, and either may have written {path}");
                (going, doubt, format!("redo {other} too, or move that file away"))
            }
            Author::Changed(going) => {
                let doubt = format!("it has changed {path}, which was there before it");
                (going, doubt, "put back the original, or move that file away".to_owned())
            }
            Author::Appeared(going) => {
                let alike = found.iter().filter(|other| other.author == file.author);
                let paths = named_files(&Vec::from_iter(alike.map(Found::path)), machine);
                let doubt =
                    format!("{paths} appeared while it ran, and may be its cache or your data");
                (going, doubt, ADVICE_ON_DOUBT.to_owned())
            }
            Author::Unknown(going) => {
                let doubt = format!("it could go on from {path}, which no known run wrote");
                (going, doubt, "move that file away".to_owned())
            }
        };
        if let Some(going) = candidates.get(going).filter(|_| must_be_sure(going)) {
            return refuse(
                format!("{} cannot start afresh: {doubt}", going.run.id),
                format!("{help}; or add --keep-data, and it finds all files as they are"),
            );
        }
    }
    Ok(())
}

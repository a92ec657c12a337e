//! Lists and snapshots the project's code for runs.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use labq_core::code::Code;
use labq_core::inputs::Root;
use labq_core::job::Job;
use labq_node::python::find_imports;
use labq_store::Store;
use labq_store::dataset::Pattern;
use labq_store::snapshot::{CodeListing, DEFAULT_LIMIT, SnapshotRules, is_script};

use super::{Project, ludwig};
use crate::failure::Result;
use crate::ui;

/// A project, and how its code is given to runs.
#[derive(Debug)]
pub struct CodeSource<'a> {
    pub project: &'a Project,
    /// The paths that are linked besides those that `labq.toml` links.
    pub links: Vec<String>,
    /// Whether runs work in the live folder, and not in a snapshot.
    pub in_place: bool,
}

impl CodeSource<'_> {
    /// Lists the files that are code. One snapshot serves all jobs, so that running one of them
    /// makes no other's results stale.
    pub fn list(&self, also_linked: &[String]) -> labq_store::Result<CodeListing> {
        let Project { root, config, .. } = self.project;
        let configured = config.sweeps.iter().flat_map(|sweep| &sweep.link);
        let mut linked: Vec<PathBuf> =
            configured.chain(&self.links).chain(also_linked).map(PathBuf::from).collect();
        linked.extend(self.project.dataset_paths());
        let each = config
            .sweeps
            .iter()
            .flat_map(|sweep| &sweep.job.each)
            .filter(|each| each.root == Root::Project);
        let inputs = each.map(|each| Pattern::new(&each.glob)).collect::<Result<_, _>>()?;
        let saves = ludwig::packages(root).into_iter().map(|name| format!("{name}_runs").into());
        let limit = config.snapshot_limit.unwrap_or(DEFAULT_LIMIT);
        CodeListing::of(root, &SnapshotRules { excluded: saves.collect(), linked, inputs, limit })
    }

    /// Makes all the checks that [`Self::capture`] makes, and writes nothing.
    pub fn check(&self, jobs: &[&Job]) -> Result<()> {
        if !self.in_place {
            self.imports(&self.list(&[])?, jobs);
        }
        Ok(())
    }

    /// Stores a snapshot of the code, or only takes its fingerprint if runs work in place.
    pub fn capture(&self, store: &Store, jobs: &[&Job]) -> Result<Code> {
        if self.in_place {
            // A project of any size can run in place.
            let Ok(listing) = self.list(&[]) else { return Ok(Code::default()) };
            let fingerprint = listing.fingerprint().ok();
            let git_dirty = listing.is_dirty();
            let CodeListing { git_commit, links, .. } = listing;
            return Ok(Code { fingerprint, git_commit, git_dirty, links, ..Code::default() });
        }
        let listing = self.list(&[])?;
        let (import_roots, renamed_packages) = self.imports(&listing, jobs);
        let snapshot = listing.store(store)?;
        let git = listing.store_git(store, &snapshot.id).or_else(|error| {
            if error.is_out_of_space() {
                return Err(error);
            }
            ui::warn(format_args!(
                "git will find no repository in these runs: {error}; `git fsck` may say more"
            ));
            Ok(None)
        })?;
        Ok(Code {
            git,
            git_dirty: listing.is_dirty(),
            scripts: self.scripts(&listing, jobs),
            snapshot: Some(snapshot.id),
            fingerprint: Some(snapshot.fingerprint),
            git_commit: listing.git_commit,
            links: listing.links,
            import_roots,
            renamed_packages,
        })
    }

    /// Returns [`Code::import_roots`] and [`Code::renamed_packages`]. It warns of each package that
    /// runs would still import from the live project.
    fn imports(
        &self,
        listing: &CodeListing,
        jobs: &[&Job],
    ) -> (Vec<String>, BTreeMap<String, String>) {
        let (mut roots, mut renamed) = (Vec::new(), BTreeMap::new());
        if !listing.has_extension("py") {
            return (roots, renamed);
        }
        let is_copied = |folder: &String| folder == "." || listing.contains(Path::new(folder));
        for python in self.interpreters(jobs) {
            // A Python that does not work imports nothing, and its runs will say why.
            let Ok(imports) = find_imports(&python, &self.project.root) else { continue };
            let (copied, mut live): (Vec<_>, Vec<_>) =
                imports.roots.into_iter().partition(is_copied);
            for (package, folder) in imports.renamed {
                if is_copied(&folder) {
                    renamed.insert(package, folder);
                } else {
                    live.push(package);
                }
            }
            roots.extend(copied.into_iter().filter(|new| !roots.contains(new)).collect::<Vec<_>>());
            for escape in imports.escapes.iter().chain(&live) {
                ui::warn(format_args!(
                    "{} imports `{escape}` from the live project, so queued runs will see later \
                     edits there; install it without -e, or leave it unchanged until they start",
                    python.display()
                ));
            }
        }
        if !renamed.is_empty() {
            roots.push(Code::PACKAGE_LINKS.to_owned());
        }
        (roots, renamed)
    }

    /// Returns the project's Python, and any other that a command names.
    fn interpreters(&self, jobs: &[&Job]) -> BTreeSet<PathBuf> {
        let is_python = |word: &&str| {
            let name = word.rsplit('/').next().unwrap_or(word);
            let version = name.strip_prefix("python");
            version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || c == '.'))
        };
        let named = jobs.iter().flat_map(|job| job.program.rough_words()).filter(is_python);
        let found = named.filter_map(|name| self.project.find_program(name));
        let mut pythons: Vec<PathBuf> = found.chain(self.project.python().ok()).collect();
        // `python` and `python3` in one folder are one environment.
        pythons.sort();
        pythons.dedup_by_key(|python| python.parent().map(Path::to_owned));
        pythons.into_iter().collect()
    }

    /// Returns the paths in `link` that do not exist, and so are most likely mistyped.
    pub fn missing_links(&self) -> impl Iterator<Item = &String> {
        let Project { root, config, .. } = self.project;
        config.sweeps.iter().flat_map(|sweep| &sweep.link).filter(|path| !root.join(path).exists())
    }

    /// Returns the project's scripts and programs that the jobs name by their full path.
    fn scripts(&self, listing: &CodeListing, jobs: &[&Job]) -> BTreeMap<String, String> {
        let programs = jobs.iter().flat_map(|job| {
            [Some(&job.program), job.resume_program(), job.setup.as_ref()].into_iter().flatten()
        });
        let mut scripts = BTreeMap::new();
        for word in programs.flat_map(|program| program.rough_words()) {
            let path = Path::new(word);
            let Ok(real) = path.canonicalize() else { continue };
            let Ok(inside) = real.strip_prefix(&self.project.root) else { continue };
            let is_program =
                is_script(path) || real.metadata().is_ok_and(|file| file.mode() & 0o100 != 0);
            if path.is_absolute() && real.is_file() && is_program && listing.contains(inside) {
                scripts.insert(word.to_owned(), inside.to_string_lossy().into_owned());
            }
        }
        scripts
    }
}

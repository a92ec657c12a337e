//! Finds the changes to the code that a run could have seen.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use labq_core::provenance::{Mentions, Provenance, command_text};
use labq_core::value::Params;
use labq_store::Store;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::exports;

/// The id of the code, and a command's text. What the programs mention has no such text.
type MentionsKey = (String, Option<String>);

/// The lists of files that have been loaded, and what has been worked out from them.
pub struct CodeLists {
    store: Store,
    lists: RefCell<HashMap<String, Option<Rc<CodeFiles>>>>,
    changes: RefCell<HashMap<(String, String), Rc<Changes>>>,
    mentions: RefCell<HashMap<MentionsKey, Rc<Mentions>>>,
    exports: OnceCell<HashSet<String>>,
}

struct Changes {
    programs: Vec<String>,
    documents: Vec<String>,
}

impl CodeLists {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            lists: RefCell::default(),
            changes: RefCell::default(),
            mentions: RefCell::default(),
            exports: OnceCell::new(),
        }
    }

    /// Returns the paths of the files that labq has written for the user.
    pub fn exports(&self) -> &HashSet<String> {
        self.exports.get_or_init(|| exports::read(&self.store))
    }

    /// Adds the list of today's code, which is not stored.
    pub fn add(&self, list: CodeFiles) -> Rc<CodeFiles> {
        let list = Rc::new(list);
        self.lists.borrow_mut().insert(list.id.clone(), Some(Rc::clone(&list)));
        list
    }

    /// Returns the list with this id, and loads it the first time.
    pub fn get(&self, id: &str) -> Option<Rc<CodeFiles>> {
        let load = || CodeFiles::load(&self.store, id).map(Rc::new);
        self.lists.borrow_mut().entry(id.to_owned()).or_insert_with(load).clone()
    }

    /// Returns up to `max_changes` of the changed files that count for a run with these parameters.
    pub fn changed(
        &self,
        (then, now): (&Provenance, &Provenance),
        params: &Params,
        max_changes: usize,
    ) -> Vec<String> {
        let ids = then.code_files().zip(now.code_files());
        if ids.is_some_and(|(then, now)| then == now) {
            return Vec::new();
        }
        let Some((old, new)) = ids.and_then(|(then, now)| self.get(then).zip(self.get(now))) else {
            let (then, now) = (&then.code.fingerprint, &now.code.fingerprint);
            let differs = then.is_some() && now.is_some() && then != now;
            return if differs { vec!["the code".to_owned()] } else { Vec::new() };
        };
        let compare = || {
            let linked: Vec<&String> = then.code.links.iter().chain(&now.code.links).collect();
            let (mut programs, mut documents) = old.changes(&new, &linked);
            // Earlier releases had other rules for which files are code.
            if then.fingerprints.code.is_none() || now.fingerprints.code.is_none() {
                let (earlier, later) = if then.at < now.at { (&old, &new) } else { (&new, &old) };
                let is_change = |path: &String| {
                    let file = self.store.root().join(path).symlink_metadata();
                    match (earlier.has(path), later.has(path)) {
                        (true, true) => true,
                        (true, false) => file.is_err(),
                        (false, _) => {
                            !file.is_ok_and(|it| it.ctime() < then.at.min(now.at).as_second())
                        }
                    }
                };
                programs.retain(is_change);
                documents.retain(is_change);
            }
            Rc::new(Changes { programs, documents })
        };
        let key = (old.id.clone(), new.id.clone());
        let changes = Rc::clone(self.changes.borrow_mut().entry(key).or_insert_with(compare));

        let mut changed: Vec<String> = changes.programs.iter().take(max_changes).cloned().collect();
        if changed.len() < max_changes && !changes.documents.is_empty() {
            let texts = [None, Some(command_text(&then.text, params))];
            let [of_programs, of_command] = texts.map(|text| self.mentions(&old, text));
            let is_seen = |path: &&String| {
                // A program that names a `loss.png` of its own has not read the one that labq
                // saved.
                let is_picture = [".png", ".svg", ".html"].iter().any(|end| path.ends_with(end));
                let is_export = self.exports().contains(*path) && (is_picture || !old.has(path));
                // Runs that work in place leave their own files there.
                let is_output = then.code.snapshot.is_none() && !old.has(path);
                !is_output
                    && (self.is_reached(&of_command, path)
                        || (!is_export && self.is_reached(&of_programs, path)))
            };
            let remaining = max_changes - changed.len();
            changed.extend(changes.documents.iter().filter(is_seen).take(remaining).cloned());
        }
        changed
    }

    /// Returns whether the mentions lead to a file. What labq itself has saved is read only by a
    /// run that names it.
    fn is_reached(&self, mentions: &Mentions, path: &str) -> bool {
        if self.exports().contains(path) {
            mentions.has_name_of(Path::new(path))
        } else {
            mentions.reaches(Path::new(path))
        }
    }

    /// Returns the paths in a command, or without one in the programs, and in the documents they
    /// lead to.
    pub fn mentions(&self, code: &CodeFiles, command: Option<String>) -> Rc<Mentions> {
        let key = (code.id.clone(), command);
        if let Some(known) = self.mentions.borrow().get(&key) {
            return Rc::clone(known);
        }
        let mut mentions = Mentions::default();
        let scan = |mentions: &mut Mentions, path: &String| {
            let path = Path::new(path);
            mentions.add_file(path, &code.read(&self.store, path).unwrap_or_default());
        };
        match &key.1 {
            Some(command) => mentions.add_command(command),
            None => {
                for path in code.programs.keys() {
                    scan(&mut mentions, path);
                }
            }
        }
        let mut unread: Vec<&String> = code.documents.keys().collect();
        loop {
            let reached: Vec<&String> =
                unread.extract_if(.., |path| self.is_reached(&mentions, path)).collect();
            if reached.is_empty() {
                break;
            }
            for path in reached {
                scan(&mut mentions, path);
            }
        }
        Rc::clone(self.mentions.borrow_mut().entry(key).or_insert(Rc::new(mentions)))
    }
}

//! One process's view of one disk, with the operations of `labq-store`.

use std::rc::Rc;

use labq_core::run::{Event, RunProgress};
use labq_store::journal;

use super::files::{Content, Entry, Events, FolderId, Path, brief};
use super::{DRIVE, MACHINES, Machine, Process};
use crate::catalogue::{Seen, Step};

#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub(super) process: &'a Process,
    pub(super) disk: usize,
}

impl Tree<'_> {
    pub fn read(self, path: Path) -> Option<Content> {
        let world = &mut *self.process.world();
        let (content, is_stale) =
            world.disks[self.disk].read(path, self.process.machine, world.now);
        if is_stale {
            world.truth.has_mixup |= matches!(path, Path::HireMark(..) | Path::Left(..));
            world.tally.seen[Seen::LateFile as usize] += 1;
            world.note(|| format!("does not yet see the latest {path:?}"));
        }
        content
    }

    pub fn exists(self, path: Path) -> bool {
        self.read(path).is_some()
    }

    /// Past the machine's cache.
    pub fn exists_now(self, path: Path) -> bool {
        self.process.world().disks[self.disk].reveal(path, self.process.machine);
        self.exists(path)
    }

    pub fn entry(self, number: u32) -> Option<Rc<Entry>> {
        let Content::Entry(entry) = self.read(Path::Entry(number))? else { return None };
        Some(entry)
    }

    /// With their numbers, oldest first.
    pub fn entries(self) -> Vec<(u32, Rc<Entry>)> {
        let highest = self.process.world().tokens;
        (1..=highest).filter_map(|number| Some((number, self.entry(number)?))).collect()
    }

    pub fn events(self, path: Path) -> Option<Events> {
        let Content::Events(events) = self.read(path)? else { return None };
        Some(events)
    }

    pub fn folder(self, path: Path) -> Option<FolderId> {
        let Content::Folder(id) = self.read(path)? else { return None };
        Some(id)
    }

    pub fn decisions(self, number: u32) -> Vec<Events> {
        (1..).map_while(|position| self.events(Path::Amendment(number, position))).collect()
    }

    pub fn progress(self, number: u32, entry: &Entry) -> Vec<RunProgress> {
        let events = Reader::new(number).read_new(self);
        journal::replay(entry.runs.len() as u32, events.iter().map(Rc::as_ref))
    }

    /// At once, as a part of the step before.
    pub fn change(self, changes: impl IntoIterator<Item = (Path, Option<Content>)>) {
        let (world, writer) = (&mut *self.process.world(), self.process.machine);
        let mut shows_at = [0; MACHINES];
        if self.disk == DRIVE && !world.is_calm && world.scenario.lag > 0 {
            for (_, at) in shows_at.iter_mut().enumerate().filter(|&(other, _)| other != writer) {
                *at = world.now + world.rng.u64(..world.scenario.lag) * u64::from(world.rng.bool());
            }
        }
        let changes: Vec<_> = changes.into_iter().collect();
        for (path, content) in &changes {
            world.truth.is_due |= content.is_none();
            world.note(|| match (path, content) {
                (Path::Journal(..), Some(Content::Events(all))) => {
                    format!("{path:?} + {}", all.last().map(|last| brief(last)).unwrap_or_default())
                }
                (_, Some(content)) => format!("{path:?} = {content}"),
                (_, None) => format!("{path:?} is removed"),
            });
        }
        world.disks[self.disk].write(changes, writer, shows_at);
    }

    pub async fn write(self, step: Step, path: Path, content: Content) {
        self.process.step(step).await;
        self.change([(path, Some(content))]);
    }

    pub async fn remove(self, step: Step, path: Path) {
        self.process.step(step).await;
        self.change([(path, None)]);
    }

    /// An exclusive create, or a rename into place. False if something is there, seen or not.
    pub async fn take_place(self, step: Step, path: Path, content: Content) -> bool {
        self.process.step(step).await;
        let is_free = self.process.world().disks[self.disk].latest(path).is_none();
        if is_free {
            self.change([(path, Some(content))]);
        }
        is_free
    }

    /// Of a folder. False if it is not there, or its new name is taken.
    pub async fn rename(self, step: Step, from: Path, to: Path) -> bool {
        self.process.step(step).await;
        let folder = {
            let disk = &self.process.world().disks[self.disk];
            disk.latest(from).filter(|_| disk.latest(to).is_none()).cloned()
        };
        folder.map(|folder| self.change([(from, None), (to, Some(folder))])).is_some()
    }

    /// Flushes these files, and all changes to folders.
    pub async fn sync(self, step: Step, paths: &[Path]) {
        self.process.step(step).await;
        let mut world = self.process.world();
        world.disks[self.disk].sync(paths, self.process.machine);
        world.note(|| format!("{step:?} {paths:?}"));
    }

    /// Writes lines into a journal, at an offset or at its end. A power cut can keep any first few.
    pub async fn write_lines(self, step: Step, path: Path, at: Option<usize>, lines: &[Rc<Event>]) {
        self.process.step(step).await;
        let mut all = self.events(path).map_or_else(Vec::new, |all| all.to_vec());
        for (position, line) in (at.unwrap_or(all.len())..).zip(lines) {
            let length = all.len();
            all.splice(position.min(length)..(position + 1).min(length), [line.clone()]);
            self.change([(path, Some(Content::Events(Rc::new(all.clone()))))]);
        }
    }

    /// False if there is one after the first `known` already.
    pub async fn amend(self, number: u32, known: usize, events: Events) -> bool {
        let path = Path::Amendment(number, known as u32 + 1);
        let is_made =
            self.take_place(Step::CommitAmendment, path, Content::Events(events.clone())).await;
        if is_made {
            let target = self.process.scenario().target;
            self.process.world().truth.amended(number, &events, target);
            self.sync(Step::SyncAmendment, &[]).await;
        }
        is_made
    }
}

/// Gives the events of a submission's journals as they appear, and then its amendments.
pub struct Reader {
    number: u32,
    offsets: [usize; 3],
    pub passed_over: Option<Machine>,
    pub decisions: usize,
}

impl Reader {
    pub fn new(number: u32) -> Self {
        Self { number, offsets: [0; 3], passed_over: None, decisions: 0 }
    }

    pub fn read_new(&mut self, store: Tree<'_>) -> Vec<Rc<Event>> {
        let mut events = Vec::new();
        let is_backwards = store.process.world().scenario.lists_backwards;
        for writer in if is_backwards { [2, 1, 0] } else { [0, 1, 2] } {
            if self.passed_over != Some(writer)
                && let Some(all) = store.events(Path::Journal(self.number, writer))
                && let Some(new) = all.get(self.offsets[writer]..)
            {
                events.extend_from_slice(new);
                self.offsets[writer] = all.len();
            }
        }
        while let Some(new) = store.events(Path::Amendment(self.number, self.decisions as u32 + 1))
        {
            self.decisions += 1;
            events.extend_from_slice(&new);
        }
        events
    }
}

//! An attempt on disk. Follows `supervisor/assignment.rs` and `supervisor/publisher.rs`.

use std::rc::Rc;

use labq_core::remote::SharedFs;
use labq_core::run::{EventKind, Exit, ExitKind, LedgerRef};

use crate::catalogue::{Bug, Seen, Step};
use crate::world::Process;
use crate::world::files::{Content, Entry, FolderId, Path};

#[derive(Clone)]
pub struct Attempt {
    pub entry: Rc<Entry>,
    pub ledger_ref: LedgerRef,
    pub number: u32,
}

impl Attempt {
    pub fn new(entry: &Rc<Entry>, submission: u32, index: u32, number: u32) -> Self {
        Self { entry: entry.clone(), ledger_ref: LedgerRef { submission, index }, number }
    }

    pub fn path(&self) -> Path {
        Path::attempt(self.ledger_ref, self.number)
    }

    pub fn destination(&self) -> Path {
        Path::Result(self.entry.places[self.ledger_ref.index as usize])
    }

    fn is_abandoned(&self, p: &Process) -> bool {
        let remote = self.entry.submission.remote.as_ref();
        remote.is_some_and(|remote| remote.shared_fs != SharedFs::None)
            && p.store()
                .decisions(self.ledger_ref.submission)
                .iter()
                .flat_map(|all| all.iter())
                .any(|e| {
                    e.run == self.ledger_ref.index && matches!(e.kind, EventKind::Abandoned { .. })
                })
    }

    pub fn flushes_first(&self) -> bool {
        self.entry.submission.cluster().is_some()
    }

    pub fn is_published(&self, p: &Process) -> bool {
        p.store().exists(self.destination()) && !self.is_abandoned(p)
    }

    /// With its exit, once it has one.
    pub fn record(&self, p: &Process) -> Option<(FolderId, Option<Exit>)> {
        let folder = p.store().folder(self.path())?;
        let Content::Record(exit) = p.store().read(Path::Record(folder))? else { return None };
        Some((folder, exit.as_deref().cloned()))
    }

    pub async fn write_record(p: &Process, folder: FolderId, exit: Option<&Exit>) {
        let record = Content::Record(exit.cloned().map(Rc::new));
        p.store().write(Step::WriteRecord, Path::Record(folder), record).await;
    }

    pub fn final_exit(&self, p: &Process) -> Option<Exit> {
        if self.is_published(p) {
            return Some(Exit::SUCCESS);
        }
        self.record(p)?.1.filter(|exit| !exit.is_success())
    }

    /// `None` says that it never began.
    pub async fn recover(&self, p: &Process, without_record: Exit) -> Option<Exit> {
        if self.is_published(p) {
            p.count(Seen::FoundPublished);
            return Some(Exit::SUCCESS);
        }
        p.store().folder(self.path())?;
        let Some((folder, exit)) = self.record(p) else { return Some(without_record) };
        Some(match exit {
            Some(exit) if !exit.is_success() => exit,
            Some(_) if without_record.kind != ExitKind::Interrupted || self.flushes_first() => {
                p.count(Seen::PublishedByRecovery);
                self.publish(p, folder).await
            }
            exit => {
                p.count_if(exit.is_some(), Seen::SuccessDistrusted);
                self.close(p, &without_record).await;
                without_record
            }
        })
    }

    pub async fn close(&self, p: &Process, exit: &Exit) {
        if let Some((folder, recorded)) = self.record(p)
            && recorded.as_ref().is_none_or(Exit::is_success)
        {
            Self::write_record(p, folder, Some(exit)).await;
        }
    }

    pub async fn publish(&self, p: &Process, folder: FolderId) -> Exit {
        if self.is_published(p) || (!self.is_abandoned(p) && self.commit(p, folder).await) {
            return Exit::SUCCESS;
        }
        let exit = Exit::because(ExitKind::Error, "its result stays where it is");
        if self.record(p).is_some() {
            Self::write_record(p, folder, Some(&exit)).await;
        }
        exit
    }

    /// Flushes the folder and renames it into the results tree. False if that fails.
    pub async fn commit(&self, p: &Process, folder: FolderId) -> bool {
        if !p.has(Bug::PublishUnflushed) {
            p.store().sync(Step::SyncAttempt, &Path::inside(folder)).await;
        }
        if !p.store().rename(Step::RenameResult, self.path(), self.destination()).await {
            return false;
        }
        p.world().truth.published(folder);
        p.store().sync(Step::SyncResult, &[]).await;
        p.world().truth.confirmed(folder);
        true
    }
}

//! Bringing ended attempts home. Follows `ssh/fetch.rs`.

use std::rc::Rc;

use labq_core::run::{Event, EventKind, State};

use super::watch::Watch;
use crate::catalogue::{Bug, Seen, Step};
use crate::node::attempt::Attempt;
use crate::world::files::{Content, FolderId, Path};
use crate::world::{LAPTOP, Machine, NAMES, Process};

pub struct Parcel {
    attempt: Attempt,
    is_success: bool,
    /// Its run was given up.
    is_late: bool,
    /// Only the host that ran it can say that it is not there.
    is_first_hand: bool,
}

type Copy = (FolderId, Vec<(Path, Option<Content>)>);

impl Parcel {
    fn source(&self) -> Path {
        if self.is_success { self.attempt.destination() } else { self.attempt.path() }
    }

    fn is_result(&self) -> bool {
        self.is_success && !self.is_late
    }

    /// Puts a copy where it belongs. False if it cannot be stored.
    async fn settle(&self, p: &Process, (folder, files): Copy) -> bool {
        let store = p.store();
        if self.is_success || !p.has(Bug::DropFailedAttempts) {
            store.write(Step::CopyAttempt, self.attempt.path(), Content::Folder(folder)).await;
            store.change(files);
        }
        if self.is_result() {
            return self.attempt.commit(p, folder).await;
        }
        p.count_if(self.is_success, Seen::LateResult);
        store.sync(Step::SyncAttempt, &Path::inside(folder)).await;
        true
    }
}

/// `None` where the host does not see the folder.
fn read_folder(relay: &Process, source: Path) -> Option<Copy> {
    let store = relay.store();
    if !store.exists(source) && !relay.has(Bug::TrustAbsence) {
        store.exists_now(source);
    }
    let folder = store.folder(source)?;
    let files = Path::inside(folder).into_iter().filter(|&file| store.exists_now(file));
    Some((folder, files.map(|file| (file, store.read(file))).collect()))
}

impl Watch {
    pub fn parcels(&self, host: Machine, is_stand_in: bool) -> Vec<Parcel> {
        let is_silent = |name: &str| self.member_named(name).is_none_or(|m| m.standing.is_none());
        let mut parcels = Vec::new();
        for (run, progress) in self.as_on_hosts().filter(|(run, _)| !self.unfetchable.contains(run))
        {
            let is_first_hand = progress.is_on(NAMES[host]);
            if let Some(number) = progress.unfetched().next()
                && (is_first_hand
                    || (is_stand_in && progress.host.as_deref().is_some_and(is_silent)))
            {
                parcels.push(Parcel {
                    attempt: Attempt::new(&self.entry, self.number, run, number),
                    is_success: progress.state == State::Done && number == progress.attempts,
                    is_late: self.late.contains_key(&run),
                    is_first_hand,
                });
            }
        }
        parcels
    }

    /// True if something has arrived.
    pub async fn fetch(&mut self, host: Machine, parcels: Vec<Parcel>) -> bool {
        let p = self.p.clone();
        let is_home = |parcel: &Parcel| parcel.is_result() && p.store().exists(parcel.source());
        let (mut arrived, away): (Vec<_>, Vec<_>) = parcels.into_iter().partition(is_home);
        p.count_if(!arrived.is_empty(), Seen::FoundAtHome);
        let sources: Vec<Path> = away.iter().map(Parcel::source).collect();
        let read = async move |relay: Process| -> Vec<Option<Copy>> {
            sources.iter().map(|&source| read_folder(&relay, source)).collect()
        };
        let Some(copies) = p.ask(host, read).await else { return false };
        for (parcel, copy) in away.into_iter().zip(copies) {
            p.count_if(copy.is_some() && !parcel.is_first_hand, Seen::FetchedByStandIn);
            let has_arrived = match copy {
                Some(copy) => parcel.settle(&p, copy).await,
                None => parcel.is_first_hand,
            };
            match has_arrived {
                true => arrived.push(parcel),
                false => drop(self.unfetchable.insert(parcel.attempt.ledger_ref.index)),
            }
        }
        if arrived.is_empty() {
            return false;
        }

        let event = |Parcel { attempt, .. }: &Parcel| {
            let change = EventKind::Fetched { attempt: attempt.number };
            Rc::new(Event { run: attempt.ledger_ref.index, at: p.clock(), kind: change })
        };
        let (events, journal) =
            (arrived.iter().map(event).collect::<Vec<_>>(), Path::Journal(self.number, LAPTOP));
        p.store().write_lines(Step::AppendJournal, journal, None, &events).await;
        p.store().sync(Step::SyncJournal, &[journal]).await;
        let sources: Vec<Path> = arrived.iter().map(Parcel::source).collect();
        let delete = async move |relay: Process| {
            for source in sources {
                relay.store().remove(Step::DeleteOnHost, source).await;
            }
        };
        p.ask(host, delete).await.is_some()
    }
}

//! A host's end of an exchange. Follows `relay/sync.rs` and `relay/cluster.rs`.

use std::rc::Rc;

use labq_core::run::{Event, EventKind, LedgerRef};

use super::agent::{self, Call, Report};
use crate::catalogue::{Bug, Step};
use crate::slurm::post::Post;
use crate::slurm::upkeep;
use crate::world::files::{Content, Entry, Events, Path};
use crate::world::{Machine, Process};

#[derive(Clone)]
pub struct Sync {
    pub number: u32,
    /// The last of the `amendment_count` that the client has.
    pub decisions: Vec<Events>,
    pub decision_count: usize,
    pub journals: Vec<(Machine, usize)>,
    pub has_work: bool,
    pub cancel: Vec<u32>,
    pub give_up: Vec<u32>,
    /// On a cluster: the unfinished runs, each with the first step that the client lacks.
    pub steps: Vec<(u32, u32)>,
}

pub enum Synced {
    NotAdmitted,
    Behind(usize),
    /// With the lines of each journal that was asked for, or with those of a cluster.
    Current(Report, Vec<Vec<Rc<Event>>>),
}

/// False if the host does not see the entry.
pub async fn admit(p: Process, number: u32, entry: Option<Rc<Entry>>) -> bool {
    let (store, place) = (p.store(), Path::Entry(number));
    if let Some(entry) = entry {
        store.take_place(Step::CommitEntry, place, Content::Entry(entry)).await;
        store.sync(Step::SyncEntry, &[]).await;
    }
    let is_there = store.exists_now(place);
    if is_there {
        p.home().take_place(Step::MarkAdmitted, Path::Admitted(number), Content::Plain).await;
    }
    is_there
}

pub async fn sync(p: Process, sync: Sync) -> Synced {
    let (store, number) = (p.store(), sync.number);
    let is_admitted =
        p.home().exists(Path::Admitted(number)) && store.exists_now(Path::Entry(number));
    let Some(entry) = store.entry(number).filter(|_| is_admitted) else {
        return Synced::NotAdmitted;
    };
    let is_cluster = entry.submission.cluster().is_some();
    let mut known = store.decisions(number).len();
    for (before, events) in (sync.decision_count - sync.decisions.len()..).zip(&sync.decisions) {
        if before == known {
            if is_cluster {
                heed(&p, number, &entry, events).await;
            }
            store.amend(number, known, events.clone()).await;
            known += 1;
        }
    }
    if known < sync.decision_count {
        return Synced::Behind(known);
    }
    if is_cluster {
        return Synced::Current(Report::default(), vec![sync_cluster(&p, &sync, &entry).await]);
    }

    let mut report = agent::settled_report(&p).await;
    let role = entry.submission.role(p.host_setup());
    if !p.home().exists(Path::Spool(entry.token))
        && sync.has_work
        && role.has_work(&store.progress(number, &entry))
    {
        agent::add_to_spool(&p, entry.token, number).await;
        report = Some(agent::call(&p, Call::Report).await);
    }
    let tickets =
        |runs: &[u32]| runs.iter().map(|&index| LedgerRef { submission: number, index }).collect();
    if !sync.cancel.is_empty() {
        report = Some(agent::call(&p, Call::Cancel(tickets(&sync.cancel))).await);
    }
    if !sync.give_up.is_empty() {
        report = Some(agent::call(&p, Call::GiveUp(tickets(&sync.give_up))).await);
    }
    let mut excerpts = Vec::new();
    for &(host, offset) in &sync.journals {
        let path = Path::Journal(number, host);
        let lines = store.events(path).and_then(|all| Some(all.get(offset..)?.to_vec()));
        let lines = lines.unwrap_or_default();
        if host == p.machine && !lines.is_empty() && !p.has(Bug::ExcerptUnflushed) {
            store.sync(Step::SyncJournal, &[path]).await;
        }
        excerpts.push(lines);
    }
    Synced::Current(report.unwrap_or_default(), excerpts)
}

async fn open_up(p: &Process, number: u32, entry: &Rc<Entry>) -> Post {
    if !p.store().exists(Path::Opened(number)) {
        p.store().take_place(Step::OpenCluster, Path::Opened(number), Content::Plain).await;
    }
    Post::open(p, number, entry).await
}

async fn heed(p: &Process, number: u32, entry: &Rc<Entry>, decision: &Events) {
    for event in decision.iter().filter(|event| matches!(event.kind, EventKind::Abandoned { .. })) {
        open_up(p, number, entry).await.board.cancel(event.run).await;
    }
}

async fn sync_cluster(p: &Process, sync: &Sync, entry: &Rc<Entry>) -> Vec<Rc<Event>> {
    let mut post = open_up(p, sync.number, entry).await;
    let mut stopping = Vec::new();
    for &run in &sync.cancel {
        post.board.cancel(run).await;
        if post.board.progress[run as usize].placement.is_some() {
            stopping.push(Rc::new(Event { run, at: p.clock(), kind: EventKind::Stopping }));
        }
    }
    // The real one spares Slurm by its clock, which may say anything.
    let is_due = !sync.cancel.is_empty() || post.is_finished() || p.random(3) > 0;
    if is_due && !p.store().exists(Path::Closed(sync.number)) {
        upkeep::run(p).await;
        post = Post::open(p, sync.number, entry).await;
    }
    let steps = sync.steps.iter().flat_map(|&(run, first)| post.board.events(run, first));
    steps.chain(stopping).collect()
}

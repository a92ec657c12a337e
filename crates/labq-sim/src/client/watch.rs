//! A submission to other machines, as a command knows it. Follows `ssh/watch.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use labq_core::remote::Remote;
use labq_core::run::{Event, EventKind, LedgerRef, RunProgress};

use crate::catalogue::{Seen, Step};
use crate::node::agent::Report;
use crate::world::files::{Contact, Content, Entry, Path};
use crate::world::{Machine, NAMES, Process, Reader};

#[derive(Default)]
pub struct Member {
    pub contact: Contact,
    /// From the latest exchange, if that went through.
    pub standing: Option<Report>,
    /// How many amendments it is known to have.
    pub decisions: Option<usize>,
    pub recalls: Vec<u32>,
}

pub struct Watch {
    pub p: Process,
    pub number: u32,
    pub entry: Rc<Entry>,
    pub progress: Vec<RunProgress>,
    /// What the hosts say of runs that were given up.
    pub late: BTreeMap<u32, RunProgress>,
    /// The runs that it comes after, as they were when it was opened.
    pub settled: BTreeMap<LedgerRef, RunProgress>,
    pub members: BTreeMap<Machine, Member>,
    pub cancelling: BTreeSet<u32>,
    pub unfetchable: BTreeSet<u32>,
    pub is_fresh: bool,
    pub is_on_drive: bool,
    pub reader: Reader,
}

impl Watch {
    /// `None` if there is nothing more to do for it, and no open submission comes after it.
    pub fn open(p: &Process, number: u32, is_fresh: bool, is_awaited: bool) -> Option<Self> {
        let store = p.store();
        let entry = store.entry(number).filter(|entry| entry.submission.remote.is_some())?;
        let member = |host| match store.read(Path::Contact(number, host)) {
            Some(Content::Contact(contact)) => (host, Member { contact, ..Member::default() }),
            _ => (host, Member::default()),
        };
        let members: BTreeMap<_, _> = p.scenario().target.hosts().map(member).collect();
        if !is_awaited && members.values().all(|member| member.contact.is_closed) {
            return None;
        }
        let mut settled = BTreeMap::new();
        let jobs = entry.submission.jobs.iter();
        for &ledger_ref in jobs.flat_map(|submitted| submitted.waits_for.values().flatten()) {
            let mut all =
                store.progress(ledger_ref.submission, &*store.entry(ledger_ref.submission)?);
            settled.insert(ledger_ref, all.swap_remove(ledger_ref.index as usize));
        }
        Some(Self {
            p: p.clone(),
            number,
            progress: vec![RunProgress::default(); entry.runs.len()],
            late: BTreeMap::new(),
            settled,
            cancelling: BTreeSet::new(),
            unfetchable: BTreeSet::new(),
            is_fresh,
            is_on_drive: members.values().any(|member| member.contact.was_heard),
            reader: Reader::new(number),
            members,
            entry,
        })
    }

    pub fn remote(&self) -> &Remote {
        self.entry.submission.remote.as_ref().expect("a remote submission")
    }

    pub fn member(&mut self, host: Machine) -> &mut Member {
        self.members.entry(host).or_default()
    }

    pub fn refresh(&mut self) {
        for event in self.reader.read_new(self.p.store()) {
            let progress = &mut self.progress[event.run as usize];
            if matches!(event.kind, EventKind::Abandoned { .. }) {
                self.late.entry(event.run).or_insert_with(|| progress.clone());
            } else if let Some(late) = self.late.get_mut(&event.run) {
                late.apply(&event);
            }
            progress.apply(&event);
        }
        let is_unheeded =
            |progress: &RunProgress| progress.state.is_live() && !progress.cancel_requested;
        self.cancelling.retain(|&run| is_unheeded(&self.progress[run as usize]));
    }

    /// False if another command has amended it since the last refresh.
    pub async fn amend(&mut self, changes: Vec<(u32, EventKind)>) -> bool {
        let p = &self.p;
        let event = |(run, change)| Rc::new(Event { run, at: p.clock(), kind: change });
        let events = Rc::new(changes.into_iter().map(event).collect::<Vec<_>>());
        let is_made =
            events.is_empty() || p.store().amend(self.number, self.reader.decisions, events).await;
        p.count_if(!is_made, Seen::AmendmentTaken);
        self.refresh();
        is_made
    }

    /// Each run as its host has it, whether or not it was given up.
    pub fn as_on_hosts(&self) -> impl Iterator<Item = (u32, &RunProgress)> {
        (0..).zip(&self.progress).map(|(run, own)| (run, self.late.get(&run).unwrap_or(own)))
    }

    pub fn member_named(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|(host, _)| NAMES[**host] == name).map(|(_, member)| member)
    }

    fn is_gone(&self, name: &str) -> bool {
        self.member_named(name).is_none_or(|member| member.contact.is_gone)
    }

    fn is_owed(&self, progress: &RunProgress) -> bool {
        self.remote().owes(progress, |name| self.is_gone(name))
    }

    pub fn is_pending(&self) -> bool {
        self.progress.iter().any(|progress| self.is_owed(progress))
    }

    pub fn concerns(&self, host: Machine) -> bool {
        let involves =
            |p: &RunProgress| self.remote().involves(NAMES[host], p, |name| self.is_gone(name));
        self.progress.iter().any(|progress| involves(progress) && self.is_owed(progress))
    }

    pub fn has_news_for(&self, host: Machine) -> bool {
        self.members[&host].decisions.unwrap_or(0) < self.reader.decisions
    }

    pub fn is_given_up(&self) -> bool {
        self.late.len() == self.progress.len()
    }

    pub fn has_work_for(&self, host: Machine) -> bool {
        self.entry.submission.role(Some(NAMES[host])).has_work(&self.progress)
    }

    pub async fn note(&mut self, host: Machine, change: impl FnOnce(&mut Contact)) {
        let contact = &mut self.member(host).contact;
        let before = *contact;
        change(contact);
        if *contact != before {
            let (content, path) = (Content::Contact(*contact), Path::Contact(self.number, host));
            self.p.store().write(Step::NoteContact, path, content).await;
        }
    }
}

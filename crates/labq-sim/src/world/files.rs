//! The files that the promises depend on, by what they mean and not by their bytes.

use std::fmt;
use std::rc::Rc;

use jiff::Timestamp;
use labq_core::run::{Event, EventKind, Exit, LedgerRef};
use labq_core::submission::{PlannedRun, Submission};
use labq_core::value::Value;

use super::{Machine, Pid};
use crate::scenario::JOBS;

/// An attempt's folder, under whatever name and on whatever disk.
pub type FolderId = u32;

/// What a run is to its user, whatever numbers and names labq gives it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub job: usize,
    pub x: i64,
    pub rep: u32,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(x={}, rep {})", JOBS[self.job], self.x, self.rep)
    }
}

/// A run's folder in the results tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub job: usize,
    pub config: u32,
    /// The time in its name, in seconds.
    pub time: i64,
    pub rep: u32,
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/param_{}/{}_num{}", JOBS[self.job], self.config, self.time, self.rep)
    }
}

#[derive(Debug)]
pub struct Entry {
    pub token: u32,
    pub submission: Submission,
    pub runs: Vec<PlannedRun>,
    pub keys: Vec<Key>,
    pub places: Vec<Place>,
}

impl Entry {
    pub fn new(token: u32, submission: Submission, runs: Vec<PlannedRun>) -> Self {
        let job = |run: &PlannedRun| usize::from(run.id.job == JOBS[1]);
        let key = |run: &PlannedRun| match run.params.get("x") {
            Some(&Value::Int(x)) => Key { job: job(run), x, rep: run.id.rep },
            other => unreachable!("x is {other:?}"),
        };
        let place = |run: &PlannedRun| {
            let time = run.name.split('_').next().and_then(|time| time.parse().ok());
            let time = time.expect("a name that starts with its time");
            Place { job: job(run), config: run.id.config, time, rep: run.id.rep }
        };
        let (keys, places) = (runs.iter().map(key).collect(), runs.iter().map(place).collect());
        Self { token, submission, runs, keys, places }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Begun,
    Dismissed,
    Drained,
    Finished,
}

/// A first number is that of a submission.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    Entry(u32),
    /// By token.
    Spool(u32),
    Admitted(u32),
    Journal(u32, Machine),
    Amendment(u32, u32),
    Claim(u32, u32),
    Contact(u32, Machine),
    /// By submission, run and attempt.
    Attempt(u32, u32, u32),
    Result(Place),
    Record(FolderId),
    Log(FolderId),
    Output(FolderId),
    Opened(u32),
    Closed(u32),
    Step(u32, u32, u32),
    Ruling(u32, u32, u32),
    Cancel(u32, u32),
    /// By submission, crew and number.
    Hire(u32, usize, u32),
    HireMark(u32, usize, u32, Mark),
    /// By array and index.
    Left(u32, u32),
}

impl Path {
    /// The others are made whole elsewhere, and appear by a change to a folder.
    pub fn is_written_in_place(self) -> bool {
        matches!(self, Self::Journal(..) | Self::Record(_) | Self::Log(_) | Self::Output(_))
    }

    pub fn attempt(ledger_ref: LedgerRef, attempt: u32) -> Self {
        Self::Attempt(ledger_ref.submission, ledger_ref.index, attempt)
    }

    pub fn inside(folder: FolderId) -> [Self; 3] {
        [Self::Record(folder), Self::Log(folder), Self::Output(folder)]
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Contact {
    pub was_heard: bool,
    pub is_gone: bool,
    pub is_closed: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Spooled {
    pub number: u32,
    pub at: Timestamp,
    pub writer: Pid,
    pub boot: u32,
}

pub type Events = Rc<Vec<Rc<Event>>>;

#[derive(Clone)]
pub enum Content {
    Plain,
    Entry(Rc<Entry>),
    Spooled(Spooled),
    Events(Events),
    Owner(Machine),
    Contact(Contact),
    Folder(FolderId),
    Record(Option<Rc<Exit>>),
    Hire { array: u32, workers: u32 },
    Ruling(bool),
}

/// As a trace shows it.
impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain | Self::Record(None) => Ok(()),
            Self::Entry(entry) => write!(f, "{} {:?}", entry.submission.owner.target, entry.keys),
            Self::Spooled(spooled) => write!(f, "for submission {}", spooled.number),
            Self::Events(events) => events.iter().try_for_each(|e| write!(f, "[{}]", brief(e))),
            Self::Owner(host) => f.write_str(super::NAMES[*host]),
            Self::Contact(contact) => write!(f, "{contact:?}"),
            Self::Folder(id) => write!(f, "folder {id}"),
            Self::Record(Some(exit)) => write!(f, "{:?}", exit.kind),
            Self::Hire { array, workers } => write!(f, "array {array} of {workers}"),
            Self::Ruling(trusts) => write!(f, "trusted: {trusts}"),
        }
    }
}

pub fn brief(Event { run, kind: change, .. }: &Event) -> String {
    let change = match change {
        EventKind::Started { attempt, .. } => format!("attempt {attempt} started"),
        EventKind::Ended { attempt, exit, again } => {
            format!("attempt {attempt} ended: {:?}, again: {again}", exit.kind)
        }
        EventKind::Dropped { exit } => format!("dropped: {:?}", exit.kind),
        EventKind::Abandoned { .. } => "abandoned".to_owned(),
        other => format!("{other:?}"),
    };
    format!("run {run} {change}")
}

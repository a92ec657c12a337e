//! Getting cards when it is one's turn.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::gpu::{Card, Waiter, turn};
use rustix::io::FdFlags;

use super::board::{self, Board};
use super::smi::{self, Gpus};

/// How old the driver's word may be while waiting, and when a card is taken.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const FRESH: Duration = Duration::from_millis(500);
/// A driver that hangs holds up the whole queue at each look.
const LOOK_AT_BROKEN_EVERY: Duration = Duration::from_secs(20);

/// Cards that are leased for as long as this lives, or any process that it was passed to.
#[derive(Debug, Default)]
pub struct Lease {
    pub cards: Vec<Card>,
    names: Vec<OwnedFd>,
}

impl Lease {
    pub fn indexes(&self) -> Vec<u32> {
        self.cards.iter().map(|card| card.index).collect()
    }

    /// Starts a process that shares the lease and passes it on to its own.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        spawn_sharing(&self.names, command)
    }

    /// Whoever is sent these shares the lease.
    pub fn names(&self) -> Vec<BorrowedFd<'_>> {
        self.names.iter().map(AsFd::as_fd).collect()
    }
}

/// No other thread may start a process meanwhile.
pub(crate) fn spawn_sharing(names: &[OwnedFd], command: &mut Command) -> io::Result<Child> {
    let set = |flags| names.iter().try_for_each(|name| rustix::io::fcntl_setfd(name, flags));
    let child = set(FdFlags::empty()).map_err(io::Error::from).and_then(|()| command.spawn());
    set(FdFlags::CLOEXEC)?;
    child
}

#[derive(Debug)]
struct Look {
    at: Instant,
    gpus: Result<Gpus, String>,
    cards: Vec<Card>,
    /// By position: in use, and not by a run of labq's.
    is_outsiders: Vec<bool>,
}

impl Look {
    fn take(known: &[Card]) -> Self {
        let before = Board::read(known);
        let gpus = smi::query();
        let states = gpus.iter().flat_map(|gpus| &gpus.cards);
        let cards: Vec<Card> = states.clone().map(|state| state.card.clone()).collect();
        // A run that ended during the look is no outsider either.
        let was_leased =
            |card: &Card| known.iter().zip(&before.holders).any(|(c, h)| c == card && h.is_some());
        let is_outsiders = (states.zip(Board::read(&cards).holders))
            .map(|(state, holder)| {
                state.is_in_use() && holder.is_none() && !was_leased(&state.card)
            })
            .collect();
        Self { at: Instant::now(), gpus, cards, is_outsiders }
    }
}

#[derive(Debug)]
struct Wait {
    since: i64,
    note: Option<(Waiter, Instant, Option<OwnedFd>)>,
    was_asked: bool,
}

/// Keeps the places in line of those who ask through it, each known by a `Key`.
#[derive(Debug)]
pub struct Lessor<Key> {
    look: Option<Look>,
    waits: HashMap<Key, Wait>,
}

impl<Key> Default for Lessor<Key> {
    fn default() -> Self {
        Self { look: None, waits: HashMap::new() }
    }
}

impl<Key: Eq + Hash + Clone> Lessor<Key> {
    /// Takes `count` of the `wanted` cards, or else says why not yet. Ask again soon, to keep the
    /// place in line.
    pub fn acquire(
        &mut self,
        key: &Key,
        person: &str,
        count: u32,
        wanted: &[&Card],
    ) -> Result<Lease, String> {
        let new = || Wait { since: Timestamp::now().as_microsecond(), note: None, was_asked: true };
        let wait = self.waits.entry(key.clone()).or_insert_with(new);
        wait.was_asked = true;
        let me = Waiter {
            person: board::short_name(person),
            since: wait.since,
            count,
            cards: Vec::new(),
        };
        let is_wanted = |card: &Card| wanted.iter().any(|wanted| wanted.uuid == card.uuid);

        let look = self.look.get_or_insert_with(|| Look::take(&[]));
        let has_unleased = |look: &Look| {
            let mut cards = look.cards.iter().zip(Board::read(&look.cards).holders);
            look.cards.is_empty() || cards.any(|(card, holder)| is_wanted(card) && holder.is_none())
        };
        let interval = if look.gpus.is_ok() { LOOK_EVERY } else { LOOK_AT_BROKEN_EVERY };
        if look.at.elapsed() > interval && has_unleased(look) {
            *look = Look::take(&look.cards);
        }
        let mut cards = choose(look, wait, me.clone(), is_wanted)?;
        if look.at.elapsed() > FRESH {
            *look = Look::take(&look.cards);
            cards = choose(look, wait, me, is_wanted)?;
        }

        let mut names = Vec::new();
        for card in &cards {
            let held = board::hold(card, person)
                .map_err(|error| format!("cannot lease a GPU: {error}"))?;
            names.extend(held.ok_or("another user was quicker to take a GPU")?);
        }
        self.waits.remove(key);
        Ok(Lease { cards, names })
    }

    /// Takes those out of line who have not asked since the last call.
    pub fn forget_the_silent(&mut self) {
        self.waits.retain(|_, wait| std::mem::take(&mut wait.was_asked));
    }

    /// Why no card can be had until somebody steps in.
    pub fn fault(&self) -> Option<&String> {
        self.look.as_ref()?.gpus.as_ref().err()
    }
}

fn choose(
    look: &Look,
    wait: &mut Wait,
    mut me: Waiter,
    is_wanted: impl Fn(&Card) -> bool,
) -> Result<Vec<Card>, String> {
    let usable =
        look.cards.iter().zip(&look.is_outsiders).filter(|&(_, &is_outsiders)| !is_outsiders);
    let mut mine: Vec<&Card> =
        usable.map(|(card, _)| card).filter(|card| is_wanted(card)).collect();
    mine.sort_by_key(|card| (card.memory, card.index));
    me.cards = mine.iter().map(|card| card.index).collect();

    // Nothing is kept for somebody who is waiting for an outsider, who may never leave.
    if me.cards.len() < me.count as usize {
        wait.note = None;
    } else if !wait
        .note
        .as_ref()
        .is_some_and(|(said, at, _)| *said == me && at.elapsed() < LOOK_EVERY)
    {
        // Without a note it merely has no place in line.
        let note = board::announce(&me, &look.cards).unwrap_or_default();
        wait.note = Some((me.clone(), Instant::now(), note));
    }
    look.gpus.as_ref().map_err(String::clone)?;

    let board = Board::read(&look.cards);
    let holders: Vec<&str> =
        board.holders.iter().flatten().map(|holder| holder.person.as_str()).collect();
    let is_free = |at: usize| board.holders[at].is_none() && !look.is_outsiders[at];
    let free: Vec<u32> =
        (0..look.cards.len()).filter(|&at| is_free(at)).map(|at| look.cards[at].index).collect();
    let mut taken =
        turn(&me, &board.waiters, &holders, &free).ok_or_else(|| reason(look, &holders))?;
    taken.sort_unstable();
    Ok(look.cards.iter().filter(|card| taken.contains(&card.index)).cloned().collect())
}

fn reason(look: &Look, holders: &[&str]) -> String {
    let mut held: BTreeMap<&str, u32> = BTreeMap::new();
    holders.iter().for_each(|person| *held.entry(person).or_default() += 1);
    let mut parts: Vec<String> =
        held.iter().map(|(person, n)| format!("{person} holds {n}")).collect();
    let outside = look.is_outsiders.iter().filter(|&&is_outsiders| is_outsiders).count();
    parts.extend((outside > 0).then(|| format!("{outside} in use outside labq")));
    match parts.is_empty() {
        true => "waiting for a GPU".to_owned(),
        false => format!("waiting for a GPU ({})", parts.join(", ")),
    }
}

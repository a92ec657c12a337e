//! Getting cards when it is one's turn.

use labq_engine::ports::{Gpus, JobKey, Lease};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::gpu::{Gpu, Waiter, gpus_to_take};
use rustix::io::FdFlags;

use super::lease_table::{self, LeaseTable};
use super::smi::{self, GpuQuery};

/// How old the driver's word may be while waiting, and when a card is taken.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const FRESH: Duration = Duration::from_millis(500);
/// A driver that hangs holds up the whole queue at each look.
const LOOK_AT_BROKEN_EVERY: Duration = Duration::from_secs(20);

/// Starts a process that shares a lease, and passes it on to its own. No other thread may
/// start a process meanwhile.
pub fn spawn_sharing(names: &[OwnedFd], command: &mut Command) -> io::Result<Child> {
    let set = |flags| names.iter().try_for_each(|name| rustix::io::fcntl_setfd(name, flags));
    let child = set(FdFlags::empty()).map_err(io::Error::from).and_then(|()| command.spawn());
    set(FdFlags::CLOEXEC)?;
    child
}

#[derive(Debug)]
struct GpuSnapshot {
    at: Instant,
    query: Result<GpuQuery, String>,
    gpus: Vec<Gpu>,
    /// By position: in use, and not by a run of labq's.
    is_outsiders: Vec<bool>,
}

impl GpuSnapshot {
    fn take(known: &[Gpu]) -> Self {
        let before = LeaseTable::read(known);
        let query = smi::query();
        let states = query.iter().flat_map(|found| &found.gpus);
        let gpus: Vec<Gpu> = states.clone().map(|state| state.gpu.clone()).collect();
        // A run that ended during the look is no outsider either.
        let was_leased =
            |gpu: &Gpu| known.iter().zip(&before.holders).any(|(c, h)| c == gpu && h.is_some());
        let is_outsiders = (states.zip(LeaseTable::read(&gpus).holders))
            .map(|(state, holder)| state.is_in_use() && holder.is_none() && !was_leased(&state.gpu))
            .collect();
        Self { at: Instant::now(), query, gpus, is_outsiders }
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
pub struct GpuAllocator<Key> {
    look: Option<GpuSnapshot>,
    waits: HashMap<Key, Wait>,
}

impl<Key> Default for GpuAllocator<Key> {
    fn default() -> Self {
        Self { look: None, waits: HashMap::new() }
    }
}

impl<Key: Eq + Hash + Clone> GpuAllocator<Key> {
    /// Takes `count` of the `wanted` cards, or else says why not yet. Ask again soon, to keep the
    /// place in line.
    pub fn acquire(
        &mut self,
        key: &Key,
        person: &str,
        count: u32,
        wanted: &[&Gpu],
    ) -> Result<Lease, String> {
        let new = || Wait { since: Timestamp::now().as_microsecond(), note: None, was_asked: true };
        let wait = self.waits.entry(key.clone()).or_insert_with(new);
        wait.was_asked = true;
        let me = Waiter {
            person: lease_table::short_name(person),
            since: wait.since,
            count,
            gpus: Vec::new(),
        };
        let is_wanted = |gpu: &Gpu| wanted.iter().any(|wanted| wanted.uuid == gpu.uuid);

        let look = self.look.get_or_insert_with(|| GpuSnapshot::take(&[]));
        let has_unleased = |look: &GpuSnapshot| {
            let mut gpus = look.gpus.iter().zip(LeaseTable::read(&look.gpus).holders);
            look.gpus.is_empty() || gpus.any(|(gpu, holder)| is_wanted(gpu) && holder.is_none())
        };
        let interval = if look.query.is_ok() { LOOK_EVERY } else { LOOK_AT_BROKEN_EVERY };
        if look.at.elapsed() > interval && has_unleased(look) {
            *look = GpuSnapshot::take(&look.gpus);
        }
        let mut gpus = choose(look, wait, me.clone(), is_wanted)?;
        if look.at.elapsed() > FRESH {
            *look = GpuSnapshot::take(&look.gpus);
            gpus = choose(look, wait, me, is_wanted)?;
        }

        let mut names = Vec::new();
        for gpu in &gpus {
            let held = lease_table::hold(gpu, person)
                .map_err(|error| format!("cannot lease a GPU: {error}"))?;
            names.extend(held.ok_or("another user was quicker to take a GPU")?);
        }
        self.waits.remove(key);
        Ok(Lease { gpus, handles: names })
    }

    /// Why no card can be had until somebody steps in.
    pub fn fault(&self) -> Option<&String> {
        self.look.as_ref()?.query.as_ref().err()
    }
}

impl Gpus for GpuAllocator<JobKey> {
    fn acquire(
        &mut self,
        job: &JobKey,
        person: &str,
        count: u32,
        wanted: &[&Gpu],
    ) -> Result<Lease, String> {
        GpuAllocator::acquire(self, job, person, count, wanted)
    }

    fn forget_silent_jobs(&mut self) {
        self.waits.retain(|_, wait| std::mem::take(&mut wait.was_asked));
    }

    fn fault(&self) -> Option<String> {
        GpuAllocator::fault(self).cloned()
    }
}

fn choose(
    look: &GpuSnapshot,
    wait: &mut Wait,
    mut me: Waiter,
    is_wanted: impl Fn(&Gpu) -> bool,
) -> Result<Vec<Gpu>, String> {
    let usable =
        look.gpus.iter().zip(&look.is_outsiders).filter(|&(_, &is_outsiders)| !is_outsiders);
    let mut mine: Vec<&Gpu> = usable.map(|(gpu, _)| gpu).filter(|gpu| is_wanted(gpu)).collect();
    mine.sort_by_key(|gpu| (gpu.memory, gpu.index));
    me.gpus = mine.iter().map(|gpu| gpu.index).collect();

    // Nothing is kept for somebody who is waiting for an outsider, who may never leave.
    if me.gpus.len() < me.count as usize {
        wait.note = None;
    } else if !wait
        .note
        .as_ref()
        .is_some_and(|(said, at, _)| *said == me && at.elapsed() < LOOK_EVERY)
    {
        // Without a note it merely has no place in line.
        let note = lease_table::announce(&me, &look.gpus).unwrap_or_default();
        wait.note = Some((me.clone(), Instant::now(), note));
    }
    look.query.as_ref().map_err(String::clone)?;

    let board = LeaseTable::read(&look.gpus);
    let holders: Vec<&str> =
        board.holders.iter().flatten().map(|holder| holder.person.as_str()).collect();
    let is_free = |at: usize| board.holders[at].is_none() && !look.is_outsiders[at];
    let free: Vec<u32> =
        (0..look.gpus.len()).filter(|&at| is_free(at)).map(|at| look.gpus[at].index).collect();
    let mut taken =
        gpus_to_take(&me, &board.waiters, &holders, &free).ok_or_else(|| reason(look, &holders))?;
    taken.sort_unstable();
    Ok(look.gpus.iter().filter(|gpu| taken.contains(&gpu.index)).cloned().collect())
}

fn reason(look: &GpuSnapshot, holders: &[&str]) -> String {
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

//! Leases GPUs to those who wait for them, each in their turn.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::gpu::{Gpu, Waiter, gpus_to_take};
use labq_engine::ports::{Gpus, JobKey, Lease};
use rustix::io::FdFlags;

use super::lease_table::{self, LeaseTable};
use super::smi::{self, GpuQuery};

/// How old a snapshot may be while waiting.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// How old a snapshot may be when a GPU is taken.
const MAX_AGE_TO_TAKE: Duration = Duration::from_millis(500);
/// How old a failed snapshot may be. A driver that hangs holds up the whole queue at each query.
const BROKEN_POLL_INTERVAL: Duration = Duration::from_secs(20);

/// Starts a process that inherits the leases, and passes them on to its children. No other thread
/// may start a process meanwhile.
pub fn spawn_sharing(leases: &[OwnedFd], command: &mut Command) -> io::Result<Child> {
    let set = |flags| leases.iter().try_for_each(|lease| rustix::io::fcntl_setfd(lease, flags));
    let child = set(FdFlags::empty()).map_err(io::Error::from).and_then(|()| command.spawn());
    set(FdFlags::CLOEXEC)?;
    child
}

/// The machine's GPUs as the driver reported them at one time.
#[derive(Debug)]
struct GpuSnapshot {
    at: Instant,
    query: Result<GpuQuery, String>,
    gpus: Vec<Gpu>,
    /// For each GPU, whether it is in use by something other than a run of labq's.
    is_used_outside: Vec<bool>,
}

impl GpuSnapshot {
    fn take(known: &[Gpu]) -> Self {
        let before = LeaseTable::read(known);
        let query = smi::query();
        let states = query.iter().flat_map(|found| &found.gpus);
        let gpus: Vec<Gpu> = states.clone().map(|state| state.gpu.clone()).collect();
        // A run that ended during the query does not count as use outside labq either.
        let was_leased = |gpu: &Gpu| {
            known
                .iter()
                .zip(&before.holders)
                .any(|(other, holder)| other.uuid == gpu.uuid && holder.is_some())
        };
        let is_used_outside = (states.zip(LeaseTable::read(&gpus).holders))
            .map(|(state, holder)| state.is_in_use() && holder.is_none() && !was_leased(&state.gpu))
            .collect();
        Self { at: Instant::now(), query, gpus, is_used_outside }
    }
}

/// One place in the line for GPUs.
#[derive(Debug)]
struct Wait {
    since: i64,
    /// The waiter as last announced, when that was, and the handle of its lease record.
    announcement: Option<(Waiter, Instant, Option<OwnedFd>)>,
    was_asked: bool,
}

/// Leases GPUs, and keeps the places in line of those who wait, each known by a `Key`.
#[derive(Debug)]
pub struct GpuAllocator<Key> {
    snapshot: Option<GpuSnapshot>,
    waits: HashMap<Key, Wait>,
}

impl<Key> Default for GpuAllocator<Key> {
    fn default() -> Self {
        Self { snapshot: None, waits: HashMap::new() }
    }
}

impl<Key: Eq + Hash + Clone> GpuAllocator<Key> {
    /// Takes `count` of the `wanted` GPUs, or else says why not yet. Ask again soon, to keep the
    /// place in line.
    pub fn acquire(
        &mut self,
        key: &Key,
        person: &str,
        count: u32,
        wanted: &[&Gpu],
    ) -> Result<Lease, String> {
        let new = || Wait {
            since: Timestamp::now().as_microsecond(),
            announcement: None,
            was_asked: true,
        };
        let wait = self.waits.entry(key.clone()).or_insert_with(new);
        wait.was_asked = true;
        let me = Waiter {
            person: lease_table::short_name(person),
            since: wait.since,
            count,
            gpus: Vec::new(),
        };
        let is_wanted = |gpu: &Gpu| wanted.iter().any(|wanted| wanted.uuid == gpu.uuid);

        let snapshot = self.snapshot.get_or_insert_with(|| GpuSnapshot::take(&[]));
        let has_unleased = |snapshot: &GpuSnapshot| {
            let mut gpus = snapshot.gpus.iter().zip(LeaseTable::read(&snapshot.gpus).holders);
            snapshot.gpus.is_empty() || gpus.any(|(gpu, holder)| is_wanted(gpu) && holder.is_none())
        };
        let interval = if snapshot.query.is_ok() { POLL_INTERVAL } else { BROKEN_POLL_INTERVAL };
        if snapshot.at.elapsed() > interval && has_unleased(snapshot) {
            *snapshot = GpuSnapshot::take(&snapshot.gpus);
        }
        let mut gpus = choose(snapshot, wait, me.clone(), is_wanted)?;
        if snapshot.at.elapsed() > MAX_AGE_TO_TAKE {
            *snapshot = GpuSnapshot::take(&snapshot.gpus);
            gpus = choose(snapshot, wait, me, is_wanted)?;
        }

        let mut handles = Vec::new();
        for gpu in &gpus {
            let held = lease_table::hold(gpu, person)
                .map_err(|error| format!("cannot lease a GPU: {error}"))?;
            handles.extend(held.ok_or("another user was quicker to take a GPU")?);
        }
        self.waits.remove(key);
        Ok(Lease { gpus, handles })
    }

    /// Returns why no GPU can be leased until somebody repairs the driver, if that is so.
    pub fn fault(&self) -> Option<&String> {
        self.snapshot.as_ref()?.query.as_ref().err()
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

/// Renews the waiter's place in line, and returns the GPUs that it may take now, or else why it has
/// to wait.
fn choose(
    snapshot: &GpuSnapshot,
    wait: &mut Wait,
    mut me: Waiter,
    is_wanted: impl Fn(&Gpu) -> bool,
) -> Result<Vec<Gpu>, String> {
    let usable =
        snapshot.gpus.iter().zip(&snapshot.is_used_outside).filter(|&(_, &is_used)| !is_used);
    let mut candidates: Vec<&Gpu> =
        usable.map(|(gpu, _)| gpu).filter(|gpu| is_wanted(gpu)).collect();
    candidates.sort_by_key(|gpu| (gpu.memory, gpu.index));
    me.gpus = candidates.iter().map(|gpu| gpu.index).collect();

    // No GPU is kept for a waiter that needs one in use outside labq, which may never be free.
    if me.gpus.len() < me.count as usize {
        wait.announcement = None;
    } else if !wait
        .announcement
        .as_ref()
        .is_some_and(|(announced, at, _)| *announced == me && at.elapsed() < POLL_INTERVAL)
    {
        // Without a lease record, the waiter merely has no place in line.
        let announcement = lease_table::announce(&me, &snapshot.gpus).unwrap_or_default();
        wait.announcement = Some((me.clone(), Instant::now(), announcement));
    }
    snapshot.query.as_ref().map_err(String::clone)?;

    let table = LeaseTable::read(&snapshot.gpus);
    let holders: Vec<&str> =
        table.holders.iter().flatten().map(|holder| holder.person.as_str()).collect();
    let is_free = |at: usize| table.holders[at].is_none() && !snapshot.is_used_outside[at];
    let free: Vec<u32> = (0..snapshot.gpus.len())
        .filter(|&at| is_free(at))
        .map(|at| snapshot.gpus[at].index)
        .collect();
    let mut taken = gpus_to_take(&me, &table.waiters, &holders, &free)
        .ok_or_else(|| waiting_reason(snapshot, &holders))?;
    taken.sort_unstable();
    Ok(snapshot.gpus.iter().filter(|gpu| taken.contains(&gpu.index)).cloned().collect())
}

/// Says who has the GPUs, for a run that waits.
fn waiting_reason(snapshot: &GpuSnapshot, holders: &[&str]) -> String {
    let mut held: BTreeMap<&str, u32> = BTreeMap::new();
    for &person in holders {
        *held.entry(person).or_default() += 1;
    }
    let mut parts: Vec<String> =
        held.iter().map(|(person, n)| format!("{person} holds {n}")).collect();
    let outside = snapshot.is_used_outside.iter().filter(|&&is_used| is_used).count();
    if outside > 0 {
        parts.push(format!("{outside} in use outside labq"));
    }
    parts.extend(snapshot.query.iter().flat_map(|found| found.unusable.clone()));
    if parts.is_empty() {
        "waiting for a GPU".to_owned()
    } else {
        format!("waiting for a GPU ({})", parts.join(", "))
    }
}

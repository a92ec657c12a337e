//! Leases GPUs to those who wait for them, each in their turn.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::gpu::{Gpu, Waiter, gpus_to_take};
use labq_engine::ports::{GpuRequest, Gpus, JobKey, Lease};
use rustix::io::FdFlags;

use super::lease_table::{self, LeaseTable};
use super::shares::SharedGpu;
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
#[derive(Debug, Default)]
struct Wait {
    person: String,
    priority: i32,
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
    shared: Vec<SharedGpu>,
}

impl<Key> Default for GpuAllocator<Key> {
    fn default() -> Self {
        Self { snapshot: None, waits: HashMap::new(), shared: Vec::new() }
    }
}

impl<Key: Eq + Hash + Clone> GpuAllocator<Key> {
    /// Takes GPUs, or else says why not yet. Ask again soon, to keep the place in line.
    pub fn acquire(&mut self, key: &Key, request: GpuRequest<'_>) -> Result<Lease, String> {
        let GpuRequest { person, count, share, wanted, .. } = request;
        let since = self.place_in_line(key, request);
        let me = Waiter { person: lease_table::short_name(person), since, count, gpus: Vec::new() };
        let cannot_lease = |error| format!("cannot lease a GPU: {error}");
        if let Some(size) = share
            && let Some(shared) = self.gpu_to_join(&me, size, request)
        {
            let lease = shared.join(size).map_err(cannot_lease)?;
            self.waits.remove(key);
            return Ok(lease);
        }
        let wait = self.waits.entry(key.clone()).or_default();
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
            let held = lease_table::hold(gpu, person).map_err(cannot_lease)?;
            handles.extend(held.ok_or("another user was quicker to take a GPU")?);
        }
        self.waits.remove(key);
        if let (Some(size), [gpu]) = (share, &gpus[..])
            && !gpu.is_exclusive
        {
            let opened = SharedGpu::open(gpu.clone(), person, size, &handles);
            let (shared, lease) = opened.map_err(cannot_lease)?;
            self.shared.push(shared);
            return Ok(lease);
        }
        Ok(Lease { gpus, handles, share: None })
    }

    /// Returns since when a request counts as waiting. It trades places with the same person's
    /// earliest request of a lower priority, which costs other people nothing.
    fn place_in_line(&mut self, key: &Key, request: GpuRequest<'_>) -> i64 {
        let GpuRequest { person, priority, .. } = request;
        let mut own = self.waits.remove(key).unwrap_or_else(|| Wait {
            since: Timestamp::now().as_microsecond(),
            person: person.to_owned(),
            ..Wait::default()
        });
        (own.priority, own.was_asked) = (priority, true);
        let lower =
            self.waits.values_mut().filter(|it| it.person == person && it.priority < priority);
        if let Some(other) = lower.min_by_key(|other| other.since).filter(|it| it.since < own.since)
        {
            std::mem::swap(&mut own.since, &mut other.since);
            other.announcement = None;
        }
        self.waits.entry(key.clone()).or_insert(own).since
    }

    /// Returns a GPU of this person's that has room for a share. Once it has been filled, it takes
    /// more only while they would get it again if it were free. So it drains when it is another's turn.
    fn gpu_to_join(
        &mut self,
        me: &Waiter,
        size: f64,
        request: GpuRequest<'_>,
    ) -> Option<&mut SharedGpu> {
        self.shared.retain(SharedGpu::is_held);
        let gpus = &self.snapshot.as_ref()?.gpus;
        let would_get_again = |gpu: &Gpu| {
            let table = LeaseTable::read(gpus);
            let others = gpus.iter().zip(&table.holders).filter(|(it, _)| it.uuid != gpu.uuid);
            let holders = others.filter_map(|(_, holder)| Some(holder.as_ref()?.person.as_str()));
            let me = Waiter { gpus: vec![gpu.index], ..me.clone() };
            gpus_to_take(&me, &table.waiters, &Vec::from_iter(holders), &[gpu.index]).is_some()
        };
        self.shared.iter_mut().find(|shared| {
            shared.person == request.person
                && request.wanted.iter().any(|gpu| gpu.uuid == shared.gpu.uuid)
                && shared.has_room_for(size)
                && (shared.is_within_turn(size) || would_get_again(&shared.gpu))
        })
    }

    /// Returns why no GPU can be leased until somebody repairs the driver, if that is so.
    pub fn fault(&self) -> Option<&String> {
        self.snapshot.as_ref()?.query.as_ref().err()
    }
}

impl Gpus for GpuAllocator<JobKey> {
    fn acquire(&mut self, job: &JobKey, request: GpuRequest<'_>) -> Result<Lease, String> {
        GpuAllocator::acquire(self, job, request)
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

//! Taking queued runs away from hosts on which they ought not to start.

use std::collections::BTreeMap;

use super::{Assigner, HostLoad, MAX_TURNS, Readiness};
use crate::health::Health;
use crate::notification::is_failure;
use crate::run::{Exit, RunProgress, State};
use crate::submission::SubmittedJob;

impl Assigner<'_> {
    /// Returns how the job's queued runs end, if too many have failed on all hosts together.
    pub(super) fn too_many_failures(&self, submitted: &SubmittedJob) -> Option<Exit> {
        let failed = self.runs(submitted).filter(|(_, progress)| is_failure(progress));
        self.submission.latest_job(&submitted.job).too_many_failures(failed.count())
    }

    /// Returns how many runs of a job each host may have, going by its standing.
    fn allowances(&self, submitted: &SubmittedJob) -> BTreeMap<String, usize> {
        let health = Health::of(self.runs(submitted).map(|(_, progress)| progress));
        let suiting = || self.hosts.iter().filter(|host| host.suits(&submitted.job));
        let is_peer = |name: &str| suiting().any(|host| host.host_setup.name() == name);
        let names = suiting().map(|host| host.host_setup.name());
        names
            .map(|name| (name.to_owned(), health.standing(name, self.now, is_peer).room()))
            .collect()
    }

    /// Returns how many more runs of a job each host that suits it may be given.
    pub(super) fn rooms(&self, submitted: &SubmittedJob) -> BTreeMap<String, usize> {
        let mut rooms = self.allowances(submitted);
        for (_, progress) in self.runs(submitted).filter(|(_, it)| it.state.is_live()) {
            if let Some(room) = progress.host.as_ref().and_then(|host| rooms.get_mut(host)) {
                *room = room.saturating_sub(1);
            }
        }
        rooms
    }

    /// Returns whether a run fits a host with its latest settings.
    pub(super) fn fits(&self, run: u32, host: &str) -> bool {
        let revision = self.submission.latest_revision(run);
        let both =
            || self.submission.revised_job(run, revision).zip(self.submission.host_setup(host));
        revision == 0 || both().is_some_and(|(job, host)| host.capacity.fits(job))
    }

    pub(super) fn has_failed_on(&self, submitted: &SubmittedJob, run: u32, host: &str) -> bool {
        self.progress[run as usize].error_on(host).is_some()
            || submitted.avoided.get(&run).is_some_and(|avoided| avoided == host)
    }

    /// Asks each host for the queued runs that would be better off elsewhere, or must not start.
    pub(super) fn evict(&mut self, submitted: &SubmittedJob) {
        let (allowances, rooms) = (self.allowances(submitted), self.rooms(submitted));
        let is_given_up = self.too_many_failures(submitted).is_some();
        let can_move = |(run, progress): &(u32, &RunProgress)| {
            // A host is asked only for the attempts of the runs that it has.
            let is_retry =
                progress.is_movable_retry(&submitted.job) && progress.unfetched().is_empty();
            (progress.is_movable() || is_retry)
                && !submitted.resumed.contains_key(run)
                && matches!(self.parent_readiness(submitted, *run), Readiness::Ready)
        };
        let mut evictions: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for HostLoad { host_setup, .. } in self.hosts {
            let host = host_setup.name();
            if self.is_awaited_on(&submitted.job, host) {
                continue;
            }
            let own = || self.runs(submitted).filter(|(_, progress)| progress.is_on(host));
            let running = own().filter(|(_, progress)| progress.state == State::Running).count();
            let allowed = allowances.get(host).map_or(usize::MAX, |it| it.saturating_sub(running));
            for (place, (run, progress)) in own().filter(can_move).enumerate() {
                let open = rooms
                    .iter()
                    .filter(|(other, room)| *other != host && **room > 0 && self.fits(run, other));
                let mut others = open.map(|(other, _)| other);
                let has_better_host = if place >= allowed {
                    others.next().is_some()
                } else {
                    progress.error_on(host).is_some()
                        && others.any(|other| !self.has_failed_on(submitted, run, other))
                };
                if is_given_up
                    || !self.fits(run, host)
                    || (has_better_host && progress.turn < MAX_TURNS)
                {
                    evictions.entry(host.to_owned()).or_default().push(run);
                }
            }
        }
        for (host, runs) in evictions {
            let families = self.with_descendants(runs);
            self.assignment.evictions.entry(host).or_default().extend(families);
        }
    }
}

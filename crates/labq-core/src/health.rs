//! Which hosts or nodes a job's runs keep off, because they fail there and not elsewhere.
//!
//! The standing of a host follows from the runs' progress alone. So agents, workers and clients all
//! come to the same verdict, and nothing has to be stored.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::inventory::Inventory;
use crate::run::{RunId, RunProgress, State};
use crate::text::{first_few, printable};

/// A host is failing once this many runs have failed there since its last success.
pub const FAILURES_IN_A_ROW: usize = 3;
/// The successes elsewhere after which a host that is set aside gets one run to try. Its failures
/// may have been a bad stretch of the grid.
const SUCCESSES_BEFORE_TRIAL: usize = 8;
/// How long a host holds back after a failure, so that another can step in.
const GRACE: SignedDuration = SignedDuration::from_secs(10);
/// After a failed trial, a host waits this many times as long as it has been failing. The number of
/// its failures would be no measure, since all of its slots may have failed at once.
const BACKOFF: u8 = 4;

/// Returns whether a host still holds back after a failure at this time. Clocks can jump either way.
pub fn is_recent(failure: Timestamp, now: Timestamp) -> bool {
    now.duration_since(failure).abs() < GRACE
}

/// Whether a host may take a job's runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Trusted,
    /// It is failing, and waits a while for the runs on other hosts to show whose fault that is.
    Doubted,
    /// It is failing while another host succeeds.
    SetAside,
    /// It was doubted or set aside, and may try one run.
    OnTrial,
}

impl Standing {
    /// Returns how many of the job's runs the host may have.
    pub fn room(self) -> usize {
        match self {
            Self::Trusted => usize::MAX,
            Self::OnTrial => 1,
            Self::Doubted | Self::SetAside => 0,
        }
    }
}

/// How one job's runs have gone on each host.
#[derive(Debug, Default)]
pub struct Health(BTreeMap<String, Record>);

#[derive(Debug, Default)]
struct Record {
    successes: Vec<Timestamp>,
    /// When each run failed that has done so since the last success, the earliest first.
    failures: Vec<Timestamp>,
    is_busy: bool,
}

impl Record {
    fn is_failing(&self) -> bool {
        self.failures.len() >= FAILURES_IN_A_ROW
    }

    /// Returns when the host began to count as failing, and when it last failed.
    fn failing_span(&self) -> Option<(Timestamp, Timestamp)> {
        Some((*self.failures.get(FAILURES_IN_A_ROW - 1)?, *self.failures.last()?))
    }
}

impl Health {
    /// Gathers the records of one job's runs. A run that has failed on two hosts is itself at fault.
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a RunProgress>) -> Self {
        let mut records: BTreeMap<&str, Record> = BTreeMap::new();
        for run in runs {
            if let Some((host, at)) = run.errors().last()
                && run.errors().all(|(other, _)| other == host)
            {
                records.entry(host).or_default().failures.push(at);
            }
            match (run.state, run.place()) {
                (State::Running, Some(host)) => records.entry(host).or_default().is_busy = true,
                (State::Done | State::Stopped, Some(host)) => {
                    records.entry(host).or_default().successes.extend(run.ended);
                }
                _ => {}
            }
        }
        for Record { successes, failures, .. } in records.values_mut() {
            let last_success = successes.iter().max();
            failures.retain(|at| Some(at) > last_success);
            failures.sort_unstable();
        }
        Self(records.into_iter().map(|(host, record)| (host.to_owned(), record)).collect())
    }

    /// Returns a host's standing. `is_peer` says whether another host could take its place. One
    /// of those is trusted whenever this one is not, so some host always goes on.
    pub fn standing(&self, host: &str, now: Timestamp, is_peer: impl Fn(&str) -> bool) -> Standing {
        let Some((began, last)) = self.0.get(host).and_then(Record::failing_span) else {
            return Standing::Trusted;
        };
        let peers = || self.sound().filter(|(name, _)| is_peer(name)).map(|(_, record)| record);
        let successes_after =
            |time| peers().flat_map(|peer| &peer.successes).filter(|&&at| at > time).count();
        if peers().any(|peer| !peer.successes.is_empty()) {
            let (since, meanwhile) = (successes_after(last), successes_after(began));
            let due = SUCCESSES_BEFORE_TRIAL.max((meanwhile - since) * usize::from(BACKOFF));
            if since >= due { Standing::OnTrial } else { Standing::SetAside }
        } else if peers().any(|peer| peer.is_busy) {
            let due = GRACE.max(last.duration_since(began).saturating_mul(BACKOFF.into()));
            if now.duration_since(last).abs() >= due {
                Standing::OnTrial
            } else {
                Standing::Doubted
            }
        } else {
            Standing::Trusted
        }
    }

    fn sound(&self) -> impl Iterator<Item = (&str, &Record)> {
        self.0.iter().filter(|(_, it)| !it.is_failing()).map(|(name, it)| (name.as_str(), it))
    }

    /// Returns the hosts that may take no run now.
    pub fn barred(&self, now: Timestamp) -> Vec<String> {
        let is_barred = |host: &&String| self.standing(host, now, |_| true).room() == 0;
        self.0.keys().filter(is_barred).cloned().collect()
    }

    pub fn is_failing(&self, host: &str) -> bool {
        self.0.get(host).is_some_and(Record::is_failing)
    }

    /// Returns whether a host has only just begun to count as failing. Runs can fail faster than
    /// another host starts its first, so it then waits a moment.
    pub fn has_just_begun_failing(&self, host: &str, now: Timestamp) -> bool {
        let span = self.0.get(host).and_then(Record::failing_span);
        span.is_some_and(|(began, _)| is_recent(began, now))
    }

    pub fn has_just_failed(&self, host: &str, now: Timestamp) -> bool {
        self.0.get(host).and_then(|own| own.failures.last()).is_some_and(|&at| is_recent(at, now))
    }

    pub fn is_busy(&self, host: &str) -> bool {
        self.0.get(host).is_some_and(|record| record.is_busy)
    }

    pub fn has_succeeded(&self, host: &str) -> bool {
        self.0.get(host).is_some_and(|record| !record.successes.is_empty())
    }

    /// Returns whether any other host has an attempt going, or has had a success.
    pub fn has_hope_beside(&self, host: &str) -> bool {
        self.sound().any(|(name, it)| name != host && (it.is_busy || !it.successes.is_empty()))
    }

    /// Returns the hosts that are failing while others succeed.
    pub fn set_aside(&self) -> impl Iterator<Item = &str> {
        let has_success = self.sound().any(|(_, record)| !record.successes.is_empty());
        let failing = self.0.iter().filter(move |(_, record)| has_success && record.is_failing());
        failing.map(|(host, _)| host.as_str())
    }
}

/// A host or a node that is set aside for a job.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SetAside {
    pub host: String,
    pub job: String,
    /// One of the runs that have failed there.
    pub run: RunId,
    pub sound_hosts: Vec<String>,
}

impl SetAside {
    /// Finds the hosts that are set aside. Each run is given with the number of its submission.
    pub fn among<'a>(
        runs: impl IntoIterator<Item = (u32, &'a RunId, &'a RunProgress)>,
    ) -> Vec<Self> {
        let mut sweeps: BTreeMap<(u32, &str), Vec<_>> = BTreeMap::new();
        for (number, id, progress) in runs {
            sweeps.entry((number, &id.job)).or_default().push((id, progress));
        }
        sweeps.values().flat_map(|runs| Self::for_sweep(runs)).collect()
    }

    /// Finds the hosts that are set aside in any of a job's submissions.
    pub fn for_job(inventory: &Inventory, job: &str) -> Vec<Self> {
        let runs = inventory.runs_of(job);
        let runs: Vec<_> = runs
            .filter_map(|it| Some((it.run.ledger_ref()?.submission, it.id(), &it.run.progress)))
            .collect();
        Self::among(runs.iter().map(|(number, id, progress)| (*number, id, *progress)))
    }

    fn for_sweep(runs: &[(&RunId, &RunProgress)]) -> Vec<Self> {
        let health = Health::of(runs.iter().map(|(_, progress)| *progress));
        let found = |host: &str| {
            let &(run, _) = runs.iter().find(|(_, progress)| progress.error_on(host).is_some())?;
            let sound = health.sound().filter(|(_, record)| !record.successes.is_empty());
            let sound_hosts = sound.map(|(name, _)| name.to_owned()).collect();
            Some(Self {
                host: host.to_owned(),
                job: run.job.clone(),
                run: run.clone(),
                sound_hosts,
            })
        };
        health.set_aside().filter_map(found).collect()
    }
}

impl fmt::Display for SetAside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, job, run, sound_hosts } = self;
        let others = first_few(sound_hosts, 3);
        f.write_str(&printable(&format!(
            "{host} is set aside for {job}: runs such as {run} keep failing there, while others \
             succeed on {others}"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Failure, Reason};

    /// Makes runs that ended one after another. `a+` has succeeded on the host `a`, `a-` has
    /// failed there, `a?` is running, and `ab-` has failed on both.
    fn runs(words: &str) -> Vec<RunProgress> {
        let run = |(second, word): (i64, &str)| {
            let (hosts, mark) = word.split_at(word.len() - 1);
            let at = Timestamp::from_second(second).unwrap();
            let failure = |host: char| Failure {
                attempt: 1,
                at,
                reason: Reason::Error,
                host: Some(host.into()),
            };
            let (state, failures) = match mark {
                "+" => (State::Done, Vec::new()),
                "?" => (State::Running, Vec::new()),
                _ => (State::Failed, hosts.chars().map(failure).collect()),
            };
            let host = Some(hosts[..1].to_owned());
            RunProgress { state, failures, host, ended: Some(at), ..RunProgress::default() }
        };
        (0..).zip(words.split(' ')).map(run).collect()
    }

    #[test]
    fn a_host_is_set_aside_only_while_another_does_better() {
        let eight = ["b+"; 8].join(" ");
        for (words, expected) in [
            ("a- a- b+", Standing::Trusted),
            ("a- a- a-", Standing::Trusted),
            ("a- a- a- b?", Standing::Doubted),
            ("a- a- a- b+ b-", Standing::SetAside),
            ("a+ b+ a- a- a-", Standing::SetAside),
            ("a- a- a- b+ a+", Standing::Trusted),
            ("a- a- a- b+ b- b- b-", Standing::Trusted),
            ("ab- ab- ab- b+", Standing::Trusted),
            (&format!("a- a- a- {eight}"), Standing::OnTrial),
            (&format!("a- a- a- a- a- a- {eight}"), Standing::OnTrial),
            (&format!("a- a- a- {eight} a- {eight}"), Standing::SetAside),
        ] {
            assert_eq!(standing(words, 10), expected, "{words}");
        }
        let (health, now) = (Health::of(&runs("a- a- a- b+")), Timestamp::UNIX_EPOCH);
        assert_eq!(health.standing("a", now, |_| false), Standing::Trusted, "b is gone");
    }

    #[test]
    fn a_host_is_doubted_for_a_time_that_grows_with_how_long_it_has_failed() {
        assert_eq!(standing("a- a- a- b?", 11), Standing::Doubted);
        assert_eq!(standing("a- a- a- b?", 12), Standing::OnTrial);
        let failed_again = format!("a- a- a- {} a-", ["b?"; 9].join(" "));
        assert_eq!(standing(&failed_again, 51), Standing::Doubted);
        assert_eq!(standing(&failed_again, 52), Standing::OnTrial);
    }

    /// Returns the standing of the host `a` at some second.
    fn standing(words: &str, second: i64) -> Standing {
        Health::of(&runs(words)).standing("a", Timestamp::from_second(second).unwrap(), |_| true)
    }
}

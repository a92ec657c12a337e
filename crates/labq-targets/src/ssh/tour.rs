//! Going round the hosts of a tree's unfinished submissions: deal, exchange, fetch, tidy up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::Refusal;
use labq_core::deal::{Deal, Seat, deal};
use labq_core::remote::{Sharing, Station};
use labq_core::run::{Change, Ticket};
use labq_core::text::printable;
use labq_store::{Result, Tree, durable, files, remainder};

use super::exchange::{Occasion, exchange};
use super::fetch::{self, Haul};
use super::link::Links;
use super::watch::Watch;
use super::{openssh, remainders};
use crate::{News, Silence};

/// For each round's fetching, so that a large result holds up no other work.
const FETCH_FOR: Duration = Duration::from_secs(1);
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// Asking for free cards costs the host a call of `nvidia-smi`.
const LOOK_FOR_IDLE_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default)]
pub struct Purpose {
    /// Queued runs may be moved to idle hosts. Only a command that stays can see that through.
    pub moves_runs: bool,
    /// Hosts that owe nothing are called too, for what they may have finished late.
    pub calls_everyone: bool,
}

#[derive(Debug, Default)]
pub struct Tour {
    pub links: Links,
    pub watches: BTreeMap<u32, Watch>,
    /// By host name: why its last exchange failed.
    troubles: BTreeMap<String, Refusal>,
    warnings: Vec<String>,
    looked_for_idle: Option<Instant>,
    locked_out_since: Option<Instant>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Round {
    pub has_changed: bool,
    /// More can be fetched at once.
    pub has_more: bool,
}

type Visit<'a> = (&'a Watch, &'a Station);

impl Tour {
    pub fn round(&mut self, tree: &Tree, purpose: Purpose) -> Result<Round> {
        self.links.all().for_each(super::link::Link::revive);
        let mut round = Round { has_changed: self.refresh()?, has_more: false };
        let is_due = self.looked_for_idle.is_none_or(|at| at.elapsed() > LOOK_FOR_IDLE_EVERY);
        let looks_for_idle = purpose.moves_runs && is_due;
        if looks_for_idle {
            self.looked_for_idle = Some(Instant::now());
        }

        self.complete_inputs();
        self.decide(false)?;
        self.exchange_all(purpose, looks_for_idle);
        round.has_changed |= self.refresh()?;
        round.has_more = self.fetch_all(tree)?;
        round.has_changed |= self.refresh()?;
        // A move takes two more exchanges: the host gives the runs up, and another is given them.
        for recalls in [looks_for_idle, false] {
            if self.decide(recalls)? {
                self.exchange_all(purpose, false);
                round.has_changed |= self.refresh()?;
            }
        }
        self.close_finished()?;
        Ok(round)
    }

    fn complete_inputs(&mut self) {
        let was_early = |watch: &&Watch| !watch.settled.is_empty() && watch.is_pending();
        for watch in self.watches.values().filter(was_early) {
            let completed = remainders::complete_inputs(&mut self.links, watch);
            self.warnings
                .extend(completed.err().map(|e| format!("cannot fetch {}", e.in_one_line())));
        }
    }

    pub fn refresh(&mut self) -> Result<bool> {
        self.watches.values_mut().try_fold(false, |any, watch| Ok(watch.refresh()? || any))
    }

    /// Deals what no host has. True if there is now something to tell a host.
    fn decide(&mut self, recalls: bool) -> Result<bool> {
        let mut has_news = false;
        for number in self.watches.keys().copied().collect::<Vec<_>>() {
            let Some(watch) = self.watches.get(&number) else { continue };
            // A cluster starts runs whether or not they were placed, so only it can cancel them.
            let is_dealt =
                watch.remote.sharing == Sharing::Nothing && watch.remote.cluster.is_none();
            let is_unplaced =
                |run: &&u32| is_dealt && watch.progress[**run as usize].host.is_none();
            let cancelled: Vec<_> = watch
                .cancelling
                .iter()
                .filter(is_unplaced)
                .map(|&run| (run, Change::Cancelled))
                .collect();
            let mut dealt = self.deal_for(watch);
            if !cancelled.is_empty() {
                dealt.changes = cancelled;
            }
            let Some(watch) = self.watches.get_mut(&number) else { continue };
            has_news |= !dealt.changes.is_empty();
            // If another command was quicker, its deal is as good.
            watch.amend(dealt.changes)?;
            for (host, runs) in dealt.recalls.into_iter().filter(|_| recalls) {
                has_news = true;
                watch.members.entry(host).or_default().recalls = runs;
            }
        }
        Ok(has_news)
    }

    fn deal_for(&self, watch: &Watch) -> Deal {
        if let Some(login) =
            watch.remote.stations.first().filter(|_| watch.remote.cluster.is_some())
        {
            return Deal::all_to(login.name(), &watch.progress);
        }
        if watch.remote.sharing != Sharing::Nothing {
            return Deal::to_keepers(&watch.submission, &watch.progress);
        }
        let seat = |station| -> Option<Seat<'_>> {
            let station: &Station = station;
            let member = watch.members.get(station.name())?;
            let unheard =
                Seat { station, room: &station.room, is_halted: false, running: 0, queued: 0 };
            match &member.standing {
                Some(standing) => Some(Seat {
                    room: &standing.room,
                    is_halted: standing.report.halt.is_some(),
                    running: standing.running,
                    queued: standing.queued,
                    ..unheard
                }),
                // It has just answered, and waiting for a second answer would delay the first run.
                None => (watch.is_fresh && !self.troubles.contains_key(station.name()))
                    .then_some(unheard),
            }
        };
        let seats: Vec<Seat<'_>> = watch.remote.stations.iter().filter_map(seat).collect();
        let earlier = |ticket: Ticket| match self.watches.get(&ticket.submission) {
            Some(other) => other.progress.get(ticket.index as usize),
            None => watch.settled.get(&ticket),
        };
        let is_awaited = |job: &labq_core::job::Job| {
            let mut later = self.watches.range(watch.number + 1..).map(|(_, other)| other);
            later.any(|other| other.comes_after(&job.name) && other.is_pending())
        };
        deal(&watch.submission, &watch.progress, earlier, &seats, is_awaited)
    }

    fn exchange_all(&mut self, purpose: Purpose, looks_for_idle: bool) {
        let watches = &self.watches;
        let is_due = |(watch, station): &Visit<'_>| {
            let host = station.name();
            let is_at_hand = purpose.calls_everyone || self.links.is_open(&station.host);
            watch.concerns(host)
                || (watch.is_open_on(host) && is_at_hand)
                || (watch.has_news_for(host) && is_awaited_on(watches, watch.number, host))
        };
        let visits: Vec<Visit<'_>> = all_visits(watches).filter(is_due).collect();
        let answers = self.links.on_each(
            &visits,
            |(_, station)| &station.host,
            |link, (watch, station)| {
                let may_get_runs = watch.remote.sharing == Sharing::Nothing
                    && !station.capacity.cards.is_empty()
                    && watch
                        .progress
                        .iter()
                        .any(|p| p.is_movable() && p.host.as_deref() != Some(station.name()));
                let wants_cards = looks_for_idle && may_get_runs;
                let is_awaited = is_awaited_on(watches, watch.number, station.name());
                exchange(link, watch, station, Occasion { wants_cards, is_awaited })
            },
        );
        let places: Vec<(u32, String)> =
            visits.iter().map(|(w, s)| (w.number, s.name().to_owned())).collect();
        places.iter().for_each(|(_, host)| drop(self.troubles.remove(host)));
        for ((number, host), answer) in places.into_iter().zip(answers) {
            let Some(watch) = self.watches.get_mut(&number) else { continue };
            let count = watch.amendment_count();
            let member = watch.members.entry(host.clone()).or_default();
            member.recalls.clear();
            match answer {
                Ok(mut standing) => {
                    // The cards were not asked about, so what was known of them stands.
                    if let Some(before) = member.standing.take().filter(|_| !looks_for_idle) {
                        standing.room.cards = before.room.cards;
                    }
                    (member.standing, member.amendments) = (Some(standing), Some(count));
                    watch.note_heard(&host);
                }
                Err(error) => {
                    (member.standing, member.amendments) =
                        (None, Some(member.amendments.unwrap_or(0)));
                    self.troubles.insert(host, Refusal::new(error.to_string(), error.help()));
                }
            }
        }
    }

    /// The lock that a command holds while it writes other machines' files into a tree.
    fn fetch_lock(tree: &Tree) -> Result<Option<File>> {
        let lock = File::create(openssh::runtime_file(&tree.root().to_string_lossy(), "fetch")?)?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    /// True if there is more.
    fn fetch_all(&mut self, tree: &Tree) -> Result<bool> {
        let mut errands = Vec::new();
        for watch in self.watches.values() {
            let answers =
                |host: &str| watch.members.get(host).is_some_and(|m| m.standing.is_some());
            let stations = watch.remote.stations.iter().filter(|station| answers(station.name()));
            for (position, station) in stations.enumerate() {
                let is_stand_in = position == 0 && watch.remote.sharing != Sharing::Nothing;
                let parcels = fetch::parcels(watch, station, |host| is_stand_in && !answers(host))?;
                errands.extend((!parcels.is_empty()).then_some((watch, station, parcels)));
            }
        }
        if errands.is_empty() {
            return Ok(false);
        }
        let Some(_lock) = Self::fetch_lock(tree)? else {
            if self.locked_out_since.get_or_insert_with(Instant::now).elapsed() > LOCK_PATIENCE {
                self.warnings.push(
                    "another labq command is fetching, or was suspended while it did".to_owned(),
                );
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(50));
            return Ok(true);
        };
        self.locked_out_since = None;
        let deadline = Instant::now() + FETCH_FOR;
        let others: Vec<&Watch> = self.watches.values().filter(|watch| watch.is_open()).collect();
        let hauls = self.links.on_each(
            &errands,
            |(_, station, _)| &station.host,
            |link, (watch, station, parcels)| {
                fetch::fetch(link, watch, station, parcels, deadline, &others).unwrap_or_else(
                    |error| Haul {
                        has_more: false,
                        // A host that has dropped out is asked again when it is back.
                        failed: parcels
                            .iter()
                            .map(|parcel| parcel.index)
                            .filter(|_| !link.is_down())
                            .collect(),
                        warnings: vec![format!(
                            "cannot fetch from {}: {}",
                            station.name(),
                            error.in_one_line()
                        )],
                    },
                )
            },
        );
        let numbers: Vec<u32> = errands.iter().map(|(watch, ..)| watch.number).collect();
        let mut has_more = false;
        for (number, haul) in numbers.into_iter().zip(hauls) {
            has_more |= haul.has_more;
            self.warnings.extend(haul.warnings);
            self.watches.entry(number).and_modify(|watch| watch.unfetchable.extend(haul.failed));
        }
        Ok(has_more)
    }

    /// Deletes the inputs that finished submissions had on the hosts, and stops calling those.
    fn close_finished(&mut self) -> Result<()> {
        let has_later_jobs =
            |watch: &Watch| watch.submission.jobs.iter().any(|s| !s.job.after.is_empty());
        let are_inputs_in_use =
            self.watches.values().any(|watch| has_later_jobs(watch) && watch.is_pending());
        for watch in
            self.watches.values_mut().filter(|watch| watch.is_open() && !watch.is_pending())
        {
            let inputs: BTreeSet<_> = watch
                .outputs()?
                .into_iter()
                .map(|(_, saves)| files::parent(&saves).to_owned())
                .collect();
            for station in watch.remote.stations.clone() {
                let name = station.name();
                let answers =
                    watch.members.get(name).is_some_and(|member| member.standing.is_some());
                let is_owed = watch.as_on_hosts().any(|(_, p)| p.ties_up(name, answers));
                // Only what is at home too, with all its files.
                let is_home =
                    |input: &&PathBuf| remainder::is_whole(&watch.tree.root().join(input));
                let spare = inputs.iter().filter(is_home);
                let spare: Vec<_> = spare.map(|input| station.tree.join(input)).collect();
                let is_tidy = spare.is_empty()
                    || watch.remote.sharing == Sharing::Tree
                    || !watch.may_delete
                    || (answers
                        && !are_inputs_in_use
                        && self
                            .links
                            .on_one(&station.host, |link| link.remove(spare.clone()))
                            .is_ok());
                if watch.is_open_on(name) && is_tidy && !is_owed {
                    durable::journal_copy(&watch.tree, watch.number, name)?;
                    watch.note(name, |contact| contact.is_closed = true);
                }
            }
        }
        Ok(())
    }

    pub fn news(&mut self) -> News {
        let mut news = News { warnings: std::mem::take(&mut self.warnings), ..News::default() };
        for (watch, station) in all_visits(&self.watches) {
            let (host, Some(member)) = (station.name(), watch.members.get(station.name())) else {
                continue;
            };
            let heard = member.contact.heard;
            if let Some(cause) = self
                .troubles
                .get(host)
                .filter(|_| member.standing.is_none() && !member.contact.is_closed)
            {
                let silence = news.silences.entry(host.to_owned()).or_insert(Silence {
                    cause: cause.clone(),
                    heard,
                    about: BTreeSet::new(),
                });
                silence.about.insert(watch.submission.token.clone());
                silence.heard = silence.heard.max(heard);
            }
            let Some(standing) = member.standing.as_ref().filter(|_| watch.is_pending()) else {
                continue;
            };
            let report = &standing.report;
            news.warnings
                .extend(standing.warning.iter().map(|w| format!("on {host}, {}", printable(w))));
            news.delays.extend(
                (!standing.delays.is_empty()).then(|| (watch.number, standing.delays.clone())),
            );
            let place = (watch.number, Some(host.to_owned()));
            news.neighbours.insert(place.clone(), standing.running.saturating_sub(report.running));
            news.halts.extend(report.halt.as_deref().map(|halt| (place.clone(), printable(halt))));
            news.waits.extend(report.waiting.as_deref().map(|wait| (place, printable(wait))));
        }
        news
    }
}

/// A host that missed the last news of such a submission would wait for its runs for ever.
fn is_awaited_on(watches: &BTreeMap<u32, Watch>, number: u32, host: &str) -> bool {
    let mut later = watches.range(number + 1..).map(|(_, watch)| watch);
    later.any(|watch| {
        watch.submission.awaited().contains(&number)
            && watch.concerns(host)
            && watch.has_work_for(host)
    })
}

fn all_visits(watches: &BTreeMap<u32, Watch>) -> impl Iterator<Item = Visit<'_>> {
    watches
        .values()
        .flat_map(|watch| watch.remote.stations.iter().map(move |station| (watch, station)))
}

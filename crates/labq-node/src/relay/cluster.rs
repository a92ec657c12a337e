//! The relay on a login node. There is no agent: it submits workers, and reads what they write.

use std::time::{Duration, Instant};

use labq_core::description::Machine;
use labq_core::run::{Change, Event};
use labq_core::slurm::Facts;
use labq_store::{Error, Result, Tree, amendments, cluster, files, journal};

use super::Relay;
use super::wire::{Inquiry, Standing, Sync};
use crate::cluster::upkeep::{self, Look};
use crate::cluster::{Desk, Slurm};
use crate::{activation, home};

/// The client asks again for the rest.
const CANCEL_FOR: Duration = Duration::from_secs(5);

impl Relay {
    pub(super) fn slurm(&mut self) -> Result<Slurm> {
        let own = self.activations.environment(&Machine::default())?.0;
        let has_slurm = activation::find(&own, "sbatch").is_some();
        Ok(Slurm::new(if has_slurm { own } else { self.activations.of_login()? }))
    }

    pub(super) fn inquire(&mut self, inquiry: &Inquiry) -> Result<Facts> {
        let Inquiry { account, qos, work, wants_use } = inquiry;
        let mut facts = self.slurm()?.facts(account.as_deref(), qos.as_deref(), *wants_use)?;
        for written in work {
            facts.work = self.activations.expand_if_set(written)?.filter(|path| path.is_dir());
            if facts.work.is_some() {
                break;
            }
        }
        Ok(facts)
    }

    /// Also gives the events that the client lacks, as lines.
    pub(super) fn sync_cluster(&mut self, sync: &Sync, tree: &Tree) -> Result<(Standing, Vec<u8>)> {
        let number = sync.share.number;
        cluster::open_up(tree, number)?;
        let open = || Desk::open(tree, [number]);
        let missing = || Error::damaged(&cluster::folder(tree, number), "it is not there");
        let mut desk = open()?;
        let post = desk.posts.get_mut(&number).ok_or_else(missing)?;

        let (began, mut events) = (Instant::now(), Vec::new());
        for &run in sync.cancel.iter().take_while(|_| began.elapsed() < CANCEL_FOR) {
            post.board.cancel(run)?;
            let is_stopping =
                post.board.get(run).is_some_and(|progress| progress.placement.is_some());
            let (at, change) = (jiff::Timestamp::now(), Change::Stopping);
            events.extend(is_stopping.then_some(Event { run, at, change }));
        }
        let [is_seen, is_closed] =
            [upkeep::SEEN, upkeep::CLOSED].map(|name| files::exists(&post.path(name)));
        let mut look = Look::latest(tree);
        let is_urgent = !sync.cancel.is_empty()
            || post.is_finished()
            || (!is_seen && !look.warnings.contains_key(&number));
        if !is_closed && (is_urgent || look.is_old(post.cluster.poll)) {
            home::copy_binary(&post.cluster.binary)?;
            look = upkeep::run(tree, &self.slurm()?.with(&sync.secrets))?;
            desk = open()?;
        }

        let post = desk.posts.get(&number).ok_or_else(missing)?;
        let mut lines = Vec::new();
        for (runs, step) in &sync.steps {
            for run in runs.start..runs.end.min(post.all_runs().end) {
                journal::write_lines(&mut lines, &post.board.events(run, *step)?)?;
            }
        }
        journal::write_lines(&mut lines, &events)?;
        let mut standing = Standing {
            delays: desk.delays(post, &look.listing),
            warning: look.warnings.remove(&number),
            is_submitting: look.is_cut_short && !is_closed,
            ..Standing::default()
        };
        standing.report.halt = look.refusals.remove(&number);
        Ok((standing, lines))
    }
}

/// Stops the runs that the user has given up, before the amendment that says so is taken.
pub(super) fn heed(tree: &Tree, number: u32, amendment: &str) -> Result<()> {
    let given_up: Vec<u32> = amendments::abandoned(amendment).collect();
    if !given_up.is_empty() {
        cluster::open_up(tree, number)?;
        if let Some(post) = Desk::open(tree, [number])?.posts.get_mut(&number) {
            given_up.iter().try_for_each(|&run| post.board.cancel(run))?;
        }
    }
    Ok(())
}

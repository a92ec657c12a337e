//! Lab machines and Slurm clusters, over OpenSSH.
//!
//! Each lab machine runs its share with its own agent, as if it had been submitted there, and a
//! login node hands all of it to Slurm. The client only delivers, copies events and fetches, and
//! any later command can take over where it stopped.

mod bootstrap;
mod cluster;
mod data;
mod exchange;
mod fetch;
mod hosts;
mod insight;
mod inspect;
mod link;
mod mirror;
mod old_state;
mod openssh;
mod ownership;
mod prepare;
mod privacy;
mod remainders;
mod session;
mod sieve;
mod tour;
mod watch;

use std::cell::{Cell, RefCell, RefMut};
use std::fs::File;
use std::time::{Duration, Instant};

use labq_core::description::Host;
use labq_core::remote::Remote;
use labq_core::run::{Change, Ending, Exit, Ticket};
use labq_core::submission::{Entry, Submission};
use labq_node::home::Home;
use labq_store::{Result, Tree, ledger};

use crate::{Fetch, News, Target};
pub use cluster::Preview;
pub use data::{Comparison, Courier, Pulled};
pub use hosts::{Survival, login};
pub use mirror::Growing;
use ownership::Ownership;
pub use prepare::{Order, Voice};
use tour::{Purpose, Tour};
use watch::Watch;

/// Hosts are asked often while things happen, and ever less often while nothing does.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Each round lists a folder, on a file system that thousands share.
const CLUSTER_SLOWNESS: u32 = 3;
const QUICK_FETCH: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Ssh {
    person: String,
    home: Home,
    /// Takes on what was submitted from another copy of the project.
    adopts: Cell<bool>,
    tour: RefCell<Tour>,
    /// The last ledger entry that has been looked at.
    seen: Cell<u32>,
    /// The token of the submission that this command is making.
    staged: RefCell<Option<String>>,
    /// The locks that keep other commands from changing a submission's data on its hosts, from
    /// when that is sent until the submission is in the ledger.
    push_locks: RefCell<Vec<File>>,
    /// When the last round ended, and how long to wait for the next.
    pace: Cell<(Instant, Duration)>,
}

impl Ssh {
    pub fn new(person: String) -> Result<Self> {
        let pace = Cell::new((Instant::now(), SHORTEST_PAUSE));
        let (home, adopts) = (Home::locate()?, Cell::new(false));
        Ok(Self {
            person,
            home,
            adopts,
            tour: RefCell::default(),
            seen: Cell::new(0),
            staged: RefCell::default(),
            push_locks: RefCell::default(),
            pace,
        })
    }

    pub fn adopt(&self) {
        self.adopts.set(true);
    }

    /// Accepts the key of a host that has none on record. A changed key is never accepted.
    pub fn trust_new_keys(&self) {
        self.tour.borrow_mut().links.trusts_new_keys = true;
    }

    /// Lets other commands have the channels that they wait for. Call it while idle.
    pub fn give_way(&self) {
        self.tour.borrow_mut().links.all().for_each(link::Link::give_way);
    }

    /// Begins to connect, so that this overlaps with taking the snapshot.
    pub fn anticipate(&self, hosts: &[Host]) {
        hosts.iter().for_each(|host| self.tour.borrow_mut().links.to(host).anticipate());
    }

    /// Finds the hosts that can take the jobs, and sends them the code.
    pub fn prepare(&self, tree: &Tree, order: &Order<'_>) -> Result<Remote> {
        self.push_locks.take();
        self.push_locks.replace(data::lock(tree, order, &order.target.hosts)?);
        let (links, client) = (&mut self.tour.borrow_mut().links, self.home.identity()?);
        let remote = match order.target.login_node() {
            Some((host, rules)) => cluster::prepare(links.to(host), tree, order, rules, client),
            None => prepare::prepare(links, tree, order, client),
        }?;
        Ok(Remote { origin: ownership::identify(tree), ..remote })
    }

    /// What a cluster would be asked for. `None` for lab machines.
    pub fn preview(&self, order: &Order<'_>) -> Result<Option<Preview>> {
        let links = &mut self.tour.borrow_mut().links;
        let preview = |(host, rules)| cluster::preview(links.to(host), order, rules);
        order.target.login_node().map(preview).transpose()
    }

    /// With every submission of this user's that is not closed, and those that they come after.
    fn tour(&self, tree: &Tree) -> Result<RefMut<'_, Tour>> {
        let mut tour = self.tour.borrow_mut();
        for number in ledger::numbers(tree)?.into_iter().filter(|&number| number > self.seen.get())
        {
            self.seen.set(number);
            let Some(watch) = self.watch(tree, number, false) else { continue };
            for earlier in watch.submission.awaited() {
                if !tour.watches.contains_key(&earlier) {
                    tour.watches.extend(self.watch(tree, earlier, true).map(|w| (earlier, w)));
                }
            }
            tour.watches.insert(number, watch);
        }
        Ok(tour)
    }

    fn watch(&self, tree: &Tree, number: u32, is_awaited: bool) -> Option<Watch> {
        // The survey says so if an entry cannot be read.
        let Ok(Entry::Submit(submission)) = ledger::read_entry(tree, number) else { return None };
        let ownership = self.ownership(tree, &submission);
        if ownership == Ownership::Foreign {
            return None;
        }
        let mut watch = Watch::open(tree, number, *submission, is_awaited).ok()??;
        watch.may_delete = ownership == Ownership::Original;
        watch.is_fresh = self.staged.borrow().as_ref() == Some(&watch.submission.token);
        Some(watch)
    }

    /// Gives up what a host has, so that it can be run again. Returns how many runs that was, or
    /// `None` if no unfinished submission has this host.
    pub fn declare_gone(&self, tree: &Tree, host: &str) -> Result<Option<usize>> {
        let mut tour = self.tour(tree)?;
        while tour.round(tree, Purpose::default())?.has_more {}
        let members = || {
            tour.watches
                .values()
                .filter(|watch| watch.is_pending())
                .filter_map(|watch| watch.members.get(host))
        };
        if members().next().is_some() && members().all(|member| member.standing.is_some()) {
            let help = "`labq cancel` stops its runs, and `labq run --on TARGET:HOST` starts them elsewhere";
            return Err(labq_core::Refusal::new(
                format!("{host} answers, so it is not gone"),
                help,
            )
            .into());
        }
        let exit = Exit::because(
            Ending::Lost,
            format!("{host} was declared gone; `labq run` starts it again"),
        );
        let mut given_up = None;
        let is_silent = |watch: &&mut Watch| {
            watch.is_open() && watch.members.get(host).is_some_and(|m| m.standing.is_none())
        };
        for watch in tour.watches.values_mut().filter(is_silent) {
            let is_last = watch.members.iter().all(|(name, m)| name == host || m.contact.is_gone);
            let takes_results_along = watch.remote.loses_results(is_last);
            loop {
                let lost = (0..).zip(&watch.progress).filter(|&(run, p)| {
                    let has_no_host_left =
                        p.host.is_none() && watch.hosts_for(run).all(|(name, _)| name == host);
                    (is_last || has_no_host_left || p.host.as_deref() == Some(host))
                        && (p.state.is_live() || (p.is_away() && takes_results_along))
                });
                let changes: Vec<_> =
                    lost.map(|(run, _)| (run, Change::Abandoned { exit: exit.clone() })).collect();
                let count = changes.len();
                if watch.amend(changes)? {
                    *given_up.get_or_insert(0) += count;
                    break;
                }
            }
            // Last, or a crash would leave results that are neither fetched nor given up.
            watch.note(host, |contact| contact.is_gone = true);
        }
        tour.round(tree, Purpose::default())?;
        Ok(given_up)
    }
}

impl Target for Ssh {
    /// Not from a copy of the project, which would take the original's results away.
    fn owns(&self, tree: &Tree, submission: &Submission) -> bool {
        self.ownership(tree, submission) != Ownership::Foreign
    }

    /// The ledger entry says all, and each poll delivers what is undelivered.
    fn stage(&self, _: u32, submission: &Submission) -> Result<()> {
        self.staged.replace(Some(submission.token.clone()));
        Ok(())
    }

    fn has(&self, _: &Submission) -> bool {
        true
    }

    fn withdraw(&self, _: &Submission) {}

    fn poll(&self, tree: &Tree, fetch: Fetch) -> Result<News> {
        self.push_locks.take();
        let (mut tour, began) = (self.tour(tree)?, Instant::now());
        let purpose = Purpose { calls_everyone: fetch == Fetch::Late, ..Purpose::default() };
        while (tour.round(tree, purpose)?.has_more
            && (fetch != Fetch::Quick || began.elapsed() < QUICK_FETCH))
            || tour.watches.values().any(Watch::is_submitting)
        {}
        self.pace.set((Instant::now(), SHORTEST_PAUSE));
        Ok(tour.news())
    }

    fn cancel(&self, tree: &Tree, tickets: &[Ticket]) -> Result<()> {
        let mut tour = self.tour(tree)?;
        for ticket in tickets {
            tour.watches
                .entry(ticket.submission)
                .and_modify(|watch| watch.cancelling.extend([ticket.index]));
        }
        tour.round(tree, Purpose::default()).map(drop)
    }

    fn wait(&self, tree: &Tree, submissions: &[u32], timeout: Duration) -> Result<Option<News>> {
        let (last, pause) = self.pace.get();
        let is_on_cluster = |watch: &Watch| watch.remote.cluster.is_some() && watch.is_pending();
        let slowness = if self.tour.borrow().watches.values().any(is_on_cluster) {
            CLUSTER_SLOWNESS
        } else {
            1
        };
        if let Some(left) = (pause * slowness).checked_sub(last.elapsed()) {
            self.give_way();
            std::thread::sleep(left.min(timeout));
            if left > timeout {
                return Ok(None);
            }
        }
        let mut tour = self.tour(tree)?;
        let round = tour.round(tree, Purpose { moves_runs: true, ..Purpose::default() })?;
        let pause = match (round.has_more, round.has_changed) {
            (true, _) => Duration::ZERO,
            (false, true) => SHORTEST_PAUSE,
            (false, false) => (pause * 5 / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        self.pace.set((Instant::now(), pause));
        let is_final =
            submissions.iter().all(|number| tour.watches.get(number).is_none_or(Watch::is_stuck));
        Ok(Some(News { is_final, ..tour.news() }))
    }

    fn refresh_log(&self, tree: &Tree, ticket: Ticket) -> Result<()> {
        self.mirror(tree, &[(ticket, Growing::Log)])
    }
}

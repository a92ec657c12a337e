//! Bringing Slurm's queue in line with the records, for all of a tree's submissions at once.
//!
//! It concludes the attempts of workers that are gone, blocks what comes after a failure, cancels
//! spare workers and submits missing ones. Anybody may do it at any time, also together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::run::{Change, Ending, Exit};
use labq_core::slurm::listing::{Fate, Listed, Listing, array_of};
use labq_core::slurm::script;
use labq_core::slurm::staffing::{Hire, Measure, Upstream};
use labq_core::units::Span;
use labq_store::cluster::{self, Mark};
use labq_store::{Result, Tree, files, ledger};
use serde::{Deserialize, Serialize};

use super::commands::{Rebuff, Slurm, one_line};
use super::desk::Desk;
use super::post::Post;

/// A client that waits for the answer gives up after a while.
const TIME_ALLOWED: Duration = Duration::from_secs(10);
const SHORTEST_POLL: f64 = 2.0;

/// In a submission's folder: it has been seen to once, and it needs nothing more.
pub const SEEN: &str = "seen";
pub const CLOSED: &str = "closed";

/// What the latest upkeep found. It spares Slurm a question from each command.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Look {
    at: Timestamp,
    /// When something was last submitted.
    hired: Timestamp,
    pub listing: Listing,
    /// By submission: why Slurm takes none of its jobs, and what may pass by itself.
    pub refusals: BTreeMap<u32, String>,
    pub warnings: BTreeMap<u32, String>,
    /// Time ran out with more to do.
    pub is_cut_short: bool,
    /// A worker is just ending, or its last records are yet to show.
    pub is_unsettled: bool,
}

impl Look {
    fn path(tree: &Tree) -> std::path::PathBuf {
        tree.state().join("slurm-look.json")
    }

    pub fn latest(tree: &Tree) -> Self {
        files::read_json(&Self::path(tree)).unwrap_or_default()
    }

    /// Slurm is asked often just after a submission, and ever less often, down to `poll`.
    pub fn is_old(&self, poll: Span) -> bool {
        let age = |at: Timestamp| at.duration_until(Timestamp::now()).as_secs_f64().abs();
        self.is_cut_short || age(self.at) >= (age(self.hired) / 2.0).max(SHORTEST_POLL).min(poll.0)
    }
}

pub fn run(tree: &Tree, slurm: &Slurm) -> Result<Look> {
    let is_open = |&number: &u32| {
        let folder = cluster::folder(tree, number);
        files::exists(&folder) && !files::exists(&folder.join(CLOSED))
    };
    let open: Vec<u32> = ledger::numbers(tree)?.into_iter().filter(is_open).collect();
    // The records first: a claim that is newer than the listing could pass for a dead worker's.
    let mut desk = Desk::open(tree, open.clone())?;
    let mut look =
        Look { at: Timestamp::now(), hired: Look::latest(tree).hired, ..Look::default() };
    match slurm.listing() {
        Ok(listing) => {
            look.listing = listing;
            desk.posts.values_mut().try_for_each(|post| post.roster.refresh_marks())?;
            let deadline = Instant::now() + TIME_ALLOWED;
            let mut upkeep =
                Upkeep { desk, slurm, look, deadline, submitted: None, spare: Vec::new() };
            upkeep.consult_accounting();
            let outcome = open.iter().try_for_each(|&number| upkeep.see_to(number));
            if !upkeep.spare.is_empty() {
                slurm.cancel_waiting(&upkeep.spare.iter().map(String::as_str).collect::<Vec<_>>());
            }
            outcome?;
            look = upkeep.look;
        }
        Err(error) => {
            let warning =
                format!("Slurm does not answer ({error}); runs go on, and labq asks again");
            look.warnings.extend(open.iter().map(|&number| (number, warning.clone())));
        }
    }
    // Without it, the next command asks Slurm itself.
    let _ = serde_json::to_vec(&look).map(|json| files::replace(&Look::path(tree), &json));
    Ok(look)
}

struct Upkeep<'a> {
    desk: Desk,
    slurm: &'a Slurm,
    look: Look,
    deadline: Instant,
    /// When `sbatch` was last called.
    submitted: Option<Instant>,
    /// Arrays whose waiting workers are to be cancelled.
    spare: Vec<String>,
}

impl Upkeep<'_> {
    /// Asks about the arrays that still matter, and that the controller has forgotten.
    fn consult_accounting(&mut self) {
        let listing = &self.look.listing;
        let mut arrays = BTreeSet::new();
        for post in self.desk.posts.values() {
            let forgotten = post
                .claims()
                .into_iter()
                .filter(|(_, holder)| listing.fate(holder) == Fate::Ended(None));
            arrays.extend(forgotten.map(|(_, holder)| array_of(&holder.id).to_owned()));
            for staff in (0..post.cluster.crews.len()).map(|crew| post.staff(crew, listing)) {
                let is_deserted = staff.has_live_runs() && staff.arrays().is_empty();
                arrays.extend(
                    staff.hires.last().filter(|_| is_deserted).map(|hire| hire.array.clone()),
                );
            }
        }
        if !arrays.is_empty() {
            let accounting =
                self.slurm.accounting(&arrays.iter().map(String::as_str).collect::<Vec<_>>());
            self.look.listing.explain_by(accounting);
        }
    }

    fn see_to(&mut self, number: u32) -> Result<()> {
        // Out of the desk while it changes. It never waits for itself through the desk.
        let Some(mut post) = self.desk.posts.remove(&number) else { return Ok(()) };
        let is_settled = self.settle(&mut post)?;
        self.look.is_unsettled |= !is_settled;
        self.look.is_cut_short |= Instant::now() > self.deadline;
        if is_settled && !self.look.is_cut_short {
            cluster::mark(&post.path(SEEN))?;
        }
        if is_settled && post.is_finished() {
            cluster::mark(&post.path(CLOSED))?;
        }
        self.desk.posts.insert(number, post);
        Ok(())
    }

    /// False as soon as the records turn out to be newer than the listing, or time is up.
    fn settle(&mut self, post: &mut Post) -> Result<bool> {
        for (run, holder) in post.claims() {
            match self.look.listing.fate(&holder) {
                Fate::AtWork => {}
                Fate::Ending => self.look.is_unsettled = true,
                fate if post.take_over(run, &holder, &fate)? => {}
                _ => return Ok(false),
            }
        }
        for run in post.board.cancels()? {
            if post.board.get(run).is_some_and(|progress| progress.placement.is_none()) {
                post.board.cancel(run)?;
            }
        }
        for crew in 0..post.cluster.crews.len() {
            if Instant::now() > self.deadline || !self.staff(post, crew)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn staff(&mut self, post: &mut Post, crew: usize) -> Result<bool> {
        self.adopt(post, crew)?;
        let deadline = self.deadline;
        let has_time = move || Instant::now() < deadline;
        let upstream = self.desk.upstream(post, crew, &self.look.listing);
        if let Upstream::Failed(by) = &upstream
            && !post.end_queued(crew, &Change::Blocked { by: by.clone() }, has_time)?
        {
            return Ok(false);
        }
        let exit = match post.staff(crew, &self.look.listing).decide(&upstream) {
            None => return Ok(true),
            Some(Measure::Hire { workers, after }) => {
                return self.hire(post, crew, workers, &after);
            }
            Some(Measure::Dismiss(hires)) => {
                for hire in hires {
                    post.roster.mark(crew, hire.number, Mark::Dismissed)?;
                    self.look
                        .listing
                        .0
                        .retain(|job| job.array() != hire.array || !job.is_waiting());
                    self.spare.push(hire.array);
                }
                return Ok(true);
            }
            Some(Measure::Cancelled(array)) => {
                Exit::because(Ending::Cancelled, format!("its Slurm job {array} was cancelled"))
            }
            Some(Measure::Stillborn(array)) => {
                Exit::because(Ending::Error, self.stillbirth(post, &array))
            }
        };
        post.end_queued(crew, &Change::Dropped { exit }, has_time)
    }

    /// Finds a hire that Slurm took though nobody has heard so.
    fn adopt(&mut self, post: &mut Post, crew: usize) -> Result<bool> {
        let (token, listing) = (post.token(crew), &self.look.listing);
        let Some(found) = listing.0.iter().find(|job| job.comment == token) else {
            return Ok(false);
        };
        let (array, number) = (found.array().to_owned(), post.roster.next_number(crew));
        let workers = listing.of_array(&array).count() as u32;
        let is_ours =
            post.roster.register(Hire { crew, number, array, workers, ..Hire::default() })?;
        post.roster.refresh_marks()?;
        Ok(is_ours)
    }

    fn hire(
        &mut self,
        post: &mut Post,
        crew: usize,
        mut workers: u32,
        after: &[String],
    ) -> Result<bool> {
        let (submission, number) = (post.assignment.number, post.roster.next_number(crew));
        if self.look.refusals.contains_key(&submission)
            || self.look.warnings.contains_key(&submission)
        {
            return Ok(true);
        }
        let (own, token) = (post.cluster.crews[crew].clone(), post.token(crew));
        let (path, rest) = (post.script(own.job)?, [crew.to_string(), number.to_string()]);
        let array = loop {
            let pause = post.cluster.submit_pause.duration();
            std::thread::sleep(
                self.submitted.map_or(Duration::ZERO, |at| pause.saturating_sub(at.elapsed())),
            );
            let arguments = script::arguments(
                &own,
                &post.cluster.shapes[own.job],
                workers,
                after,
                Some(&token),
            );
            let answer = self.slurm.submit(&arguments, &path, &rest);
            self.submitted = Some(Instant::now());
            let (troubles, trouble) = match answer {
                Ok(array) => break array,
                Err(Rebuff::Cap(_)) if workers > 1 => {
                    workers /= 2;
                    continue;
                }
                Err(Rebuff::Cap(words)) => (
                    &mut self.look.warnings,
                    format!("Slurm takes no more of your jobs for now: {}", one_line(&words)),
                ),
                Err(Rebuff::NoAnswer(words)) => {
                    let found = self.slurm.listing().unwrap_or_default().0;
                    self.look
                        .listing
                        .0
                        .extend(found.into_iter().filter(|job| job.comment == token));
                    if self.adopt(post, crew)? {
                        return Ok(true);
                    }
                    (
                        &mut self.look.warnings,
                        format!("sbatch gave no job id ({})", one_line(&words)),
                    )
                }
                // Many sites refuse every job from a compute node. The login node tries again.
                Err(Rebuff::Refused(_)) if self.slurm.is_in_job => return Ok(true),
                Err(Rebuff::Refused(words)) => {
                    let help =
                        "put that right, or cancel the runs and submit them with other options";
                    (
                        &mut self.look.refusals,
                        format!("Slurm refuses {}: {}; {help}", own.name, one_line(&words)),
                    )
                }
            };
            troubles.insert(submission, format!("{trouble}; labq tries again whenever it looks"));
            return Ok(true);
        };
        self.look.hired = Timestamp::now();
        if !post.roster.register(Hire {
            crew,
            number,
            array: array.clone(),
            workers,
            ..Hire::default()
        })? {
            self.spare.push(array);
            return Ok(false);
        }
        let waiting = |index| Listed {
            id: format!("{array}_{index}"),
            state: "PENDING".into(),
            ..Listed::default()
        };
        self.look.listing.0.extend((0..workers).map(waiting));
        Ok(true)
    }

    fn stillbirth(&self, post: &Post, array: &str) -> String {
        let state =
            self.look.listing.of_array(array).next().map(|job| format!(" as {}", job.state));
        let (logs, what) =
            (post.logs(), format!("its Slurm job {array} ended{}", state.unwrap_or_default()));
        let is_its = |entry: &fs_err::DirEntry| {
            entry.file_name().to_string_lossy().starts_with(&format!("{array}_"))
        };
        let log = files::entries(&logs)
            .unwrap_or_default()
            .into_iter()
            .find(is_its)
            .map(|entry| entry.path());
        match log.and_then(|path| Some((fs_err::read(&path).ok()?, path))) {
            Some((text, path)) => {
                let words = one_line(&String::from_utf8_lossy(&text));
                format!("{what} before labq started: {words}; see {}", path.display())
            }
            None => format!(
                "{what} and left no log, as when a node cannot write to {} or to the folder of an \
                 --output of yours; name a folder that jobs can write to in the target's `work`",
                logs.display()
            ),
        }
    }
}

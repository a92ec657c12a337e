//! Submitting a crew's workers, whatever `sbatch` answers.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::slurm::listing::Listed;
use labq_core::slurm::script;
use labq_core::slurm::staffing::Hire;
use labq_store::Result;

use super::commands::{Rebuff, Slurm, one_line};
use super::post::Post;
use super::upkeep::Look;
use crate::environment;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hired {
    Yes,
    /// The look says why, if the user should know.
    No,
    /// Somebody else was quicker, so this array is spare.
    Twice(String),
}

/// For the length of one upkeep.
#[derive(Debug)]
pub struct Hirer<'a> {
    slurm: &'a Slurm,
    last_call: Option<Instant>,
    /// Many sites refuse every job from a compute node. The login node tries again.
    is_barred: bool,
}

/// Finds a hire that Slurm took though nobody has heard so.
pub fn adopt(post: &mut Post, crew: usize, look: &Look) -> Result<bool> {
    let (token, listing) = (post.token(crew), &look.listing);
    let Some(found) = listing.0.iter().find(|job| job.comment == token) else { return Ok(false) };
    let (array, number) = (found.array().to_owned(), post.roster.next_number(crew));
    let workers = listing.of_array(&array).count() as u32;
    let is_ours = post.roster.register(Hire { crew, number, array, workers, ..Hire::default() })?;
    post.roster.refresh_marks()?;
    Ok(is_ours)
}

impl<'a> Hirer<'a> {
    pub fn new(slurm: &'a Slurm) -> Self {
        Self { slurm, last_call: None, is_barred: false }
    }

    /// Hires fewer if a cap that labq did not know of calls for that.
    pub fn hire(
        &mut self,
        post: &mut Post,
        crew: usize,
        wanted: u32,
        after: &[String],
        look: &mut Look,
    ) -> Result<Hired> {
        let submission = post.assignment.number;
        if self.is_barred
            || look.refusals.contains_key(&submission)
            || look.warnings.contains_key(&submission)
        {
            return Ok(Hired::No);
        }
        let secrets = &post.assignment.submission.secrets;
        if let Some(name) = secrets.iter().find(|name| !self.slurm.has(name)) {
            look.warnings.insert(submission, environment::ask_for(name));
            return Ok(Hired::No);
        }
        let mut workers = wanted.min(look.room.map_or(u32::MAX, |room| room.saturating_mul(2)));
        let array = loop {
            match self.submit(post, crew, workers, after)? {
                Ok(array) => break array,
                Err(Rebuff::Cap(_)) if workers > 1 => {
                    workers /= 2;
                    look.room = Some(workers);
                }
                Err(rebuff) => return self.take(rebuff, post, crew, look),
            }
        };
        look.hired = Timestamp::now();
        look.room = look.room.map(|_| workers).filter(|_| workers < wanted);
        let (number, id) = (post.roster.next_number(crew), array.clone());
        if !post.roster.register(Hire { crew, number, array, workers, ..Hire::default() })? {
            return Ok(Hired::Twice(id));
        }
        let waiting = |index| Listed {
            id: format!("{id}_{index}"),
            state: "PENDING".into(),
            ..Listed::default()
        };
        look.listing.0.extend((0..workers).map(waiting));
        Ok(Hired::Yes)
    }

    fn submit(
        &mut self,
        post: &Post,
        crew: usize,
        workers: u32,
        after: &[String],
    ) -> Result<Result<String, Rebuff>> {
        let (own, pause) = (&post.cluster.crews[crew], post.cluster.submit_pause.duration());
        let (path, token) = (post.script(own.job)?, post.token(crew));
        let arguments =
            script::arguments(own, &post.cluster.shapes[own.job], workers, after, Some(&token));
        std::thread::sleep(
            self.last_call.map_or(Duration::ZERO, |at| pause.saturating_sub(at.elapsed())),
        );
        let answer = self.slurm.submit(
            &arguments,
            &path,
            &[crew.to_string(), post.roster.next_number(crew).to_string()],
        );
        self.last_call = Some(Instant::now());
        Ok(answer)
    }

    fn take(
        &mut self,
        rebuff: Rebuff,
        post: &mut Post,
        crew: usize,
        look: &mut Look,
    ) -> Result<Hired> {
        let (submission, again) = (post.assignment.number, "labq tries again whenever it looks");
        match rebuff {
            Rebuff::Cap(words) => {
                let warning = format!(
                    "Slurm takes no more of your jobs for now: {}; {again}",
                    one_line(&words)
                );
                look.warnings.insert(submission, warning);
            }
            Rebuff::NoAnswer(words) => {
                let (token, found) = (post.token(crew), self.slurm.listing().unwrap_or_default().0);
                look.listing.0.extend(found.into_iter().filter(|job| job.comment == token));
                if adopt(post, crew, look)? {
                    return Ok(Hired::Yes);
                }
                look.warnings.insert(
                    submission,
                    format!("sbatch gave no job id ({}); {again}", one_line(&words)),
                );
            }
            Rebuff::Refused(_) if self.slurm.is_in_job => self.is_barred = true,
            Rebuff::Refused(words) => {
                let (name, words) = (&post.cluster.crews[crew].name, one_line(&words));
                let help = "put that right, or cancel the runs and submit them with other options";
                look.refusals
                    .insert(submission, format!("Slurm refuses {name}: {words}; {help}; {again}"));
            }
        }
        Ok(Hired::No)
    }
}

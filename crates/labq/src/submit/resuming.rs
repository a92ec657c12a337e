//! Which runs go on from what an earlier submission of them left, and with which code.

use std::collections::BTreeMap;

use labq_core::inventory::Located;
use labq_core::run::RunId;
use labq_core::submission::{Code, Submission};
use labq_core::text::first_few;
use labq_store::survey::Survey;

use super::proposal::Proposal;
use crate::failure::{Result, refuse};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum WithCode {
    /// The code that they had
    Old,
    /// The project's code of now
    New,
}

/// What the user said about runs that could resume.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wishes {
    pub afresh: bool,
    pub code: Option<WithCode>,
}

#[derive(Debug, Default)]
pub struct Resuming<'a> {
    runs: BTreeMap<RunId, (Located<'a>, &'a Submission)>,
    /// Those that were given up, and their files with them.
    pub given_up: Vec<RunId>,
}

impl<'a> Resuming<'a> {
    pub fn find(
        survey: &'a Survey,
        proposal: &Proposal,
        target: &str,
        wishes: Wishes,
    ) -> Result<Self> {
        let mut resuming = Self::default();
        let jobs =
            proposal.jobs.iter().filter(|planned| planned.job.resume.is_some() && !wishes.afresh);
        for run in
            jobs.flat_map(|planned| &planned.plan.start).filter(|run| run.earlier_attempts > 0)
        {
            let Some(found) = survey.inventory.get(&run.id) else { continue };
            let was_resumable = |submission: &&Submission| {
                let job = found.run.ticket().and_then(|ticket| submission.job_of(ticket.index));
                job.is_some_and(|job| job.resume.is_some())
            };
            match survey.submission_of(found.run).filter(was_resumable) {
                Some(_) if found.run.name != run.name => resuming.given_up.push(run.id.clone()),
                Some(earlier) if earlier.owner.target == target => {
                    resuming.runs.insert(run.id.clone(), (found, earlier));
                }
                Some(Submission { owner, .. }) => {
                    return refuse(
                        format!(
                            "{} can resume on {}, and would start over on {target}",
                            run.id, owner.target
                        ),
                        format!("go on with --on {}, or add --afresh", owner.target),
                    );
                }
                None => {}
            }
        }
        Ok(resuming)
    }

    pub fn names(&self) -> String {
        first_few(self.runs.keys(), 5)
    }

    /// `None` if the run starts afresh, and otherwise the host that has its files, if another does.
    pub fn host_of(&self, id: &RunId) -> Option<Option<String>> {
        self.runs.get(id).map(|(found, _)| found.run.progress.host.clone())
    }

    /// The code to submit, which the user must choose if `now` is not what these runs had.
    pub fn choose_code(&self, now: &Code, wishes: Wishes, starting: usize) -> Result<Code> {
        let differs =
            |code: &Code| now.fingerprint.is_some() && code.fingerprint != now.fingerprint;
        let changed = || self.runs.iter().filter(|(_, (_, earlier))| differs(&earlier.code));
        let Some((_, (_, earlier))) = changed().next() else { return Ok(now.clone()) };
        let ids = first_few(changed().map(|(id, _)| id), 5);
        let alike =
            changed().filter(|(_, (_, other))| other.code.fingerprint == earlier.code.fingerprint);
        match wishes.code {
            Some(WithCode::New) => Ok(now.clone()),
            Some(WithCode::Old) if alike.count() == starting && earlier.code.snapshot.is_some() => {
                Ok(earlier.code.clone())
            }
            Some(WithCode::Old) => refuse(
                format!("the old code of {ids} is not that of every run to start, or was not kept"),
                "name their job alone, or their values with -p; or pass --with-code new",
            ),
            None => refuse(
                format!("{ids} can resume, but the code has changed since"),
                "add `--with-code old` or `--with-code new` to go on, or --afresh to start over",
            ),
        }
    }
}

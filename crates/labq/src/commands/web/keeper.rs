//! The one thread that owns the workspace. It asks the targets only when a page wishes it.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::Refusal;
use labq_core::inventory::{Doubt, Located};
use labq_core::run::{RunId, State};
use labq_store::survey::{Survey, Unrecorded};
use labq_targets::{Fetch, News, Target};
use labq_web::{Board, Insight, Picture, RunLine, Wish};
use serde_json::json;

use crate::commands::{cancel, status, why};
use crate::evidence::{self, Evidence, Hints};
use crate::failure::{Failure, Result};
use crate::labels::Labels;
use crate::library::Library;
use crate::ui;
use crate::workspace::Workspace;

/// The least time between two surveys. Other machines, and Slurm most of all, are spared.
const LOCAL_REST: Duration = Duration::from_millis(500);
const REMOTE_REST: Duration = Duration::from_secs(5);
/// After a long survey it rests this many times as long, which leaves the cores to the runs.
const REST_FACTOR: u32 = 4;
const MOST_REST: Duration = Duration::from_secs(20);
const MOST_COMPLAINTS: usize = 3;

pub struct Keeper<'a> {
    workspace: &'a Workspace,
    board: &'a Board,
    library: Library,
    latest: Option<(Survey, News)>,
    due: Instant,
    /// Since the latest survey.
    explained: BTreeSet<RunId>,
}

impl<'a> Keeper<'a> {
    pub fn new(workspace: &'a Workspace, board: &'a Board) -> Self {
        let (library, latest, explained) = Default::default();
        Self { workspace, board, library, latest, due: Instant::now(), explained }
    }

    pub fn serve(mut self, wishes: &Receiver<Wish>, is_over: impl Fn() -> bool) {
        self.attend(Self::glance);
        while !is_over() {
            self.workspace.targets.ssh.give_way();
            if let Ok(first) = wishes.recv_timeout(Duration::from_secs(1)) {
                self.attend(|keeper| keeper.grant([first].into_iter().chain(wishes.try_iter())));
            }
        }
    }

    fn attend(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(failure) = self.board.busy_with(|| work(self)) {
            self.board.post_trouble(format!("{}; {}", failure.message(), failure.help()));
        }
    }

    /// However many have piled up, they cost one survey.
    fn grant(&mut self, wishes: impl Iterator<Item = Wish>) -> Result<()> {
        let mut watched = BTreeSet::new();
        for wish in wishes {
            match wish {
                Wish::Look => {}
                Wish::Explain(id) => drop(watched.insert(id)),
                Wish::Cancel(id, reply) => {
                    let refusal =
                        |failure: Failure| Refusal::new(failure.message(), failure.help());
                    // The page may have stopped waiting.
                    let _ = reply.send(
                        self.workspace
                            .survey()
                            .and_then(|survey| cancel::request(self.workspace, &survey, &id))
                            .map_err(refusal),
                    );
                    self.due = Instant::now();
                }
            }
        }
        if Instant::now() >= self.due {
            self.refresh()?;
        }
        watched.into_iter().try_for_each(|id| self.copy_log(&id).and_then(|()| self.explain(id)))
    }

    /// The first picture. With runs elsewhere it is from this disk alone, so that it is there
    /// before any host has answered.
    fn glance(&mut self) -> Result<()> {
        let mut survey = Survey::take(&self.workspace.tree, &Unrecorded::new())?;
        let unheard = Doubt::Unreachable { heard: None };
        survey.doubt(|submission, _| submission.remote.as_ref().map(|_| unheard.clone()));
        let needs_no_host = |found: &Located<'_>| !found.run.is_elsewhere();
        let runs: Vec<Located<'_>> = survey.inventory.runs().filter(needs_no_host).collect();
        let mut lines = lines(&survey, &News::default(), &Hints::new());
        for line in lines.iter_mut().filter(|line| line.state == State::Unknown) {
            "its host has yet to answer".clone_into(&mut line.note);
        }
        let studies = self.library.studies(self.workspace, &survey, &runs)?;
        self.board.post(Picture { studies, runs: lines, notices: Vec::new() });
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        let began = Instant::now();
        let result = self.take_picture();
        let mut unfinished = self.latest.iter().flat_map(|(survey, _)| survey.unfinished());
        let is_remote = unfinished.any(|(_, submission)| submission.remote.is_some());
        let least = if is_remote || result.is_err() { REMOTE_REST } else { LOCAL_REST };
        self.due = Instant::now() + (began.elapsed() * REST_FACTOR).clamp(least, MOST_REST);
        result
    }

    fn take_picture(&mut self) -> Result<()> {
        let (survey, news) = self.workspace.targets.survey(&self.workspace.tree, Fetch::Quick)?;
        let runs: Vec<Located<'_>> = survey.inventory.runs().collect();
        let studies = self.library.studies(self.workspace, &survey, &runs)?;
        let hints = evidence::hints(self.workspace, &survey, runs.into_iter());
        let (runs, notices) = (lines(&survey, &news, &hints), self.notices(&survey, &news));
        self.board.post(Picture { studies, runs, notices });
        self.explained.clear();
        self.latest = Some((survey, news));
        Ok(())
    }

    fn notices(&self, survey: &Survey, news: &News) -> Vec<String> {
        let silences = news.silences.iter().map(|(host, silence)| ui::silence(host, silence));
        let halts = news.halts.iter().map(|it| format!("runs are held back: {}", ui::at_place(it)));
        let waits = news.waits.iter().map(|wait| format!("queued runs: {}", ui::at_place(wait)));
        let complaints = self.library.complaints.iter().take(MOST_COMPLAINTS);
        let warnings = survey.warnings.iter().chain(&news.warnings).chain(complaints).cloned();
        let mut seen = BTreeSet::new();
        let all = silences.chain(halts).chain(waits).chain(warnings);
        all.filter(|notice| seen.insert(notice.clone())).collect()
    }

    fn copy_log(&self, id: &RunId) -> Result<()> {
        let found = self.latest.as_ref().and_then(|(survey, _)| survey.inventory.get(id));
        if let Some(ticket) =
            found.filter(|it| it.run.is_elsewhere()).and_then(|it| it.run.ticket())
        {
            self.workspace.targets.ssh.refresh_log(&self.workspace.tree, ticket)?;
        }
        Ok(())
    }

    fn explain(&mut self, id: RunId) -> Result<()> {
        let Some((survey, news)) = &self.latest else { return Ok(()) };
        let Some(found) = survey.inventory.get(&id) else { return Ok(()) };
        if !self.explained.insert(id.clone()) {
            return Ok(());
        }
        let account = why::accounts(self.workspace, survey, news, &[found])?.pop();
        let evidence = Evidence::gather(self.workspace, survey, &[found]).pop();
        let case = evidence.as_ref().map(Evidence::case);
        let insight = Insight {
            account: json!(account),
            is_judged: case.is_some_and(|case| case.is_judged()),
            usage: case.and_then(|case| case.usage.cloned()),
            command: case.map(|case| case.job.command().join(" ")).filter(|text| !text.is_empty()),
        };
        self.board.post_insight(id, insight);
        Ok(())
    }
}

fn lines(survey: &Survey, news: &News, hints: &Hints) -> Vec<RunLine> {
    let (mut lines, now) = (Vec::new(), Timestamp::now());
    for (job, runs) in &survey.inventory.jobs {
        let labels = Labels::among(runs.configs.values().map(|config| &config.params));
        lines.extend(survey.inventory.runs_of(job).map(|found| {
            let run = found.run;
            // It may finish between two surveys.
            let result = survey.tree.run_folder(job, &found.config.folder, &run.name);
            let latest = survey.files_of(&found);
            RunLine {
                id: found.id(),
                state: run.state(),
                label: labels.of(&found.params()),
                host: run.origin.host.clone(),
                attempts: run.attempts,
                seconds: run.progress.total_seconds(now),
                note: status::note(survey, news, hints, &found, None),
                folders: latest.map(|folder| folder.0).into_iter().chain([result]).collect(),
            }
        }));
    }
    lines
}

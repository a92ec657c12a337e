//! The server's routes, which docs/web.md lists.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use labq_core::goal::Goal;
use labq_core::run::RunId;
use labq_view::effects::Effects;
use labq_view::study::{Group, Study};
use labq_view::summary::{Options, Pick};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::download;
use super::problem::Problem;
use crate::folder::{Folder, is_absent};
use crate::page::Page;
use crate::project_view::{ProjectView, RunLine};
use crate::shared_state::{SharedState, UiRequest};
use crate::{log, results};

const LOG_FILE: &str = "output.log";
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

type Shared = State<Arc<SharedState>>;
type RouteResult = Result<Response, Problem>;

/// The query string of a request for a table, curves or effects.
#[derive(Debug, Deserialize)]
struct ResultsQuery {
    job: String,
    metric: String,
    #[serde(default)]
    by: String,
    #[serde(default)]
    over: String,
    #[serde(default)]
    best: bool,
    /// The metric whose best step gives each run's value.
    at: Option<String>,
    at_goal: Option<Goal>,
    #[serde(default)]
    cancelled: bool,
    #[serde(default)]
    live: bool,
    goal: Option<Goal>,
    /// The keys of the table's rows whose curves are wanted, with commas between them.
    #[serde(default)]
    rows: String,
}

/// The query string that asks for the files of an earlier attempt.
#[derive(Debug, Deserialize)]
struct AttemptQuery {
    attempt: Option<u32>,
}

impl ResultsQuery {
    fn groups<'a>(&self, study: &'a Study) -> Result<Vec<Group<'a>>, Problem> {
        let groups = results::groups(study, &self.by, &self.over)?.into_iter();
        Ok(groups.map(|group| Group { counts_cancelled: self.cancelled, ..group }).collect())
    }

    fn options(&self, study: &Study) -> Result<Options, Problem> {
        let pick = match &self.at {
            Some(metric) => {
                let goal = self.at_goal.or_else(|| study.goal(metric)).ok_or_else(|| {
                    let message = format!("the metric {metric:?} has no goal");
                    Problem::new(StatusCode::BAD_REQUEST, message, "add at_goal=min or at_goal=max")
                })?;
                Pick::At { metric: metric.clone(), goal }
            }
            None if self.best => Pick::Best,
            None => Pick::Last,
        };
        Ok(results::options(pick, self.goal.or_else(|| study.goal(&self.metric)), self.live))
    }
}

pub fn all(state: Arc<SharedState>) -> Router {
    let Page { html, policy } = Page::live();
    Router::new()
        .route("/", get(([(header::CONTENT_SECURITY_POLICY, policy)], Html(html))))
        .route("/api/overview", get(async |State(state): Shared| as_json(&state.overview())))
        .route("/api/hosts", get(async |State(state): Shared| as_json(&state.hosts())))
        .route("/api/results", get(table))
        .route("/api/curves", get(curves))
        .route("/api/effects", get(effects))
        .route("/api/runs", get(runs))
        .route("/api/runs/{id}", get(run))
        .route("/api/runs/{id}/log", get(log_chunk))
        .route("/api/runs/{id}/files/{*path}", get(file))
        .route("/api/runs/{id}/cancel", post(cancel))
        .fallback(async || Problem::absent("such page", "start from /"))
        .with_state(state)
}

async fn table(State(state): Shared, Query(query): Query<ResultsQuery>) -> RouteResult {
    with_view(state, move |view| {
        let study = study(view, &query.job)?;
        let (groups, options) = (query.groups(study)?, query.options(study)?);
        as_json(&results::table(study, &query.metric, &groups, &options)?)
    })
    .await
}

async fn curves(State(state): Shared, Query(query): Query<ResultsQuery>) -> RouteResult {
    with_view(state, move |view| {
        let groups = query.groups(study(view, &query.job)?)?;
        let keys = query.rows.split(',').collect();
        as_json(&results::traces(&query.metric, &groups, &keys))
    })
    .await
}

async fn effects(State(state): Shared, Query(query): Query<ResultsQuery>) -> RouteResult {
    with_view(state, move |view| {
        let study = study(view, &query.job)?;
        as_json(&Effects::of(study, &query.metric, &query.options(study)?, query.cancelled)?)
    })
    .await
}

async fn runs(State(state): Shared) -> RouteResult {
    with_view(state, |view| as_json(&view.runs)).await
}

async fn run(State(state): Shared, Path(id): Path<RunId>) -> RouteResult {
    state.send(UiRequest::Explain(id.clone()));
    with_view(Arc::clone(&state), move |view| {
        let line = line(view, &id)?;
        let replication = view.replication(&id);
        as_json(&json!({
            "run": line,
            "params": replication.map(|(config, _)| results::as_text(&config.params)).unwrap_or_default(),
            "curves": replication.map(|(_, run)| results::run_traces(&run.curves)).unwrap_or_default(),
            "insight": state.detail(line).as_deref(),
            "listing": Folder::open(&line.folders).map(|folder| folder.list()).unwrap_or_default(),
        }))
    })
    .await
}

async fn log_chunk(
    State(state): Shared,
    Path(id): Path<RunId>,
    Query(position): Query<log::LogPosition>,
    Query(AttemptQuery { attempt }): Query<AttemptQuery>,
) -> RouteResult {
    with_view(Arc::clone(&state), move |view| {
        let line = line(view, &id)?;
        let folders = folders(&state, line, attempt)?;
        let chunk = match Folder::open(&folders).and_then(|folder| folder.file(LOG_FILE)) {
            Err(error) if is_absent(&error) => None,
            opened => Some(log::read(&opened?, position)?),
        };
        as_json(&json!({"attempt_key": line.attempt_key, "piece": chunk}))
    })
    .await
}

async fn file(
    State(state): Shared,
    Path((id, path)): Path<(RunId, String)>,
    Query(AttemptQuery { attempt }): Query<AttemptQuery>,
) -> RouteResult {
    with_view(Arc::clone(&state), move |view| {
        let folders = folders(&state, line(view, &id)?, attempt)?;
        Ok(download::respond(Folder::open(&folders)?.file(&path)?)?)
    })
    .await
}

async fn cancel(State(state): Shared, Path(id): Path<RunId>) -> RouteResult {
    let (reply, replied) = mpsc::channel();
    state.send(UiRequest::Cancel(id, reply));
    with_view(state, move |_| match replied.recv_timeout(CANCEL_TIMEOUT) {
        Ok(result) => Ok(result.map(|()| StatusCode::NO_CONTENT.into_response())?),
        Err(_) => Err(Problem::new(
            StatusCode::GATEWAY_TIMEOUT,
            "a host is slow to answer, so the run is not cancelled yet",
            "leave `labq web` running, and it will try when that wait is over",
        )),
    })
    .await
}

/// Runs `work` on the current view, off the thread that takes requests, since a disk or a large
/// study may take a while.
async fn with_view(
    state: Arc<SharedState>,
    work: impl FnOnce(&ProjectView) -> RouteResult + Send + 'static,
) -> RouteResult {
    tokio::task::spawn_blocking(move || work(&state.view())).await.map_err(Problem::internal)?
}

fn as_json(value: &impl Serialize) -> RouteResult {
    let body = serde_json::to_vec(value).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

fn study<'a>(view: &'a ProjectView, job: &str) -> Result<&'a Study, Problem> {
    let absent = || Problem::absent(format_args!("job {job:?}"), "`labq status` lists the jobs");
    view.study(job).ok_or_else(absent)
}

/// Returns the folders where the files of an attempt may be. By default, it is the latest.
fn folders(
    state: &SharedState,
    line: &RunLine,
    attempt: Option<u32>,
) -> Result<Vec<PathBuf>, Problem> {
    let Some(number) = attempt else { return Ok(line.folders.clone()) };
    let detail = state.detail(line);
    let mut attempts = detail.iter().flat_map(|detail| &detail.attempts);
    match attempts.find(|attempt| attempt.number == number) {
        Some(attempt) if attempt.is_current => Ok(line.folders.clone()),
        Some(attempt) => Ok(vec![attempt.folder.clone()]),
        None => Err(Problem::absent(format_args!("attempt {number}"), "the run's page lists them")),
    }
}

fn line<'a>(view: &'a ProjectView, id: &RunId) -> Result<&'a RunLine, Problem> {
    let absent = || Problem::absent(format_args!("run {id}"), "`labq status` lists the runs");
    view.line(id).ok_or_else(absent)
}

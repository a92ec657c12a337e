//! What can be asked. docs/web.md lists the routes.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use labq_core::goal::Goal;
use labq_core::run::RunId;
use labq_view::study::Study;
use labq_view::summary::Options;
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
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

type Shared = State<Arc<SharedState>>;
type Answer = Result<Response, Problem>;

#[derive(Debug, Deserialize)]
struct Question {
    job: String,
    metric: String,
    #[serde(default)]
    by: String,
    #[serde(default)]
    best: bool,
    #[serde(default)]
    live: bool,
    goal: Option<Goal>,
    /// For curves: the keys of the table's rows, with commas between them.
    #[serde(default)]
    rows: String,
}

pub fn all(board: Arc<SharedState>) -> Router {
    let Page { html, policy } = Page::live();
    Router::new()
        .route("/", get(([(header::CONTENT_SECURITY_POLICY, policy)], Html(html))))
        .route("/api/overview", get(async |State(board): Shared| as_json(&board.overview())))
        .route("/api/hosts", get(async |State(board): Shared| as_json(&board.hosts())))
        .route("/api/results", get(table))
        .route("/api/curves", get(curves))
        .route("/api/runs", get(runs))
        .route("/api/runs/{id}", get(run))
        .route("/api/runs/{id}/log", get(log_piece))
        .route("/api/runs/{id}/files/{*path}", get(file))
        .route("/api/runs/{id}/cancel", post(cancel))
        .fallback(async || Problem::absent("such page", "start from /"))
        .with_state(board)
}

async fn table(State(board): Shared, Query(asked): Query<Question>) -> Answer {
    aside(board, move |picture| {
        let study = study(picture, &asked.job)?;
        let groups = results::groups(study, &asked.by)?;
        let goal = asked.goal.or_else(|| study.goal(&asked.metric));
        let options = Options { takes_best: asked.best, is_live: asked.live, goal };
        as_json(&results::table(&asked.job, &asked.metric, &groups, options))
    })
    .await
}

async fn curves(State(board): Shared, Query(asked): Query<Question>) -> Answer {
    aside(board, move |picture| {
        let groups = results::groups(study(picture, &asked.job)?, &asked.by)?;
        let keys = asked.rows.split(',').collect();
        as_json(&results::traces(&asked.metric, &groups, &keys))
    })
    .await
}

async fn runs(State(board): Shared) -> Answer {
    aside(board, |picture| as_json(&picture.runs)).await
}

async fn run(State(board): Shared, Path(id): Path<RunId>) -> Answer {
    let insight = board.insight(&id);
    aside(board, move |picture| {
        let (line, known) = (line(picture, &id)?, picture.replication(&id));
        as_json(&json!({
            "run": line,
            "params": known.map(|(of, _)| results::as_text(&of.params)).unwrap_or_default(),
            "curves": known.map(|(_, run)| results::own_traces(&run.curves)).unwrap_or_default(),
            "insight": insight.as_deref(),
            "listing": Folder::open(&line.folders).map(|folder| folder.list()).unwrap_or_default(),
        }))
    })
    .await
}

async fn log_piece(
    State(board): Shared,
    Path(id): Path<RunId>,
    Query(place): Query<log::LogPosition>,
) -> Answer {
    aside(board, move |picture| {
        let line = line(picture, &id)?;
        let piece = match Folder::open(&line.folders).and_then(|folder| folder.file(LOG_FILE)) {
            Err(error) if is_absent(&error) => None,
            opened => Some(log::read(&opened?, place)?),
        };
        as_json(&json!({"attempt": line.attempts, "piece": piece}))
    })
    .await
}

async fn file(State(board): Shared, Path((id, path)): Path<(RunId, String)>) -> Answer {
    aside(board, move |picture| {
        Ok(download::respond(Folder::open(&line(picture, &id)?.folders)?.file(&path)?)?)
    })
    .await
}

async fn cancel(State(board): Shared, Path(id): Path<RunId>) -> Answer {
    let (reply, replied) = mpsc::channel();
    board.wish(UiRequest::Cancel(id, reply));
    aside(board, move |_| match replied.recv_timeout(CANCEL_PATIENCE) {
        Ok(result) => Ok(result.map(|()| StatusCode::NO_CONTENT.into_response())?),
        Err(_) => Err(Problem::new(
            StatusCode::GATEWAY_TIMEOUT,
            "a host is slow to answer, so the run is not cancelled yet",
            "leave `labq web` running, and it will try when that wait is over",
        )),
    })
    .await
}

/// Off the thread that takes requests, since a disk or a large study may take a while.
async fn aside(
    board: Arc<SharedState>,
    work: impl FnOnce(&ProjectView) -> Answer + Send + 'static,
) -> Answer {
    tokio::task::spawn_blocking(move || work(&board.picture())).await.map_err(Problem::internal)?
}

fn as_json(value: &impl Serialize) -> Answer {
    let body = serde_json::to_vec(value).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

fn study<'a>(picture: &'a ProjectView, job: &str) -> Result<&'a Study, Problem> {
    let absent = || Problem::absent(format_args!("job {job:?}"), "`labq status` lists the jobs");
    picture.study(job).ok_or_else(absent)
}

fn line<'a>(picture: &'a ProjectView, id: &RunId) -> Result<&'a RunLine, Problem> {
    let absent = || Problem::absent(format_args!("run {id}"), "`labq status` lists the runs");
    picture.line(id).ok_or_else(absent)
}

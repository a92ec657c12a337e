//! The results as one static file, fit for a public web server.
//!
//! It is made from studies alone, so no log, command, host or cause of a failure can get into it.

mod privacy;

use labq_core::UserError;
use labq_core::text::first_few;
use labq_view::study::Study;
use labq_view::summary::{Options, Pick};
use serde_json::{Value as Json, json, to_string};

use crate::page::Page;
use crate::results;
pub use privacy::{KnownPrivate, Redactor};

/// The limits for each table, so that a large sweep makes a file that still opens quickly.
const MOST_CURVES: usize = 100;
const MOST_GROUPS: usize = 100;

/// The contents of a static report, before anything is redacted.
#[derive(Debug)]
pub struct Report {
    /// The heading. Without one, the names of the jobs are used.
    pub title: Option<String>,
    pub date: String,
    pub studies: Vec<Study>,
    /// The parameters by which runs are pooled when the report opens.
    pub by: Vec<String>,
    pub private: KnownPrivate,
}

impl Report {
    /// Returns whether a file is a report of labq's, which a later one may replace.
    pub fn is_report(html: &[u8]) -> bool {
        String::from_utf8_lossy(html).contains(r#"<meta name="generator" content="labq">"#)
    }

    /// Returns the redacted report as HTML, and the jobs, parameters and metrics of which something
    /// is hidden.
    pub fn html(mut self) -> Result<(String, Vec<String>), UserError> {
        let mut redactor = Redactor::new(std::mem::take(&mut self.private))?;
        for study in &self.studies {
            redactor.learn(study);
        }
        for study in &mut self.studies {
            redactor.apply(study);
        }
        self.by = self.by.iter().map(|name| redactor.redact_name(name)).collect();
        let title = match &self.title {
            Some(title) => redactor.redact_name(title),
            None => first_few(self.studies.iter().map(|study| &study.job), 3),
        };
        let mut jobs = Vec::new();
        let mut views = Vec::new();
        for study in &self.studies {
            jobs.push(self.add_views(study, &mut views)?);
        }
        let overview = json!({"title": title, "date": self.date, "jobs": jobs});
        let data = format!(r#"{{"overview":{overview},"views":[{}]}}"#, views.join(","));
        Ok((Page::report(&data).html, redactor.touched.into_iter().collect()))
    }

    /// Adds a view for each grouping and metric that the page offers, and returns the study's
    /// outline.
    fn add_views(&self, study: &Study, views: &mut Vec<String>) -> Result<Json, UserError> {
        let initial = self.by.join(",");
        let all_varying = study.varying().join(",");
        let mut groupings = Vec::new();
        let ungrouped_count = results::groups(study, "")?.len();
        for by in ["", &initial].into_iter().chain(study.varying()).chain([all_varying.as_str()]) {
            let groups = results::groups(study, by)?;
            let is_useful = groups.len() != ungrouped_count && groups.len() <= MOST_GROUPS;
            if groupings.contains(&by) || !(is_useful || by.is_empty() || by == initial) {
                continue;
            }
            groupings.push(by);
            for metric in study.metrics() {
                let tables = [Pick::Last, Pick::Best].map(|pick| {
                    let options = Options { pick, is_live: false, goal: study.goal(metric) };
                    results::table(&study.job, metric, &groups, options)
                });
                let best = tables.iter().flat_map(|table| table.rows.iter().take(MOST_CURVES));
                let keys = best.map(|row| row.key.as_str()).collect();
                let view =
                    (&study.job, metric, by, &tables, results::traces(metric, &groups, &keys));
                views.push(to_string(&view).map_err(|error| {
                    UserError::new(format!("cannot write {}: {error}", study.job), "leave it out")
                })?);
            }
        }
        let mut outline = results::outline(study);
        outline["groupings"] = json!(groupings[1..]);
        outline["by"] = json!(initial);
        Ok(outline)
    }
}

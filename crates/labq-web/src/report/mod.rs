//! The results as one static file, fit for a public web server.
//!
//! It is made from studies alone, so no log, command, host or cause of a failure can get into it.

mod privacy;

use labq_core::UserError;
use labq_core::text::first_few;
use labq_view::study::Study;
use labq_view::summary::Options;
use serde_json::{Value as Json, json, to_string};

use crate::page::Page;
use crate::results;
pub use privacy::{Private, Redactor};

/// Of each table, so that a large sweep makes a file that still opens quickly.
const MOST_CURVES: usize = 100;
const MOST_GROUPS: usize = 100;

#[derive(Debug)]
pub struct Report {
    /// Without one, the names of the jobs are its heading.
    pub title: Option<String>,
    pub date: String,
    pub studies: Vec<Study>,
    /// The parameters by which runs are pooled when the report opens.
    pub by: Vec<String>,
    pub private: Private,
}

impl Report {
    /// Whether a file is a report, which a later one may replace.
    pub fn has_made(html: &[u8]) -> bool {
        String::from_utf8_lossy(html).contains(r#"<meta name="generator" content="labq">"#)
    }

    /// Also gives the jobs, parameters and metrics of which something is hidden.
    pub fn html(mut self) -> Result<(String, Vec<String>), UserError> {
        let mut screen = Redactor::new(std::mem::take(&mut self.private))?;
        self.studies.iter().for_each(|study| screen.learn(study));
        self.studies.iter_mut().for_each(|study| screen.apply(study));
        self.by = self.by.iter().map(|name| screen.name(name)).collect();
        let title = match &self.title {
            Some(title) => screen.name(title),
            None => first_few(self.studies.iter().map(|study| &study.job), 3),
        };
        let (mut jobs, mut views) = (Vec::new(), Vec::new());
        for study in &self.studies {
            jobs.push(self.add_views(study, &mut views)?);
        }
        let overview = json!({"title": title, "date": self.date, "jobs": jobs});
        let data = format!(r#"{{"overview":{overview},"views":[{}]}}"#, views.join(","));
        Ok((Page::report(&data).html, screen.touched.into_iter().collect()))
    }

    /// One for each choice that the page offers. Gives the study's outline.
    fn add_views(&self, study: &Study, views: &mut Vec<String>) -> Result<Json, UserError> {
        let first = self.by.join(",");
        let (mut groupings, every) = (Vec::new(), study.varying().join(","));
        let plain = results::groups(study, "")?.len();
        for by in ["", &first].into_iter().chain(study.varying()).chain([every.as_str()]) {
            let groups = results::groups(study, by)?;
            let is_telling = groups.len() != plain && groups.len() <= MOST_GROUPS;
            if groupings.contains(&by) || !(is_telling || by.is_empty() || by == first) {
                continue;
            }
            groupings.push(by);
            for metric in study.metrics() {
                let tables = [false, true].map(|takes_best| {
                    let options = Options { takes_best, is_live: false, goal: study.goal(metric) };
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
        (outline["groupings"], outline["by"]) = (json!(groupings[1..]), json!(first));
        Ok(outline)
    }
}

//! The results as one static file, fit for a public web server.
//!
//! It is made from studies alone, so no log, command, host or cause of a failure can get into it.

mod privacy;
mod views;

use labq_core::UserError;
use labq_core::text::first_few;
use labq_view::study::Study;
use serde_json::json;

use crate::page::Page;
pub use privacy::{KnownPrivate, Redactor};
use views::Views;

/// The contents of a static report, before anything is redacted.
#[derive(Debug)]
pub struct Report {
    /// The heading. Without one, the names of the jobs are used.
    pub title: Option<String>,
    pub date: String,
    pub studies: Vec<Study>,
    /// The parameters by which runs are pooled when the report opens.
    pub by: Vec<String>,
    /// The metric whose best step gives each run's value when the report opens.
    pub at: Option<String>,
    /// The metrics of each table that was asked for. The report opens with the first table, and
    /// holds no other metrics. Without any table, it holds all.
    pub tables: Vec<Vec<String>>,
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
        for name in self.by.iter_mut().chain(&mut self.at).chain(self.tables.iter_mut().flatten()) {
            *name = redactor.redact_name(name);
        }
        let title = match &self.title {
            Some(title) => redactor.redact_name(title),
            None => first_few(self.studies.iter().map(|study| &study.job), 3),
        };
        let mut jobs = Vec::new();
        let mut views = Views::default();
        for study in &self.studies {
            jobs.push(views.add(&self, study)?);
        }
        let overview = json!({"title": title, "date": self.date, "jobs": jobs});
        let (effects, views) = (views.effects.join(","), views.views.join(","));
        let data = format!(r#"{{"overview":{overview},"views":[{views}],"effects":[{effects}]}}"#);
        Ok((Page::report(&data).html, redactor.touched.into_iter().collect()))
    }
}

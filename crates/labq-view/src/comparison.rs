//! One table: one or more metrics of a job, with the same rows in the same order.

use std::collections::HashMap;

use crate::lists;
use crate::study::{Group, Study};
use crate::summary::{Options, Pick, Summary};
use crate::verdict::Verdict;

/// The summaries that share a table.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// A summary for each metric. There is at least one.
    summaries: Vec<Summary>,
    /// The best values of the metric that chooses the step, if that has no summary of its own.
    chooser: Option<Summary>,
    /// The conclusion from all rows, also from those that are cut off later.
    pub verdict: Option<Verdict>,
}

impl Comparison {
    /// Summarises the metrics, best row first. Returns `None` if there is no metric.
    ///
    /// The first metric ranks the rows, unless another one chooses the step. That one then chooses
    /// the winner too, so that nothing is selected on the test set.
    pub fn new(
        study: &Study,
        metrics: &[&str],
        groups: &[Group<'_>],
        options: &Options,
    ) -> Option<Self> {
        let summarise = |(position, metric): (usize, &&str)| {
            let chosen = if position == 0 { options.goal } else { None };
            let options = Options { goal: chosen.or(study.goal(metric)), ..options.clone() };
            Summary::new(&study.job, metric, groups, &options)
        };
        let summaries: Vec<Summary> = metrics.iter().enumerate().map(summarise).collect();
        let mut leader = summaries.first()?.clone();
        if let Pick::At { metric, goal } = &options.pick {
            let options = Options { pick: Pick::Best, goal: Some(*goal), ..options.clone() };
            leader = Summary::new(&study.job, metric, groups, &options);
        }
        leader.sort_best_first();
        let mut verdict = Verdict::of(&leader);
        if study.search.is_some() {
            verdict = Verdict::of_search(verdict, &leader);
        }
        if let Some(doubt) = lists::doubt(study, &leader.metric) {
            verdict = verdict.map(|_| Verdict::NoWinner(format!("No winner: {doubt}.")));
        }
        if options.pick.metric().is_some() || metrics.len() > 1 {
            verdict = verdict.map(|verdict| verdict.naming(&leader.metric));
        }
        let chooser = (!metrics.contains(&leader.metric.as_str())).then(|| leader.clone());
        let mut comparison = Self { summaries, chooser, verdict };
        comparison.order_like(&leader);
        Some(comparison)
    }

    pub fn summaries(&self) -> &[Summary] {
        &self.summaries
    }

    pub fn chooser(&self) -> Option<&Summary> {
        self.chooser.as_ref()
    }

    /// Returns the summary of the first metric.
    pub fn first(&self) -> &Summary {
        &self.summaries[0]
    }

    /// Sorts the rows as [`Summary::sort_by`] sorts those of the first metric.
    pub fn sort_by(&mut self, key: &str, is_descending: bool) {
        let mut leader = self.first().clone();
        leader.sort_by(key, is_descending);
        self.order_like(&leader);
    }

    /// Keeps only the first rows.
    pub fn truncate(&mut self, rows: usize) {
        for summary in self.summaries.iter_mut().chain(&mut self.chooser) {
            summary.rows.truncate(rows);
        }
    }

    fn order_like(&mut self, leader: &Summary) {
        let places: HashMap<usize, usize> =
            leader.rows.iter().map(|row| row.group).zip(0..).collect();
        for summary in self.summaries.iter_mut().chain(&mut self.chooser) {
            summary.rows.sort_by_key(|row| places.get(&row.group).copied());
        }
    }
}

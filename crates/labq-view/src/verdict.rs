//! The sentence below a table: which row is best and by how much, or why none is.

use labq_core::goal::Goal;
use labq_core::text::{count, printable};

use crate::number::Style;
use crate::samples::Sample;
use crate::search::how_to_confirm;
use crate::summary::{Reliability, Row, Summary};

/// The conclusion from a table. Its text is safe in a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The row that is first in the ranking has won.
    Winner(String),
    /// No row has won, and the text says why.
    NoWinner(String),
}

impl Verdict {
    /// Returns the verdict on a summary, or `None` if there is nothing to compare.
    pub fn of(summary: &Summary) -> Option<Self> {
        if summary.rows.len() < 2 {
            return None;
        }
        let newest = summary.rows.iter().map(|row| row.version).max()?;
        let mut rows: Vec<&Row> = summary.rows.iter().filter(|row| row.version == newest).collect();
        rows.sort_by(|a, b| Row::rank(a, b, summary.goal));
        let no_winner = |reason: String| Some(Self::NoWinner(format!("No winner: {reason}.")));

        if let Some(name) = varying_sample(&rows) {
            return no_winner(format!("`{}` is no contestant", printable(name)));
        }
        let Some(goal) = summary.goal else {
            let metric = printable(&summary.metric);
            return no_winner(format!(
                "labq does not know whether lower or higher is better for `{metric}`; {}",
                how_to_declare(&summary.metric)
            ));
        };
        let (partial, rivals): (Vec<&Row>, Vec<&Row>) = rows
            .into_iter()
            .filter(|row| row.reliability() != Reliability::Empty)
            .partition(|row| row.reliability() == Reliability::Partial);
        let [best, next, ..] = rivals[..] else {
            return if !partial.is_empty() {
                no_winner(format!(
                    "the rows cover different values of {}; finish them, or choose with --where",
                    printable(&summary.pooled.join(", "))
                ))
            } else if summary.has_versions() {
                no_winner(format!(
                    "version {newest}, the newest, has results in fewer than two rows, and \
                     versions are not compared; `labq run --rerun stale` redoes stale runs, and `labq accept` \
                     pools what you declare alike"
                ))
            } else {
                None
            };
        };

        let is_ahead = |row: &&&Row| {
            row.reliability() == best.reliability() && row.leads_like_for_like(best, goal)
        };
        if let Some(row) = rivals.iter().find(is_ahead) {
            return no_winner(format!(
                "{} has the best mean, but {} is ahead on the folds and settings that both have; \
                 give both the same runs, or choose with --where",
                printable(&best.params.to_string()),
                printable(&row.params.to_string())
            ));
        }

        let mut sentences = vec![headline(best, next, goal, summary.style())?];
        if best.diverged > 0 {
            let runs = count(best.diverged + best.sound, "run");
            sentences.push(format!("{} of its {runs} diverged.", best.diverged));
        }
        let has_better_mean = |row: &&&Row| {
            row.stats.zip(best.stats).is_some_and(|(a, b)| goal.order(a.mean, b.mean).is_lt())
        };
        if let Some(row) = rivals.iter().find(has_better_mean) {
            sentences.push(format!(
                "{} has a better mean, but {} of its {} diverged.",
                row.params,
                row.diverged,
                count(row.diverged + row.sound, "run")
            ));
        }
        if !partial.is_empty() {
            let rows = count(partial.len(), "row");
            let pooled = summary.pooled.join(", ");
            sentences.push(format!("Left out: {rows} with only some of {}.", printable(&pooled)));
        }
        if summary.has_versions() {
            sentences.push(format!("Only version {newest}, the newest, is compared."));
        }
        Some(Self::Winner(sentences.join(" ")))
    }

    /// Turns the verdict on a summary, whose best row is first, into that on a search.
    pub fn of_search(verdict: Option<Self>, summary: &Summary) -> Option<Self> {
        let headline = match verdict {
            Some(Self::Winner(text)) => text.replacen("Best:", "Best so far:", 1),
            Some(no_winner) => return Some(no_winner),
            // All other runs may have been stopped.
            None => {
                let only = summary.rows.first().filter(|row| row.stats.is_some())?;
                summary.goal.map(|_| format!("Best so far: {}.", only.params))?
            }
        };
        Some(Self::Winner(format!("{headline} {}", how_to_confirm(&summary.job))))
    }

    /// Adds the metric that chose the winner, for a table that shows other metrics.
    pub fn naming(self, metric: &str) -> Self {
        match self {
            Self::Winner(text) => Self::Winner(format!("Ranked by {}. {text}", printable(metric))),
            no_winner => no_winner,
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Winner(text) | Self::NoWinner(text) => text,
        }
    }
}

/// Tells the user how to give a metric a goal.
pub fn how_to_declare(metric: &str) -> String {
    let metric = printable(metric);
    format!(
        "give the job goals = {{ {metric:?} = \"min\" }} or \"max\" in labq.toml, or use --goal"
    )
}

/// Returns the name of a fold, a seed or the like in which the rows differ.
fn varying_sample<'a>(rows: &[&'a Row]) -> Option<&'a str> {
    let first = rows.first()?;
    let names = rows.iter().flat_map(|row| row.params.names());
    let mut names = names.collect::<std::collections::BTreeSet<_>>().into_iter();
    names.find(|name| {
        Sample::named(name).is_some()
            && rows.iter().any(|row| row.params.get(name) != first.params.get(name))
    })
}

/// Returns the sentence that names the best row and its lead over the next.
fn headline(best: &Row, next: &Row, goal: Goal, style: Style) -> Option<String> {
    let (higher, lower) = match goal {
        Goal::Min => (next.stats?, best.stats?),
        Goal::Max => (best.stats?, next.stats?),
    };
    let lead = higher.mean - lower.mean;
    let (best, next) = (&best.params, &next.params);
    if lead < 0.0 {
        return Some(format!("Best: {best}."));
    }
    if lead == 0.0 {
        return Some(format!("Best: {best}, level with {next}."));
    }
    let sureness = match higher.ci95_of_lead(&lower) {
        None => "; a single run cannot tell how sure that is".to_owned(),
        Some((low, high)) => {
            let doubt = if low <= 0.0 { ", so that may be chance" } else { "" };
            format!(" (95% interval {} to {}{doubt})", style.show(low), style.show(high))
        }
    };
    Some(format!("Best: {best}, ahead of {next} by {}{sureness}.", style.show(lead)))
}

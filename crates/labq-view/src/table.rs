//! Summaries as text for other programs. In each, a value stays a value and never becomes markup.

use std::ops::Range;

use labq_core::goal::Goal;
use labq_core::text::printable;
use labq_core::value::Value;

use crate::comparison::Comparison;
use crate::number::Style;
use crate::number::as_number;
use crate::summary::{Pick, Row, Summary};

/// The cells that people read: parameters, the version if there are several, the statistics, and a
/// note.
#[derive(Debug)]
pub struct Cells {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The columns of statistics.
    pub figures: Range<usize>,
}

impl Cells {
    pub fn of(comparison: &Comparison) -> Self {
        let (first, summaries) = (comparison.first(), comparison.summaries());
        let columns = first.columns();
        let mut header: Vec<String> = columns.iter().map(|name| printable(name)).collect();
        if first.has_versions() {
            for title in header.iter_mut().filter(|title| *title == "version") {
                title.insert_str(0, "param_");
            }
            header.push("version".to_owned());
        }
        let first_figure = header.len();
        header.push("n".to_owned());
        match summaries {
            [_] => header.extend(["mean", "sd", "95% interval"].map(str::to_owned)),
            _ => header.extend(summaries.iter().map(|summary| printable(&summary.metric))),
        }
        let chooser = comparison.chooser();
        header.extend(chooser.map(|it| printable(&format!("best {}", it.metric))));
        let all: Vec<&Summary> = summaries.iter().chain(chooser).collect();
        let figures = first_figure..header.len();
        let notes: Vec<String> = (0..first.rows.len()).map(|at| note(&all, at)).collect();
        let has_notes = notes.iter().any(|note| !note.is_empty());
        if has_notes {
            header.push("note".to_owned());
        }

        let styles: Vec<Style> = all.iter().map(|summary| summary.style()).collect();
        let mut rows = Vec::new();
        for (at, (row, note)) in first.rows.iter().zip(notes).enumerate() {
            let value = |name: &&str| {
                row.params.get(name).map(|v| printable(&v.to_string())).unwrap_or_default()
            };
            let mut cells: Vec<String> = columns.iter().map(value).collect();
            if first.has_versions() {
                cells.push(row.version.to_string());
            }
            cells.push(row.n().to_string());
            let is_detailed = summaries.len() == 1;
            if is_detailed {
                cells.extend(mean_sd_and_interval(row, styles[0]));
            }
            let others = all.iter().zip(&styles).skip(usize::from(is_detailed));
            cells.extend(others.map(|(summary, &style)| mean_with_sd(&summary.rows[at], style)));
            if has_notes {
                cells.push(note);
            }
            rows.push(cells);
        }
        Self { header, rows, figures }
    }

    /// Returns whether the column holds one of the statistics.
    pub fn is_figure(&self, column: usize) -> bool {
        self.figures.contains(&column)
    }
}

const ABSENT: &str = "-";

fn mean_sd_and_interval(row: &Row, style: Style) -> [String; 3] {
    let Some(stats) = row.stats else { return [ABSENT; 3].map(str::to_owned) };
    let interval =
        stats.ci95().map(|(low, high)| format!("[{}, {}]", style.show(low), style.show(high)));
    [Some(style.show(stats.mean)), stats.sd.map(|sd| style.show(sd)), interval]
        .map(|figure| figure.unwrap_or_else(|| ABSENT.to_owned()))
}

/// Returns a cell like `0.91 ± 0.02`.
pub fn mean_with_sd(row: &Row, style: Style) -> String {
    match row.stats.map(|stats| (style.show(stats.mean), stats.sd)) {
        Some((mean, Some(sd))) => format!("{mean} ± {}", style.show(sd)),
        Some((mean, None)) => mean,
        None => ABSENT.to_owned(),
    }
}

/// Returns a row's note for the first metric, and that of each metric for which it differs.
fn note(summaries: &[&Summary], position: usize) -> String {
    let Some((first, others)) = summaries.split_first() else { return String::new() };
    let first = &first.rows[position];
    let mut notes = vec![first.note()];
    for summary in others {
        let row = &summary.rows[position];
        if (row.n(), row.note()) != (first.n(), first.note()) {
            let own = format!("{}: n={}, {}", summary.metric, row.n(), row.note());
            notes.push(printable(own.trim_end_matches([',', ' '])));
        }
    }
    notes.retain(|note| !note.is_empty());
    notes.join("; ")
}

/// Returns the line that says what a table shows.
pub fn title(comparison: &Comparison) -> String {
    let (first, summaries) = (comparison.first(), comparison.summaries());
    let when = match &first.pick {
        Pick::Last => "at the last step".to_owned(),
        Pick::Best if summaries.len() > 1 => "each at its own best".to_owned(),
        Pick::Best => "at its best".to_owned(),
        Pick::At { metric, goal: Goal::Min } => format!("where {metric} was lowest"),
        Pick::At { metric, goal: Goal::Max } => format!("where {metric} was highest"),
    };
    let metrics: Vec<&str> = summaries.iter().map(|summary| summary.metric.as_str()).collect();
    let mut title = format!("{}: {}, {when}", first.job, metrics.join(", "));
    if !first.pooled.is_empty() {
        title += &format!(", pooled over {}", first.pooled.join(" and "));
    }
    let ending = match (summaries, &first.pick) {
        ([_], Pick::At { metric, .. }) => format!("ranked by {metric}"),
        ([_], _) => direction(first.goal).to_owned(),
        _ => "mean ± sd".to_owned(),
    };
    printable(&format!("{title}; {ending}"))
}

/// Describes a goal, as in `lower is better`, or says that there is none.
pub fn direction(goal: Option<Goal>) -> &'static str {
    goal.map_or("no goal is set, so it is not ranked", Goal::phrase)
}

/// Returns all summaries as one CSV table, with every digit.
pub fn csv(summaries: &[&Summary]) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let columns: Vec<&str> =
        summaries.iter().flat_map(|it| it.columns()).filter(|c| seen.insert(*c)).collect();
    let figures = [
        "metric",
        "n",
        "mean",
        "sd",
        "ci95_low",
        "ci95_high",
        "diverged",
        "failed",
        "unfinished",
        "version",
    ];
    let title = |name: &&str| {
        if *name == "job" || figures.contains(name) {
            format!("param_{name}")
        } else {
            csv_text(name)
        }
    };
    let header = ["job".to_owned()].into_iter().chain(columns.iter().map(title));
    let mut lines = vec![header.chain(figures.map(str::to_owned)).collect::<Vec<_>>()];
    for (summary, row) in summaries.iter().flat_map(|s| s.rows.iter().map(move |row| (s, row))) {
        let value = |value: &Value| match as_number(value) {
            Some(_) => value.to_string(),
            None => csv_text(&value.to_string()),
        };
        let (low, high) = row.stats.and_then(|stats| stats.ci95()).unzip();
        let numbers =
            [row.stats.map(|stats| stats.mean), row.stats.and_then(|stats| stats.sd), low, high];
        let mut cells = vec![csv_text(&summary.job)];
        cells
            .extend(columns.iter().map(|name| row.params.get(name).map(value).unwrap_or_default()));
        cells.extend([csv_text(&summary.metric), row.n().to_string()]);
        cells.extend(
            numbers.map(|number| number.map(labq_core::value::float_repr).unwrap_or_default()),
        );
        cells.extend([row.diverged, row.failed, row.unfinished].map(|count| count.to_string()));
        cells.push(row.version.to_string());
        lines.push(cells);
    }
    lines.iter().map(|cells| cells.join(",")).collect::<Vec<_>>().join("\n")
}

/// Quotes a text for CSV, and escapes it if a spreadsheet would take it for a formula.
fn csv_text(text: &str) -> String {
    let text = printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.contains([',', '"', ';']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

/// Returns the table in Markdown.
pub fn markdown(comparison: &Comparison) -> String {
    let escaped = |text: &str| -> String {
        let mut escaped = String::new();
        for c in text.chars() {
            if r"\`*_[]<>|&~$#!".contains(c) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
        escaped
    };
    let cells = Cells::of(comparison);
    let line = |row: &Vec<String>| {
        let cell = |(at, text): (usize, &String)| {
            if cells.is_figure(at) { text.clone() } else { escaped(text) }
        };
        format!("| {} |", row.iter().enumerate().map(cell).collect::<Vec<_>>().join(" | "))
    };
    let rule: String = (0..cells.header.len())
        .map(|at| if cells.is_figure(at) { "--:|" } else { "---|" })
        .collect();
    let header: Vec<String> = cells.header.iter().map(|text| escaped(text)).collect();
    let head = [
        format!("**{}**\n", escaped(&title(comparison))),
        format!("| {} |", header.join(" | ")),
        format!("|{rule}"),
    ];
    head.into_iter().chain(cells.rows.iter().map(line)).collect::<Vec<_>>().join("\n")
}

/// Returns the table in LaTeX, for the package booktabs.
pub fn latex(comparison: &Comparison) -> String {
    let cells = Cells::of(comparison);
    let line = |row: &Vec<String>| {
        let cell = |(at, text): (usize, &String)| match text.as_str() {
            ABSENT if cells.is_figure(at) => "--".to_owned(),
            _ if cells.is_figure(at) && !text.contains(char::is_alphabetic) => {
                format!("${}$", text.replace('±', r"\pm"))
            }
            _ => latex_text(text),
        };
        format!("{} \\\\", row.iter().enumerate().map(cell).collect::<Vec<_>>().join(" & "))
    };
    let columns: String =
        (0..cells.header.len()).map(|at| if cells.is_figure(at) { 'r' } else { 'l' }).collect();
    let mut lines =
        vec![format!("% {}", title(comparison)), format!("\\begin{{tabular}}{{{columns}}}")];
    let header: Vec<String> = cells.header.iter().map(|text| latex_text(text)).collect();
    lines.extend([r"\toprule".to_owned(), header.join(" & ") + r" \\", r"\midrule".to_owned()]);
    lines.extend(cells.rows.iter().map(line));
    lines.extend([r"\bottomrule", r"\end{tabular}"].map(str::to_owned));
    lines.join("\n")
}

fn latex_text(text: &str) -> String {
    let escaped = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => r"\textbackslash{}".to_owned(),
        '±' => r"$\pm$".to_owned(),
        '~' => r"\textasciitilde{}".to_owned(),
        '^' => r"\textasciicircum{}".to_owned(),
        '<' => r"\textless{}".to_owned(),
        '>' => r"\textgreater{}".to_owned(),
        '|' => r"\textbar{}".to_owned(),
        // At the start of a row, these would be arguments of the command before.
        '[' | '*' => format!("{{{c}}}"),
        _ => c.to_string(),
    };
    text.chars().map(escaped).collect::<String>().replace("--", "-{}-")
}

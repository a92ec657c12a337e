//! Summaries as text for other programs. In each, a value stays a value and never becomes markup.

use labq_core::goal::Goal;
use labq_core::text::printable;
use labq_core::value::Value;

use crate::number::Style;
use crate::number::as_number;
use crate::summary::{Row, Summary};

/// The cells that people read: parameters, the version if there are several, n, the mean, its
/// spread and interval, and a note.
#[derive(Debug)]
pub struct Cells {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The position of the column `n`, which is the first of the four columns of statistics.
    pub first_figure: usize,
}

impl Cells {
    pub fn of(summary: &Summary) -> Self {
        let columns = summary.columns();
        let style = summary.style();
        let has_notes = summary.rows.iter().any(|row| !row.note().is_empty());
        let mut header: Vec<String> = columns.iter().map(|name| printable(name)).collect();
        if summary.has_versions() {
            for title in header.iter_mut().filter(|title| *title == "version") {
                title.insert_str(0, "param_");
            }
            header.push("version".to_owned());
        }
        let first_figure = header.len();
        header.extend(["n", "mean", "sd", "95% interval"].map(str::to_owned));
        if has_notes {
            header.push("note".to_owned());
        }
        let row = |row: &Row| {
            let value = |name: &&str| {
                row.params.get(name).map(|v| printable(&v.to_string())).unwrap_or_default()
            };
            let mut cells: Vec<String> = columns.iter().map(value).collect();
            if summary.has_versions() {
                cells.push(row.version.to_string());
            }
            cells.extend(figures(row, style));
            if has_notes {
                cells.push(row.note());
            }
            cells
        };
        Self { header, rows: summary.rows.iter().map(row).collect(), first_figure }
    }

    /// Returns whether the column holds one of the statistics.
    pub fn is_figure(&self, column: usize) -> bool {
        (self.first_figure..self.first_figure + 4).contains(&column)
    }
}

fn figures(row: &Row, style: Style) -> [String; 4] {
    let absent = || "-".to_owned();
    let show = |value: Option<f64>| value.map_or_else(absent, |value| style.show(value));
    let interval = row.stats.and_then(|stats| stats.ci95());
    [
        row.n().to_string(),
        show(row.stats.map(|stats| stats.mean)),
        show(row.stats.and_then(|stats| stats.sd)),
        interval.map_or_else(absent, |(low, high)| {
            format!("[{}, {}]", style.show(low), style.show(high))
        }),
    ]
}

/// Returns the line that says what a table shows.
pub fn title(summary: &Summary) -> String {
    let when = if summary.takes_best { "at its best" } else { "at the last step" };
    let mut title = format!("{}: {}, {when}", summary.job, summary.metric);
    if !summary.pooled.is_empty() {
        title += &format!(", pooled over {}", summary.pooled.join(" and "));
    }
    printable(&format!("{title}; {}", direction(summary.goal)))
}

/// Describes a goal, as in `lower is better`, or says that there is none.
pub fn direction(goal: Option<Goal>) -> &'static str {
    goal.map_or("no goal is set, so it is not ranked", Goal::phrase)
}

/// Returns all summaries as one CSV table, with every digit.
pub fn csv(summaries: &[Summary]) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let columns: Vec<&str> =
        summaries.iter().flat_map(Summary::columns).filter(|c| seen.insert(*c)).collect();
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

/// Returns the summary as a Markdown table.
pub fn markdown(summary: &Summary) -> String {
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
    let cells = Cells::of(summary);
    let line = |row: &Vec<String>| {
        let cell = |(at, text): (usize, &String)| {
            if cells.is_figure(at) { text.clone() } else { escaped(text) }
        };
        format!("| {} |", row.iter().enumerate().map(cell).collect::<Vec<_>>().join(" | "))
    };
    let rule: String = (0..cells.header.len())
        .map(|at| if cells.is_figure(at) { "--:|" } else { "---|" })
        .collect();
    let head =
        [format!("**{}**\n", escaped(&title(summary))), line(&cells.header), format!("|{rule}")];
    head.into_iter().chain(cells.rows.iter().map(line)).collect::<Vec<_>>().join("\n")
}

/// Returns the summary as a LaTeX table, for the package booktabs.
pub fn latex(summary: &Summary) -> String {
    let cells = Cells::of(summary);
    let line = |row: &Vec<String>| {
        let cell = |(at, text): (usize, &String)| match text.as_str() {
            "-" if cells.is_figure(at) => "--".to_owned(),
            _ if cells.is_figure(at) && !text.contains(char::is_alphabetic) => format!("${text}$"),
            _ => latex_text(text),
        };
        format!("{} \\\\", row.iter().enumerate().map(cell).collect::<Vec<_>>().join(" & "))
    };
    let columns: String =
        (0..cells.header.len()).map(|at| if cells.is_figure(at) { 'r' } else { 'l' }).collect();
    let mut lines =
        vec![format!("% {}", title(summary)), format!("\\begin{{tabular}}{{{columns}}}")];
    lines.extend([r"\toprule".to_owned(), line(&cells.header), r"\midrule".to_owned()]);
    lines.extend(cells.rows.iter().map(line));
    lines.extend([r"\bottomrule", r"\end{tabular}"].map(str::to_owned));
    lines.join("\n")
}

fn latex_text(text: &str) -> String {
    let escaped = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => r"\textbackslash{}".to_owned(),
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

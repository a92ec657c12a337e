//! Writes Markdown tables.

/// Returns a table, with the bars in its cells escaped.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    format!("| {} |\n{}|\n{rows}", header.join(" | "), "|---".repeat(header.len()))
}

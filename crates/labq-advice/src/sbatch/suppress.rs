//! Reads the comments `# labq: allow CODE` and `# labq: allow-file CODE`, which suppress findings.

use std::collections::HashMap;
use std::ops::Range;

use labq_core::text::closest;

use super::{codes, directives, shown};
use crate::finding::Finding;

/// The codes that a script's comments allow, and where.
#[derive(Default)]
pub struct Suppressions<'a> {
    /// For each code, the lines that it is allowed on, in order.
    lines: HashMap<&'a str, Vec<Range<usize>>>,
    /// The codes that are allowed in the whole file.
    everywhere: Vec<&'a str>,
    /// The mistakes in the comments themselves.
    pub findings: Vec<Finding>,
}

pub fn read(text: &str) -> Suppressions<'_> {
    let mut suppressions = Suppressions::default();
    let mut for_next_line = Vec::new();
    for (start, line) in directives::lines(text) {
        let span = start..start + line.len() + 1;
        let comment =
            pattern!(r"#\s*labq:\s*allow(-file)?\s+([-a-z0-9]{1,40}(?:\s*,\s*[-a-z0-9]{1,40})*)");
        let found = if line.contains("labq:") { comment.groups(line) } else { None };
        let [file, names] = found.unwrap_or_default();
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let list =
                if file.is_empty() { &mut for_next_line } else { &mut suppressions.everywhere };
            if !codes::all().any(|code| code == name) {
                suppressions.findings.push(unknown_code(name).at(start..start + line.len()));
            } else if !list.contains(&name) {
                list.push(name);
            }
        }
        if found.is_none() || !pattern!(r"^\s*#\s*labq:").is_match(line) {
            for name in for_next_line.drain(..) {
                suppressions.lines.entry(name).or_default().push(span.clone());
            }
        }
    }
    suppressions
}

fn unknown_code(name: &str) -> Finding {
    let fix = match closest(name, codes::all()) {
        Some(code) => format!("did you mean `{code}`?"),
        None => "copy the code from the brackets of the finding".to_owned(),
    };
    Finding::warning("unknown-code", format!("no finding has the code {}", shown(name)), fix)
}

impl Suppressions<'_> {
    /// Returns whether a comment suppresses the finding.
    pub fn covers(&self, finding: &Finding) -> bool {
        let on_its_line = |(lines, span): (&Vec<Range<usize>>, &Range<usize>)| {
            let line = lines.get(lines.partition_point(|line| line.end <= span.start));
            line.is_some_and(|line| line.contains(&span.start))
        };
        self.everywhere.contains(&finding.code)
            || self.lines.get(finding.code).zip(finding.span.as_ref()).is_some_and(on_its_line)
    }
}

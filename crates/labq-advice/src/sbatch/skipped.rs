//! Finds lines that look like directives, and that sbatch silently skips.

use std::ops::Range;

use labq_core::text::closest;

use super::{ParsedScript, directives, getopt, shown};
use crate::finding::Finding;

pub fn find(parsed: &ParsedScript<'_>) -> Vec<Finding> {
    parsed
        .shell
        .comments
        .iter()
        .filter_map(|comment| check_comment(parsed, comment.clone()))
        .collect()
}

/// Reports a comment that was probably meant as a directive.
fn check_comment(parsed: &ParsedScript<'_>, comment: Range<usize>) -> Option<Finding> {
    let ParsedScript { text, directives, .. } = parsed;
    let written = &text[comment.clone()];
    let [mark, gap, name] =
        pattern!(r"^(#([ \t]*)([A-Za-z]{5,7}))[ \t]+--?[A-Za-z]").groups(written)?;
    closest(name, ["SBATCH"])?;
    let before = text[..comment.start].trim_end_matches([' ', '\t']);
    let indent = before.len()..comment.start;
    let span = comment.start..comment.start + mark.len();
    let starts_line = before.is_empty() || before.ends_with('\n');
    if comment.start >= directives.end {
        let first: String =
            text[directives.end..].chars().take_while(|&c| c != '\n').take(80).collect();
        let message = format!("sbatch stops reading at the first command, {}", shown(first.trim()));
        let finding = Finding::error("late-directive", message, "move the directive above that");
        return (mark == "#SBATCH" && starts_line).then(|| finding.at(span));
    }
    // A comment such as `# sbatch --array=1-9 job.sh` only shows how to submit the script.
    let mut mistakes = Vec::new();
    let words = directives::words(&written[mark.len()..], 0, &mut mistakes);
    let given = getopt::parse(&words, parsed.context.newest(), &mut mistakes);
    let is_prose = name != "SBATCH" && (!gap.is_empty() || !mistakes.is_empty());
    if is_prose || (mark == "#SBATCH" && indent.is_empty()) {
        return None;
    }
    let message = match mark {
        "#SBATCH" => "an indented directive is only a comment".to_owned(),
        _ => format!("`{mark}` is only a comment"),
    };
    let fix = "write #SBATCH in the first column, or ##SBATCH if it is meant to be off";
    let finding = Finding::error("ignored-directive", message, fix).at(span.clone());
    // People also turn a directive off with a space after the #, or by indenting it when another
    // option sets the same thing. Neither is repaired.
    let families: [&[&str]; 3] = [&["mem"], &["gres", "gpus"], &["cpus-per"]];
    let is_already_set = given.iter().any(|new| {
        parsed.request().given.iter().any(|old| {
            let is_in =
                |family: &[&str], name: &str| family.iter().any(|start| name.starts_with(start));
            old.name == new.name
                || families.iter().any(|f| is_in(f, old.name) && is_in(f, new.name))
        })
    });
    Some(if gap.is_empty() && !is_already_set {
        finding.replacing(indent.start..span.end, "#SBATCH")
    } else {
        finding
    })
}

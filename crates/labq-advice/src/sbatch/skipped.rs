//! Lines that look like directives, and that sbatch passes over in silence.

use std::ops::Range;

use labq_core::text::closest;

use super::{Reading, directives, getopt, shown};
use crate::finding::Finding;

pub fn find(reading: &Reading<'_>) -> Vec<Finding> {
    reading.shell.comments.iter().filter_map(|comment| judge(reading, comment.clone())).collect()
}

fn judge(reading: &Reading<'_>, comment: Range<usize>) -> Option<Finding> {
    let Reading { text, directives, .. } = reading;
    let written = &text[comment.clone()];
    let [mark, gap, name] =
        pattern!(r"^(#([ \t]*)([A-Za-z]{5,7}))[ \t]+--?[A-Za-z]").groups(written)?;
    closest(name, ["SBATCH"])?;
    let before = text[..comment.start].trim_end_matches([' ', '\t']);
    let (indent, span) = (before.len()..comment.start, comment.start..comment.start + mark.len());
    let starts_line = before.is_empty() || before.ends_with('\n');
    if comment.start >= directives.end {
        let first: String =
            text[directives.end..].chars().take_while(|&c| c != '\n').take(80).collect();
        let message = format!("sbatch stops reading at the first command, {}", shown(first.trim()));
        let finding = Finding::error("late-directive", message, "move the directive above that");
        return (mark == "#SBATCH" && starts_line).then(|| finding.at(span));
    }
    // `# sbatch --array=1-9 job.sh` shows how to submit the script.
    let mut objections = Vec::new();
    let words = directives::words(&written[mark.len()..], 0, &mut objections);
    let given = getopt::parse(&words, reading.setting.newest(), &mut objections);
    let is_prose = name != "SBATCH" && (!gap.is_empty() || !objections.is_empty());
    if is_prose || (mark == "#SBATCH" && indent.is_empty()) {
        return None;
    }
    let message = match mark {
        "#SBATCH" => "an indented directive is only a comment".to_owned(),
        _ => format!("`{mark}` is only a comment"),
    };
    let fix = "write #SBATCH in the first column, or ##SBATCH if it is meant to be off";
    let finding = Finding::error("ignored-directive", message, fix).at(span.clone());
    // A space after the # is also how people turn a directive off, and so is indenting one that
    // has a rival.
    let rivals: [&[&str]; 3] = [&["mem"], &["gres", "gpus"], &["cpus-per"]];
    let has_rival = given.iter().any(|new| {
        reading.request().given.iter().any(|old| {
            let is_in =
                |family: &[&str], name: &str| family.iter().any(|start| name.starts_with(start));
            old.name == new.name || rivals.iter().any(|f| is_in(f, old.name) && is_in(f, new.name))
        })
    });
    Some(if gap.is_empty() && !has_rival {
        finding.replacing(indent.start..span.end, "#SBATCH")
    } else {
        finding
    })
}

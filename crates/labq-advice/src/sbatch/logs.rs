//! Checks where the job's output goes.

use std::path::Path;

use labq_core::text::{printable, single_quoted};

use super::getopt::{Form, Given};
use super::release::{self, Release};
use super::{ParsedScript, shown};
use crate::finding::Finding;

/// The first release that creates a log's missing folder.
const MAKES_FOLDERS: Release = Release(23, 2);

pub fn find(parsed: &ParsedScript<'_>) -> Vec<Finding> {
    let logs = ["output", "error"].into_iter().filter_map(|name| parsed.request().get(name));
    // The logs that are left out here have been reported by other rules.
    let logs: Vec<&Given> = logs
        .filter(|log| matches!(log.form, Form::Plain | Form::Foreign))
        .filter(|log| !pattern!(r"^(~|/dev/|none$|$)|[$<]|path/to/").is_match(log.text()))
        .collect();
    // Both logs mostly have the same fault, so one finding is enough.
    let folder = logs.iter().find_map(|log| missing_folder(parsed, log));
    let mut findings = release::across(parsed.context.releases(), |release| {
        if release < MAKES_FOLDERS { folder.iter().cloned().collect() } else { Vec::new() }
    });
    findings.extend(logs.iter().find_map(|log| bad_name(parsed, log)));
    findings
}

fn missing_folder(parsed: &ParsedScript<'_>, log: &Given) -> Option<Finding> {
    let request = parsed.request();
    let is_folder = parsed.context.is_folder;
    let path = Path::new(request.value("chdir").unwrap_or_default()).join(log.text());
    let folder = path.parent()?.to_str().filter(|folder| !folder.is_empty())?;
    let folder = folder.replace("%x", request.value("job-name").unwrap_or("%x"));
    let fix = if pattern!(r"%[0-9]*[jJA]").is_match(&folder) {
        "keep the job's id in the name of the file, not of a folder".to_owned()
    } else {
        // A cluster's own paths do not exist on a laptop, so their absence proves nothing.
        let parent = Path::new(&folder).parent().filter(|parent| parent.components().count() > 2);
        let is_here =
            !folder.starts_with('/') || parent.and_then(Path::to_str).is_some_and(is_folder);
        if !is_here || folder.contains(['%', '$', '~']) || is_folder(&folder) {
            return None;
        }
        let is_plain = pattern!(r"^[-\w./]+$").is_match(&folder);
        let word = if is_plain { folder.clone() } else { single_quoted(&folder) };
        let is_too_late = parsed.calls("mkdir").any(|c| c.arguments().any(|a| a.contains(&folder)));
        let remark = if is_too_late { ", since the script's own mkdir comes too late" } else { "" };
        format!("run `mkdir -p {}` before sbatch{remark}", printable(&word))
    };
    let message =
        format!("the job fails at once and leaves no log: there is no folder {}", shown(&folder));
    Some(Finding::warning("missing-log-folder", message, fix).at(log.span.clone()))
}

/// Reports a log name that jobs would share, or that uses `%a` outside an array.
fn bad_name(parsed: &ParsedScript<'_>, log: &Given) -> Option<Finding> {
    let request = parsed.request();
    let has = |letters: &str| {
        let mut fields = pattern!(r"%[0-9]*.").matches(log.text());
        fields.any(|field| field.as_str().ends_with(|letter| letters.contains(letter)))
    };
    let appends = request.value("open-mode").is_some_and(|mode| mode.starts_with(['a', 'A']));
    let is_array = request.has("array");
    let finding = if is_array && !has("ajJ") && !appends {
        let message = "all tasks of the array write over each other in this one file";
        Finding::warning("fixed-log-name", message, "put %A_%a in its name")
    } else if !has("AajJ") && !appends {
        let message = "each submission writes over the log of the last";
        Finding::warning("fixed-log-name", message, "put %j, the job's id, in its name")
    } else if has("a")
        && !is_array
        && !parsed.text.contains("SLURM_ARRAY_")
        && !parsed.is_left_to_caller(&["--array", "-a"])
    {
        let message = "this is no array, so %a becomes 4294967294";
        Finding::warning("array-log-name", message, "write %j, the job's id")
    } else {
        return None;
    };
    Some(finding.at(log.span.clone()))
}

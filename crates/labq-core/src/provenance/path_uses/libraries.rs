//! Finds the paths at which a program has a library keep its work, and look for it again.

use super::acts::Act;
use super::path_values::PathValues;
use super::{PathUse, Role};
use crate::provenance::expression::{self, Argument, Call};
use crate::provenance::is_cache;
use crate::provenance::outline::Statement;

/// The calls that keep work at the path that they get first, besides those with `cache` in their name.
const KEEPING_CALLS: [&str; 3] = ["Memory", "PersistentDict", "produce_or_load"];
/// The keywords for such a path, each with what must stand in the same statement.
const KEEPING_KEYWORDS: [(&str, &str); 2] = [("storage", "load_if_exists"), ("file", "brm(")];

/// The keywords and options for the folder in which a trainer saves its checkpoints.
const CHECKPOINT_KEYWORDS: [&str; 5] =
    ["checkpoint_dir", "default_root_dir", "dirpath", "model_dir", "output_dir"];
/// What tells a trainer to go on from the latest checkpoint in that folder.
const RESUMING_MARKERS: [&str; 6] = [
    ".latest_checkpoint)",
    "restore_or_initialize(",
    "resume_from_checkpoint=True",
    "ckpt_path=\"last\"",
    "ckpt_path='last'",
    "Estimator(",
];

/// The paths that libraries choose by themselves, each after the code that makes them do so.
const CHOSEN_PATHS: [(&str, &str); 4] = [
    // PyTorch Geometric processes a data set only once.
    ("def processed_file_names(", "processed/*.pt"),
    ("pre_transform=", "processed/*.pt"),
    ("pre_filter=", "processed/*.pt"),
    // This is the `datasets` of Hugging Face.
    (".from_generator(", "generator-*.arrow"),
];

pub(super) fn path_uses(values: &PathValues<'_>) -> Vec<PathUse> {
    let mut uses = Vec::new();
    let mut add = |templates: &[String], statement: &Statement| {
        uses.extend(PathUse::of_each(templates, Role::MadeFileOrFolder, &statement.text));
    };
    if let Some(resuming) = values.outline.iter().find(|it| it.has_any(&RESUMING_MARKERS)) {
        checkpoint_folders(values).iter().for_each(|folder| add(folder, resuming));
    }
    for (index, statement) in values.outline.iter().enumerate() {
        for templates in kept_paths(statement).into_iter().map(|it| values.templates(it, index)) {
            add(&templates, statement);
            // The library may add an extension.
            let in_folders = templates.iter().filter(|it| it.contains('/'));
            add(&Vec::from_iter(in_folders.map(|it| format!("{it}.*"))), statement);
        }
        for (_, path) in CHOSEN_PATHS.iter().filter(|(code, _)| statement.text.contains(code)) {
            add(&[(*path).to_owned()], statement);
        }
        if statement.function_name() == Some("processed_file_names") {
            let names = values.results_of("processed_file_names");
            add(&Vec::from_iter(names.iter().map(|name| format!("*/processed/{name}"))), statement);
        }
    }
    uses
}

/// Returns the expressions for the paths at which a statement has work kept.
fn kept_paths(statement: &Statement) -> Vec<&str> {
    let may_keep = statement.has_any(&["cache", "Cache"])
        || statement.has_any(&KEEPING_CALLS)
        || KEEPING_KEYWORDS.iter().any(|(_, marker)| statement.text.contains(marker));
    // What such a call keeps is a download.
    let loads = || {
        Act::of(statement) == Act::Fetches
            || statement.has_any(&["pretrained", "load_dataset", ".load(", "cached_path("])
    };
    if !may_keep
        || loads()
        || statement.first_word() == "def"
        || statement.has_any(&["refresh=True"])
    {
        return Vec::new();
    }
    let is_kept = |call: &Call<'_>, position: usize, argument: &Argument<'_>| {
        let keyword = argument.keyword.unwrap_or_default();
        let is_keeping_call = KEEPING_CALLS.contains(&call.name) || is_cache(call.name.as_ref());
        let has_marker =
            |(own, marker): &(&str, &str)| *own == keyword && call.text.contains(marker);
        (is_cache(keyword.as_ref()) && names_path(keyword))
            || KEEPING_KEYWORDS.iter().any(has_marker)
            || (position == 0 && is_keeping_call && expression::string(argument.value).is_some())
            || (position == 0 && KEEPING_CALLS.contains(&call.name))
    };
    let mut kept = Vec::new();
    for call in expression::calls(&statement.text) {
        let arguments = call.arguments().into_iter().enumerate();
        kept.extend(arguments.filter(|(at, it)| is_kept(&call, *at, it)).map(|(_, it)| it.value));
    }
    kept
}

fn names_path(keyword: &str) -> bool {
    ["dir", "file", "folder", "fp", "path", "root"].iter().any(|it| keyword.contains(it))
}

/// Returns the templates of each folder in which the job has a trainer save checkpoints.
pub(super) fn checkpoint_folders(values: &PathValues<'_>) -> Vec<Vec<String>> {
    let mut templates = vec![values.settings.named("output_dir")];
    let may_name_one =
        |it: &Statement| it.has_any(&CHECKPOINT_KEYWORDS) || it.has_any(&["CheckpointManager("]);
    for (index, statement) in values.outline.iter().enumerate().filter(|(_, it)| may_name_one(it)) {
        for call in expression::calls(&statement.text) {
            let is_folder = |(position, it): &(usize, Argument<'_>)| {
                it.keyword.is_some_and(|it| CHECKPOINT_KEYWORDS.contains(&it))
                    || (call.name == "CheckpointManager" && *position == 1)
            };
            let folders = call.arguments().into_iter().enumerate().filter(is_folder);
            templates.extend(folders.map(|(_, it)| values.templates(it.value, index)));
        }
    }
    templates
}

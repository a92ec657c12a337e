//! `labq trash`.

use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;
use labq_store::left_on_host;
use labq_store::trash::{self, Trashed};
use serde_json::json;

use crate::failure::{Outcome, Result};
use crate::workspace::Workspace;
use crate::{clock, old_state, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Delete all that is in it, for good
    #[arg(long, conflicts_with = "json")]
    empty: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::of_project_folder()?;
        let project_state = workspace.project_state()?;
        let contents = trash::contents(&project_state);
        let size = Size(trash::size(&project_state.store));
        let runs = count(contents.len(), "run");
        let caches = old_state::trashed_caches(&project_state.store)?;
        let cached =
            count(caches.iter().map(|(note, _)| note.moves.len()).sum::<usize>(), "cache file");
        let runs = if caches.is_empty() { runs } else { format!("{runs} and {cached}") };
        let data = trash::data_bins(&project_state.store)?;
        let replaced = count(data.iter().map(|(_, files)| files.len()).sum::<usize>(), "data file");
        let runs = if data.is_empty() { runs } else { format!("{runs} and {replaced}") };
        if self.empty {
            let on_hosts = left_on_host::in_trash(&project_state.store)?;
            for error in workspace.client.remote.delete_left_files(&on_hosts) {
                ui::warn(format_args!("cannot delete {}", error.in_one_line()));
            }
            old_state::delete_on_hosts(&workspace)?;
            trash::empty(&project_state.store)?;
            ui::say(format_args!("Deleted {runs} ({size})."));
        } else if self.json {
            let describe = |trashed: &Trashed<'_>| {
                let Trashed { entry, at, run } = trashed;
                let dir = run.done.then(|| trashed.folder(&project_state.store));
                json!({"id": run.id, "params": run.params.to_plain_json(), "done": run.done,
                       "dir": dir, "removal": entry, "removed_at": at})
            };
            let runs: Vec<_> = contents.iter().map(describe).collect();
            let data = Vec::from_iter(data.iter().map(|(bin, _)| bin.to_string_lossy()));
            ui::json(&json!({"runs": runs, "data": data, "bytes": size.0}))?;
        } else if contents.is_empty() && caches.is_empty() && data.is_empty() {
            ui::say("The trash is empty.");
        } else {
            let rows = contents.chunk_by(|a, b| a.entry == b.entry).filter_map(|removal| {
                let Trashed { entry, at, .. } = removal.first()?;
                let at = clock::local(*at).strftime("%Y-%m-%d %H:%M").to_string();
                let ids = first_few(removal.iter().map(|trashed| &trashed.run.id), 6);
                Some(vec![entry.to_string(), at, ids])
            });
            if !contents.is_empty() {
                ui::result(ui::table(&["REMOVAL", "WHEN", "RUNS"], rows))?;
            }
            for (note, ids) in &caches {
                let files = note.moves.iter().map(|(_, it)| it.relative.0.display());
                let (files, ids) = (printable(&first_few(files, 3)), first_few(ids, 3));
                ui::result(format!("Caches of {ids}: {files}"))?;
            }
            for (bin, files) in &data {
                let files = printable(&first_few(files.iter().map(|it| it.display()), 3));
                ui::result(format!("Replaced data in {}: {files}", ui::path(bin)))?;
            }
            ui::say(format_args!("{runs} ({size}). `labq trash --empty` deletes them for good."));
        }
        Ok(Outcome::Success)
    }
}

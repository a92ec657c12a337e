//! The kinds of file in which programs keep their metrics, and how each is recognised.

mod document;
mod events;
mod json;
mod nnunet;
mod rows;
mod stepless;
mod table;
mod trainer_log;

use std::io::Read;
use std::path::Path;

use labq_core::encoding::decode;
use serde::{Deserialize, Serialize};

use super::Stage;
use super::lines::Tail;
use super::values::Values;
use crate::files;
use document::Document;
pub use document::Inherited;
pub use rows::Cell;
pub use trainer_log::add_last_evaluation;

/// How much of a file is read to recognise it.
const HEAD: u64 = 16 << 10;

/// A kind of file with metrics. If several kinds have equally long curves of a metric, the kind
/// that is listed first counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// A TensorBoard event file.
    Events,
    /// A CSV file, such as Lightning's and Keras's.
    Table,
    /// JSON or JSON Lines.
    Json,
    /// The `trainer_state.json` of Hugging Face's Trainer.
    TrainerState,
    /// The output of nnU-Net's trainer.
    NnUnetLog,
}

impl Format {
    /// Whether a file of this name could be one that libraries write.
    pub fn may_have(name: &str) -> bool {
        Self::by_name(name).is_some()
            || [".csv", ".tsv", ".log"].iter().any(|ending| name.ends_with(ending))
    }

    pub fn by_name(name: &str) -> Option<Self> {
        if name.contains(".tfevents.") && !name.ends_with(".profile-empty") {
            Some(Self::Events)
        } else if name == "trainer_state.json" {
            Some(Self::TrainerState)
        } else {
            None
        }
    }

    /// Recognises a file that a run wrote. One that its job names holds metrics in any case.
    pub fn of_file(path: &Path, is_named: bool) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        if let Some(format) = Self::by_name(&name) {
            return Some(format);
        }
        let head = head(path);
        if is_named && (name.ends_with(".json") || head.trim_start().starts_with(['{', '['])) {
            Some(Self::Json)
        } else if is_named || table::is_training_log(&name, &head) {
            Some(Self::Table)
        } else {
            None
        }
    }

    /// Recognises the program that wrote a run's log.
    pub fn of_log(path: &Path) -> Option<Self> {
        head(path).contains(nnunet::BANNER).then_some(Self::NnUnetLog)
    }

    /// Brings `file` up to date, without the rows that are `inherited`. The error says why nothing
    /// in the file can be trusted.
    pub fn read(
        self,
        path: &Path,
        file: &mut Tail<Values>,
        stage: Stage,
        inherited: Option<&Inherited>,
    ) -> Result<(), String> {
        match self {
            Self::Events => events::advance(path, file),
            Self::NnUnetLog => {
                let read_line = |it: &mut Values, line: &[u8], _| nnunet::read_line(it, line);
                file.advance(path, stage.is_over(), read_line).map_err(|error| error.to_string())
            }
            // Programs write these anew, as Lightning does when its table gets another column.
            Self::Table | Self::Json | Self::TrainerState => {
                let (mut document, size) = self.parse(path, stage)?;
                // A file that has not grown was written anew, with the same values.
                let Some(inherited) = inherited.filter(|it| it.size < size) else {
                    file.content = document.values()?;
                    return Ok(());
                };
                let whole = document.values().unwrap_or_default();
                document.leave_out(inherited);
                file.content = document.values()?;
                file.content.may_lack_start = whole.leads_up_to(&file.content);
                inherited.leave_out_singles(&mut file.content);
                Ok(())
            }
        }
    }

    /// Returns what a file holds that a run may add rows to.
    pub fn inherited(path: &Path, is_named: bool) -> Option<Inherited> {
        let format = Self::of_file(path, is_named)?;
        if !format.is_table() {
            return None;
        }
        let (document, size) = format.parse(path, Stage::Stopped).ok()?;
        Some(document.into_inherited(size))
    }

    /// Returns the longest of some old tables that a file goes on from.
    pub fn source_among<'a>(self, path: &Path, old: Vec<&'a Inherited>) -> Option<&'a Inherited> {
        if old.is_empty() || !self.is_table() {
            return None;
        }
        let (document, _) = self.parse(path, Stage::Stopped).ok()?;
        old.into_iter().filter(|it| document.continues(it)).max_by_key(|it| it.size)
    }

    /// Whether programs may read such a file, and write it again with more rows.
    fn is_table(self) -> bool {
        matches!(self, Self::Table | Self::Json | Self::TrainerState)
    }

    /// Reads a whole file of text, and returns its size too.
    fn parse(self, path: &Path, stage: Stage) -> Result<(Document, u64), String> {
        let bytes =
            files::read_limited(path, files::limits::RESULT).map_err(|it| it.to_string())?;
        let text = decode(&bytes).text;
        let document = match self {
            Self::Json => json::parse(&text),
            Self::TrainerState => json::parse_trainer_state(&text),
            _ => table::parse(&text, stage),
        };
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok((Document { name, ..document? }, bytes.len() as u64))
    }
}

/// Returns the start of a file, or nothing if it cannot be read.
fn head(path: &Path) -> String {
    let mut bytes = Vec::with_capacity(HEAD as usize);
    // A file that cannot be read is recognised as nothing.
    let _ = files::open_at_once(path).and_then(|file| file.take(HEAD).read_to_end(&mut bytes));
    decode(&bytes).text.into_owned()
}

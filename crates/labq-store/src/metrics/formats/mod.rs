//! The kinds of file in which programs keep their metrics, and how each is recognised.

mod events;
mod json;
mod nnunet;
mod rows;
mod table;

use std::io::Read;
use std::path::Path;

use labq_core::encoding::decode;

use super::lines::Tail;
use super::values::Values;
use crate::files;

/// How much of a file is read to recognise it.
const HEAD: u64 = 16 << 10;

/// A kind of file with metrics. If several kinds have equally long curves of a metric, the kind
/// that is listed first counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

    fn by_name(name: &str) -> Option<Self> {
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

    /// Brings `file` up to date. The error says why nothing in the file can be trusted.
    pub fn read(self, path: &Path, file: &mut Tail<Values>, is_over: bool) -> Result<(), String> {
        let parse = match self {
            Self::Events => return events::advance(path, file),
            Self::NnUnetLog => {
                let outcome =
                    file.advance(path, is_over, |it, line, _| nnunet::read_line(it, line));
                return outcome.map_err(|error| error.to_string());
            }
            Self::Table => table::parse,
            Self::Json => json::parse,
            Self::TrainerState => json::parse_trainer_state,
        };
        // Programs write these anew, as Lightning does when its table gets another column.
        let bytes =
            files::read_limited(path, files::limits::RESULT).map_err(|it| it.to_string())?;
        file.content = parse(&decode(&bytes).text, is_over)?;
        Ok(())
    }
}

/// Returns the start of a file, or nothing if it cannot be read.
fn head(path: &Path) -> String {
    let mut bytes = Vec::with_capacity(HEAD as usize);
    // A file that cannot be read is recognised as nothing.
    let _ = files::open_at_once(path).and_then(|file| file.take(HEAD).read_to_end(&mut bytes));
    decode(&bytes).text.into_owned()
}

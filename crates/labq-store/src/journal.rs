//! A submission's journal: one line for each thing that happens to one of its runs.
//!
//! Only the submission's owner writes to it. A crash or a full disk can tear a line, so readers
//! pass over what they cannot parse.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use fs_err as fs;
use labq_core::run::{Event, Progress};

use crate::{Tree, files, ledger};

fn path(tree: &Tree, submission: u32) -> PathBuf {
    ledger::entry_folder(tree, submission).join("journal.jsonl")
}

#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: Option<fs::File>,
}

impl Writer {
    pub fn new(tree: &Tree, submission: u32) -> Self {
        Self { path: path(tree, submission), file: None }
    }

    /// After an error the same events may be appended again: a repeated event changes nothing.
    pub fn append(&mut self, events: &[Event]) -> io::Result<()> {
        let mut lines = Vec::new();
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = fs::OpenOptions::new().append(true).create(true).open(&self.path)?;
                // The last line may be torn, and must not run into the next.
                lines.extend((file.metadata()?.len() > 0).then_some(b'\n'));
                file
            }
        };
        for event in events {
            serde_json::to_writer(&mut lines, event)?;
            lines.push(b'\n');
        }
        file.write_all(&lines)?;
        self.file = Some(file);
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), fs::File::sync_data)
    }
}

/// Gives each event once, as it appears.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    offset: u64,
}

impl Reader {
    pub fn new(tree: &Tree, submission: u32) -> Self {
        Self { path: path(tree, submission), offset: 0 }
    }

    pub fn read_new(&mut self) -> io::Result<Vec<Event>> {
        let Some(mut file) = files::optional(fs::File::open(&self.path))? else {
            return Ok(Vec::new());
        };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_to_end(&mut bytes)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        self.offset += bytes.len() as u64;
        let lines = bytes.split(|&byte| byte == b'\n');
        Ok(lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }
}

/// Where these events leave each of a submission's runs.
pub fn replay<'a>(runs: u32, events: impl IntoIterator<Item = &'a Event>) -> Vec<Progress> {
    let mut progress = vec![Progress::default(); runs as usize];
    for event in events {
        if let Some(progress) = progress.get_mut(event.run as usize) {
            progress.apply(event);
        }
    }
    progress
}

#[cfg(test)]
mod tests {
    use labq_core::run::Change;

    use super::*;

    #[test]
    fn a_torn_line_costs_no_other_event() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        fs::create_dir_all(ledger::entry_folder(&tree, 1)).unwrap();
        let event = |run| Event { run, at: jiff::Timestamp::UNIX_EPOCH, change: Change::Cancelled };
        let mut reader = Reader::new(&tree, 1);

        Writer::new(&tree, 1).append(&[event(0)]).unwrap();
        let mut file = fs::OpenOptions::new().append(true).open(path(&tree, 1)).unwrap();
        file.write_all(br#"{"run":7,"at":"19"#).unwrap();
        assert_eq!(reader.read_new().unwrap(), [event(0)]);

        Writer::new(&tree, 1).append(&[event(1)]).unwrap();
        assert_eq!(reader.read_new().unwrap(), [event(1)]);
    }
}

//! A submission's journals: one line for each thing that happens to one of its runs.
//!
//! Each has one writer, since appending is not safe across machines: a host writes its own, and
//! the submitting machine the unnamed one. A crash or a full disk can tear a line, so readers pass
//! over what they cannot parse.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::run::{Event, EventKind, RunProgress};

use crate::{Store, client_log, files, ledger, parallel};

fn file_name(host: Option<&str>) -> String {
    host.map_or_else(|| "journal.jsonl".to_owned(), |host| format!("journal-{host}.jsonl"))
}

pub(crate) fn path(store: &Store, submission: u32, host: Option<&str>) -> PathBuf {
    ledger::entry_folder(store, submission).join(file_name(host))
}

#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: Option<fs::File>,
}

impl Writer {
    pub fn new(store: &Store, submission: u32, host: Option<&str>) -> Self {
        Self { path: path(store, submission, host), file: None }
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
        write_lines(&mut lines, events)?;
        file.write_all(&lines)?;
        self.file = Some(file);
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), fs::File::sync_data)
    }
}

/// Gives the events of all of a submission's journals as they appear, and then its amendments.
#[derive(Debug)]
pub struct Reader {
    store: Store,
    submission: u32,
    offsets: BTreeMap<String, u64>,
    passed_over: Option<String>,
    decisions: u32,
}

impl Reader {
    pub fn new(store: &Store, submission: u32) -> Self {
        let (store, offsets) = (store.clone(), BTreeMap::new());
        Self { store, submission, offsets, passed_over: None, decisions: 0 }
    }

    /// For a reader that writes this journal itself.
    pub fn pass_over(&mut self, host: Option<&str>) {
        self.passed_over = Some(file_name(host));
    }

    /// How many it has read.
    pub fn decisions(&self) -> u32 {
        self.decisions
    }

    /// An event may come twice.
    pub fn read_new(&mut self) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        // Listing the folder also makes an NFS client notice new files.
        for entry in files::entries(&ledger::entry_folder(&self.store, self.submission))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("journal") && self.passed_over.as_ref() != Some(&name) {
                let offset = self.offsets.entry(name).or_default();
                let lines = whole_lines(&entry.path(), *offset)?;
                *offset += settled(&lines).len() as u64;
                let each: Vec<&[u8]> = lines.split(|&byte| byte == b'\n').collect();
                events
                    .extend(parallel::map(&each, |line| parse(line).next()).into_iter().flatten());
            }
        }
        for lines in client_log::since(&self.store, self.submission, self.decisions)? {
            self.decisions += 1;
            events.extend(parse(lines.as_bytes()));
        }
        Ok(events)
    }
}

pub fn write_lines(lines: &mut Vec<u8>, events: &[Event]) -> io::Result<()> {
    for event in events {
        serde_json::to_writer(&mut *lines, event)?;
        lines.push(b'\n');
    }
    Ok(())
}

pub fn parse(lines: &[u8]) -> impl Iterator<Item = Event> {
    lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

fn whole_lines(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let Some(mut file) = files::optional(fs::File::open(path))? else { return Ok(Vec::new()) };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    bytes.truncate(end_of_last_line(&bytes));
    Ok(bytes)
}

fn end_of_last_line(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1)
}

/// What another machine is still writing can read as zeros, and must be read again.
fn settled(lines: &[u8]) -> &[u8] {
    let before_zeros = lines.split(|&byte| byte == 0).next().unwrap_or(lines);
    &lines[..end_of_last_line(before_zeros)]
}

/// The length of this tree's copy of a host's journal.
pub fn length(store: &Store, submission: u32, host: &str) -> u64 {
    path(store, submission, Some(host)).metadata().map_or(0, |metadata| metadata.len())
}

/// The lines of a host's journal from an offset on. The host's own are flushed first, so that no
/// copy is ever ahead of what a power cut leaves.
pub fn excerpt(
    store: &Store,
    submission: u32,
    host: &str,
    offset: u64,
    is_own: bool,
) -> io::Result<Vec<u8>> {
    let path = path(store, submission, Some(host));
    let lines = whole_lines(&path, offset)?;
    if is_own && !lines.is_empty() {
        files::sync(&path)?;
    }
    Ok(if is_own { lines } else { settled(&lines).to_vec() })
}

/// Adds to the copy of a host's journal. Two commands at once write the same bytes.
pub fn replicate(
    store: &Store,
    submission: u32,
    host: &str,
    offset: u64,
    lines: &[u8],
) -> io::Result<()> {
    let path = path(store, submission, Some(host));
    let file = fs::OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    file.file().write_all_at(lines, offset)?;
    file.sync_data()
}

/// Adds the events that a cluster has sent. Two commands at once add some twice, which is harmless.
pub fn add_lines(store: &Store, submission: u32, host: &str, lines: &[u8]) -> io::Result<()> {
    let events: Vec<Event> = parse(lines).collect();
    if events.is_empty() {
        return Ok(());
    }
    let mut writer = Writer::new(store, submission, Some(host));
    writer.append(&events).and_then(|()| writer.sync())
}

/// Where its journals and amendments leave each of a submission's runs.
pub fn read_progress(store: &Store, submission: u32) -> crate::Result<Vec<RunProgress>> {
    let runs = ledger::RunList::open(store, submission)?.count();
    Ok(replay(runs, &Reader::new(store, submission).read_new()?))
}

/// Where these events leave each of a submission's runs.
pub fn replay<'a>(runs: u32, events: impl IntoIterator<Item = &'a Event>) -> Vec<RunProgress> {
    let mut progress = vec![RunProgress::default(); runs as usize];
    // What the user has given up stays so, whatever its host says later.
    let (abandoned, others): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| matches!(event.kind, EventKind::Abandoned { .. }));
    for event in others.into_iter().chain(abandoned) {
        if let Some(progress) = progress.get_mut(event.run as usize) {
            progress.apply(event);
        }
    }
    progress
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_costs_no_other_event() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        fs::create_dir_all(ledger::entry_folder(&store, 1)).unwrap();
        let event =
            |run| Event { run, at: jiff::Timestamp::UNIX_EPOCH, kind: EventKind::Cancelled };
        let mut reader = Reader::new(&store, 1);

        Writer::new(&store, 1, None).append(&[event(0)]).unwrap();
        let mut file = fs::OpenOptions::new().append(true).open(path(&store, 1, None)).unwrap();
        file.write_all(br#"{"run":7,"at":"19"#).unwrap();
        assert_eq!(reader.read_new().unwrap(), [event(0)]);

        Writer::new(&store, 1, None).append(&[event(1)]).unwrap();
        assert_eq!(reader.read_new().unwrap(), [event(1)]);
    }
}

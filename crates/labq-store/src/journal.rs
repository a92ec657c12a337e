//! A submission's journals: one line for each thing that happens to one of its runs.
//!
//! Each has one writer, since appending is not safe across machines: a host writes its own, and
//! the submitting machine the unnamed one. A crash or a full disk can tear a line, so readers pass
//! over what they cannot parse.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, SeekFrom};
use std::path::{Path, PathBuf};

use labq_core::run::{Event, EventKind, RunProgress};

use crate::cache::LineMap;
use crate::events::{may_concern_all, parse, run_of, write_lines};
use crate::lines::{self, Blocks, LARGE_BLOCK, end_of_last_line};
use crate::ports::{File, Fs, OpenMode};
use crate::{Store, client_log, files, ledger, parallel};

fn file_name(host: Option<&str>) -> String {
    host.map_or_else(|| "journal.jsonl".to_owned(), |host| format!("journal-{host}.jsonl"))
}

pub(crate) fn is_journal(name: &str) -> bool {
    name.starts_with("journal")
}

pub(crate) fn path(store: &Store, submission: u32, host: Option<&str>) -> PathBuf {
    ledger::entry_folder(store, submission).join(file_name(host))
}

/// Appends to one journal.
#[derive(Debug)]
pub struct Writer {
    fs: Fs,
    path: PathBuf,
    file: Option<Box<dyn File>>,
}

impl Writer {
    pub fn new(store: &Store, submission: u32, host: Option<&str>) -> Self {
        Self { fs: store.fs(), path: path(store, submission, host), file: None }
    }

    /// Appends events. After an error they may be appended again, since a repeated event changes
    /// nothing.
    pub fn append(&mut self, events: &[Event]) -> io::Result<()> {
        let mut lines = Vec::new();
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = self.fs.open(&self.path, OpenMode::Append)?;
                // A torn last line must not run into the next. Nor may a mere line end complete it,
                // since the events that follow were decided without it.
                if !self.ends_with_whole_line(file.size()?)? {
                    lines.extend(b" torn\n");
                }
                file
            }
        };
        write_lines(&mut lines, events)?;
        file.write_all(&lines)?;
        self.file = Some(file);
        Ok(())
    }

    fn ends_with_whole_line(&self, size: u64) -> io::Result<bool> {
        Ok(size == 0 || !whole_lines(self.fs, &self.path, size - 1)?.is_empty())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.sync_data())
    }
}

/// Reads the events of all of a submission's journals as they appear, and then its client log.
#[derive(Debug)]
pub struct Reader {
    store: Store,
    submission: u32,
    offsets: BTreeMap<String, u64>,
    skipped_journal: Option<String>,
    decisions: u32,
    /// The runs of interest, unless all are.
    runs: Option<BTreeSet<u32>>,
}

impl Reader {
    pub fn new(store: &Store, submission: u32) -> Self {
        Self {
            store: store.clone(),
            submission,
            offsets: BTreeMap::new(),
            skipped_journal: None,
            decisions: 0,
            runs: None,
        }
    }

    /// Leaves out one journal, for a reader that writes it itself.
    pub fn exclude_journal_of(&mut self, host: Option<&str>) {
        self.skipped_journal = Some(file_name(host));
    }

    /// Lets it pass over the events of all runs but these. Some may still come.
    pub fn limit_to(&mut self, runs: BTreeSet<u32>) {
        self.runs = Some(runs);
    }

    /// Returns how many decisions of the client log it has read.
    pub fn decisions(&self) -> u32 {
        self.decisions
    }

    /// Reads the events that are new since the last call. An event may come twice.
    pub fn read_new(&mut self) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        self.for_each_new(|event| events.push(event))?;
        Ok(events)
    }

    /// Works like [`Self::read_new`], but holds only a part of the events at a time.
    pub fn for_each_new(&mut self, mut take: impl FnMut(Event)) -> io::Result<()> {
        // Listing the folder also makes an NFS client notice new files.
        let folder = ledger::entry_folder(&self.store, self.submission);
        for name in self.store.fs().text_names(&folder)? {
            if is_journal(&name) && self.skipped_journal.as_ref() != Some(&name) {
                let offset = self.offsets.get(&name).copied().unwrap_or(0);
                let offset = self.read_journal(&folder.join(&name), offset, &mut take)?;
                self.offsets.insert(name, offset);
            }
        }
        for decision in client_log::since(&self.store, self.submission, self.decisions)? {
            self.decisions += 1;
            let is_wanted = |line: &&str| self.is_wanted(line.as_bytes()) || may_concern_all(line);
            let lines = decision.lines().filter(is_wanted);
            lines.flat_map(|line| parse(line.as_bytes())).for_each(&mut take);
        }
        Ok(())
    }

    /// Reads one journal from an offset on, and returns the offset for the next time.
    fn read_journal(
        &self,
        path: &Path,
        mut offset: u64,
        take: &mut impl FnMut(Event),
    ) -> io::Result<u64> {
        let Some(mut file) = files::optional(self.store.fs().open(path, OpenMode::Read))? else {
            return Ok(offset);
        };
        if let (Some(runs), 0) = (&self.runs, offset) {
            let map = LineMap::of(&self.store, path, &mut *file, run_of)?;
            for block in map.blocks().iter().filter(|it| runs.range(it.keys()).next().is_some()) {
                self.parse_block(&block.read(&*file)?, take);
            }
            offset = map.end();
        }
        let mut blocks = Blocks::new(&mut *file, offset, LARGE_BLOCK)?;
        let mut has_zeros = false;
        while let Some(block) = blocks.next_block()? {
            let lines = &block[..end_of_last_line(&block)];
            if !has_zeros {
                let sound = lines_before_zeros(lines).len();
                offset += sound as u64;
                has_zeros = sound < lines.len();
            }
            self.parse_block(lines, take);
        }
        Ok(offset)
    }

    fn parse_block(&self, block: &[u8], take: &mut impl FnMut(Event)) {
        let lines = Vec::from_iter(lines::split(block).filter(|line| self.is_wanted(line)));
        let events = parallel::map(&lines, |line| serde_json::from_slice(line).ok());
        events.into_iter().flatten().for_each(take);
    }

    fn is_wanted(&self, line: &[u8]) -> bool {
        self.runs.as_ref().is_none_or(|runs| run_of(line).is_none_or(|run| runs.contains(&run)))
    }
}

fn whole_lines(fs: Fs, path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let Some(mut file) = files::optional(fs.open(path, OpenMode::Read))? else {
        return Ok(Vec::new());
    };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    bytes.truncate(end_of_last_line(&bytes));
    Ok(bytes)
}

/// Returns the lines before any zeros. What another machine is still writing can read as zeros.
fn lines_before_zeros(lines: &[u8]) -> &[u8] {
    if !lines.contains(&0) {
        return lines;
    }
    let prefix = lines.split(|&byte| byte == 0).next().unwrap_or(lines);
    &lines[..end_of_last_line(prefix)]
}

/// Returns the length of this store's copy of a host's journal.
pub fn length(store: &Store, submission: u32, host: &str) -> u64 {
    store.fs().metadata(&path(store, submission, Some(host))).map_or(0, |metadata| metadata.size)
}

/// Reads this host's own journal from an offset on. The lines are flushed first, so that no copy is
/// ever ahead of what a power cut leaves.
pub fn own_excerpt(store: &Store, submission: u32, host: &str, offset: u64) -> io::Result<Vec<u8>> {
    let path = path(store, submission, Some(host));
    let lines = whole_lines(store.fs(), &path, offset)?;
    if !lines.is_empty() {
        store.fs().sync(&path)?;
    }
    Ok(lines)
}

/// Reads another host's journal on a shared drive, from an offset on.
pub fn excerpt(store: &Store, submission: u32, host: &str, offset: u64) -> io::Result<Vec<u8>> {
    let lines = whole_lines(store.fs(), &path(store, submission, Some(host)), offset)?;
    Ok(lines_before_zeros(&lines).to_vec())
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
    let file = store.fs().open(&path, OpenMode::IN_PLACE)?;
    file.write_all_at(lines, offset)?;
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

/// Reads the progress of each of a submission's runs from its journals and its client log.
pub fn read_progress(store: &Store, submission: u32) -> crate::Result<Vec<RunProgress>> {
    let runs = ledger::RunList::open(store, submission)?.count();
    Ok(replay(runs, &Reader::new(store, submission).read_new()?))
}

/// Returns the progress of each of a submission's runs after these events.
pub fn replay<'a>(runs: u32, events: impl IntoIterator<Item = &'a Event>) -> Vec<RunProgress> {
    let mut progress = vec![RunProgress::default(); runs as usize];
    // What the user has abandoned stays so, whatever its host says later.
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
    use std::io::Write;

    use fs_err as fs;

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

        // A line that lacks only its end was not read before, and so must never be.
        file.write_all(&serde_json::to_vec(&event(7)).unwrap()).unwrap();
        Writer::new(&store, 1, None).append(&[event(2)]).unwrap();
        assert_eq!(reader.read_new().unwrap(), [event(2)]);
    }
}

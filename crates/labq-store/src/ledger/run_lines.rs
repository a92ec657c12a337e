//! Reads a submission's runs a block at a time, since there may be a million.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use labq_core::submission::PlannedRun;

use super::{RUNS_FILE, add_draw, entry_folder};
use crate::cache::LineMap;
use crate::lines::{self, Blocks, LARGE_BLOCK};
use crate::ports::{File, OpenMode};
use crate::search_log::SearchLog;
use crate::{Error, Result, Store, parallel};

/// Hands each run to `take`, with its index and the parameters that a search has drawn for it.
pub fn read_all(store: &Store, number: u32, take: impl FnMut(u32, PlannedRun)) -> Result<()> {
    let (mut file, mut parser) = open(store, number, take)?;
    parser.parse_rest(&mut *file, &LineMap::default())
}

/// Works like [`read_all`], but may pass over the runs whose configurations are not wanted.
pub fn read_some(
    store: &Store,
    number: u32,
    mut is_wanted: impl FnMut(RangeInclusive<u32>) -> bool,
    take: impl FnMut(u32, PlannedRun),
) -> Result<()> {
    let (mut file, mut parser) = open(store, number, take)?;
    let map = LineMap::of(store, &parser.path, &mut *file, config_of)?;
    for block in map.blocks().iter().filter(|block| is_wanted(block.keys())) {
        parser.parse(&block.read(&*file)?, block.first_line)?;
    }
    parser.parse_rest(&mut *file, &map)
}

/// Returns numbers that no configuration of the submission is below or above.
pub fn span_of_configs(store: &Store, number: u32) -> Result<(u32, u32)> {
    let (mut of_blocks, mut of_rest) = (Vec::new(), Vec::new());
    let note_block = |configs: RangeInclusive<u32>| {
        of_blocks.extend([*configs.start(), *configs.end()]);
        false
    };
    read_some(store, number, note_block, |_, run| of_rest.push(run.id.config))?;
    let all = || of_blocks.iter().chain(&of_rest).copied();
    Ok((all().min().unwrap_or(0), all().max().unwrap_or(0)))
}

/// Parses the whole line, so that no reader passes over a damaged one.
fn config_of(line: &[u8]) -> Option<u32> {
    serde_json::from_slice(line).ok().map(|run: PlannedRun| run.id.config)
}

fn open<F>(store: &Store, number: u32, take: F) -> Result<(Box<dyn File>, Parser<F>)> {
    let path = entry_folder(store, number).join(RUNS_FILE);
    let file = store.fs().open(&path, OpenMode::Read)?;
    Ok((file, Parser { path, search_log: SearchLog::of(store, number), drawn: None, take }))
}

struct Parser<F> {
    path: PathBuf,
    search_log: SearchLog,
    /// The indexes of the runs in the search log, once a run has needed them.
    drawn: Option<BTreeSet<u32>>,
    take: F,
}

impl<F: FnMut(u32, PlannedRun)> Parser<F> {
    /// Parses the lines that a map does not cover.
    fn parse_rest(&mut self, file: &mut dyn File, map: &LineMap) -> Result<()> {
        let mut blocks = Blocks::new(file, map.end(), LARGE_BLOCK)?;
        let mut index = map.lines();
        while let Some(block) = blocks.next_block()? {
            index += self.parse(&block, index)?;
        }
        Ok(())
    }

    /// Returns the number of lines.
    fn parse(&mut self, block: &[u8], first_index: u32) -> Result<u32> {
        let lines = Vec::from_iter(lines::split(block));
        let parsed = parallel::map(&lines, |line| serde_json::from_slice(line.trim_ascii_end()));
        for (index, run) in (first_index..).zip(parsed) {
            let mut run: PlannedRun = run.map_err(|cause| Error::damaged(&self.path, cause))?;
            if run.is_undrawn && self.has_drawn(index)? {
                add_draw(&self.search_log, index, &mut run)?;
            }
            (self.take)(index, run);
        }
        Ok(lines.len() as u32)
    }

    fn has_drawn(&mut self, index: u32) -> Result<bool> {
        if self.drawn.is_none() {
            self.drawn = Some(self.search_log.latest()?.into_keys().collect());
        }
        Ok(self.drawn.as_ref().is_some_and(|drawn| drawn.contains(&index)))
    }
}

//! Tells one more sample from a cache of the same type, by the names of the files beside it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::has_extension;
use crate::authorship::words;

/// The extensions of what cameras, microphones and sequencers record. Such samples have any names.
const RECORDING_EXTENSIONS: [&str; 18] = [
    "avi", "bmp", "dcm", "edf", "fast5", "fastq", "flac", "jpeg", "jpg", "mp3", "mp4", "png",
    "ogg", "pod5", "tif", "tiff", "wav", "webp",
];

const SEPARATORS: [char; 3] = ['_', '-', '.'];

/// The series that some files form. A series is the files whose paths differ only in their
/// numbers, or the recordings of one type in such folders.
#[derive(Debug, Default)]
pub struct Series {
    shapes: HashSet<Shape>,
    /// The path of each recording, without its extension.
    recordings: HashSet<PathBuf>,
}

/// What the files of one series have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Shape {
    /// The words of their folder's path, in which each number is empty.
    folder: Vec<String>,
    extension: Option<OsString>,
    words: Vec<String>,
}

impl Shape {
    fn of(path: &Path) -> Self {
        let stem =
            if is_recording(path) { "".as_ref() } else { path.file_stem().unwrap_or_default() };
        // A single letter counts samples as well as a number does.
        let is_count = |word: &String| word.len() == 1 || word.contains(char::is_numeric);
        let stem = stem.to_string_lossy();
        let parts = stem.split(SEPARATORS).filter(|part| !is_hash(part));
        let folder = words(&path.parent().unwrap_or(path).to_string_lossy());
        let without_number = |word: String| word.replace(char::is_numeric, "");
        Self {
            folder: folder.into_iter().map(without_number).collect(),
            extension: path.extension().map(OsStr::to_ascii_lowercase),
            words: parts.flat_map(words).filter(|word| !is_count(word)).collect(),
        }
    }
}

impl Series {
    pub fn add(&mut self, file: &Path) {
        self.shapes.insert(Shape::of(file));
        if is_recording(file) {
            self.recordings.insert(file.with_extension(""));
        }
    }

    pub fn is_continued_by(&self, file: &Path) -> bool {
        self.shapes.contains(&Shape::of(file)) && !self.has_source_of(file)
    }

    /// Whether a file is named after one of the recordings, as `cat_small.jpg` is after `cat.jpg`.
    pub fn has_source_of(&self, file: &Path) -> bool {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        stem.match_indices(SEPARATORS)
            .flat_map(|(at, _)| [&stem[..at], &stem[at + 1..]])
            .any(|part| self.recordings.contains(&file.with_file_name(part)))
    }
}

fn is_recording(path: &Path) -> bool {
    has_extension(path, &RECORDING_EXTENSIONS)
}

fn is_hash(text: &str) -> bool {
    text.len() >= 8 && text.chars().all(|it| it.is_ascii_hexdigit())
}

#[test]
fn a_series_goes_on_with_other_numbers_and_other_recordings() {
    let mut series = Series::default();
    for file in ["sub-01_t1.npy", "a.txt", "9f86d081.json", "train.pt", "cat.jpg", "p1/t.nii"] {
        series.add(Path::new(file));
    }
    for sample in ["sub-22_t2.npy", "b.txt", "0c1fab42.json", "red fox.JPG", "p20/t.nii"] {
        assert!(series.is_continued_by(Path::new(sample)), "{sample}");
    }
    for other in
        ["mean.npy", "vocab.txt", "processed_train.pt", "cat_224.jpg", "new/fox.jpg", "p/t.nii"]
    {
        assert!(!series.is_continued_by(Path::new(other)), "{other}");
    }
}

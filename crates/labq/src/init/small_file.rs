//! Reads a project's scripts and settings.

use std::path::Path;

use labq_core::encoding::decode;
use labq_core::units::Size;
use labq_store::files;

const LARGEST: Size = Size(1 << 20);

/// Returns the text of a plain file that is small enough to be a script.
pub fn read(path: &Path) -> Option<String> {
    Some(decode(&files::read_limited(path, LARGEST).ok()?).text.into_owned())
}

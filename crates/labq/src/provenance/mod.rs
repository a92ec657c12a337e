//! Takes the fingerprints of what results were made from, and compares them.
//!
//! One comparison serves all. A run is *stale* if the project of today differs from its own in
//! something that it could have seen. Two runs are of one *version* if the later one's does not,
//! and their [`Circumstances`] agree.

mod acceptance;
mod background;
mod circumstances;
mod code;
mod compare;
mod data;
mod external;
mod job_code;
mod packages;
mod present;
mod staleness;
pub mod upstream;
mod variables;
mod versions;
mod written_folders;

use std::path::Path;

use labq_store::Store;
use labq_store::fingerprints::exports;

use crate::project;
pub use acceptance::{Accepted, accept};
pub use background::{hash_data, hash_in_background};
pub use circumstances::Circumstances;
pub use code::CodeLists;
pub use compare::{Comparer, Subject};
pub use job_code::JobCode;
pub use packages::{PackageLists, package_changes};
pub use present::{CurrentInputs, DATA_FOLDER};
pub use staleness::{Staleness, described};
pub use variables::variable_fingerprints;
pub use versions::Versions;

/// Notes a file that labq has written for the user, so that it makes no result stale.
pub fn note_export(file: &Path) {
    if file.is_file()
        && let Ok(root) = project::find_root()
    {
        // Without the note, the file is judged like any other.
        let _ = exports::note(&Store::unchecked_at(&root), file);
    }
}

//! Compiles a pattern of files that a user wrote.

use globset::{GlobBuilder, GlobSet};

use crate::UserError;
use crate::text::{count, printable};

/// The longest pattern allowed. No path is longer than this on Linux.
const MAX_BYTES: usize = 4096;

/// Compiles a pattern, in which `*` stays within one folder. An error quotes `written`, which is
/// the pattern as the user wrote it.
pub fn compile(glob: &str, written: &str) -> Result<GlobSet, UserError> {
    check_length(written)?;
    let built = GlobBuilder::new(glob).literal_separator(true).build();
    // This builds a set, because a single matcher panics on a pattern that is too complex.
    let set = built.and_then(|glob| GlobSet::new([glob]));
    set.map_err(|error| invalid(written, &error.kind().to_string()))
}

/// Returns the error for a pattern that does not compile.
pub fn invalid(written: &str, cause: &str) -> UserError {
    let cause = cause.lines().last().unwrap_or_default();
    UserError::new(
        format!("`{}` is no pattern of files: {cause}", printable(written)),
        "write [*] for a sign such as * that stands for itself",
    )
}

pub fn check_length(written: &str) -> Result<(), UserError> {
    if written.len() <= MAX_BYTES {
        return Ok(());
    }
    Err(UserError::new(
        format!("a pattern of files may have at most {}", count(MAX_BYTES, "byte")),
        "name the files with a wildcard, or put them in a folder of their own",
    ))
}

//! Reads a project's Python source, without running it.

mod files;
mod refusal;
mod switches;
mod text;

pub use files::{imports_of, shell_scripts_of, shell_words, sources_of};
pub use switches::{argparse_default, may_declare, stays_true, true_default};
pub use text::{Call, PythonText, plain_string};

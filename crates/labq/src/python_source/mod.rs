//! Reads a project's Python source, without running it.

mod files;
mod switches;
mod text;

pub use files::sources_of;
pub use switches::{TrueDefault, TurnOff, stays_true, true_default};
pub use text::{Call, PythonText, plain_string};

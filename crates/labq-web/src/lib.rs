//! The results in a browser: live from a server on this machine, or as one static file.
//!
//! Nothing here contacts a target. The command line posts what it learns to a [`SharedState`], and
//! every request is answered from there, so that a slow host delays no request.

mod folder;
mod log;
mod page;
mod project_view;
mod report;
mod results;
mod server;
mod shared_state;

pub use project_view::{ProjectView, RunLine};
pub use report::{KnownPrivate, Redactor, Report};
pub use server::Server;
pub use shared_state::{Attempt, RunDetail, Section, SharedState, UiRequest};

//! The results in a browser: live from a server on this machine, or as one static file.
//!
//! Nothing here asks a target. The command line posts what it learns on a [`Board`], and every
//! request is answered from there, so that a slow host holds up none.

mod board;
mod folder;
mod log;
mod page;
mod picture;
mod report;
mod results;
mod server;

pub use board::{Board, Insight, Section, Wish};
pub use picture::{Picture, RunLine};
pub use report::{Private, Report, Screen};
pub use server::Server;

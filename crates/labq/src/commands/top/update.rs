//! The messages from the background threads to the screen.

use labq_view::dashboard::{Detail, HostRow, Run};

/// New content for the screen. Other threads gather it, so that a slow host never delays a key.
pub enum Update {
    Runs(Vec<Run>),
    Detail(Detail),
    Machines(Vec<HostRow>),
    Message(String),
}

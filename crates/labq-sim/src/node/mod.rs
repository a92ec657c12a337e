//! What runs on a compute machine.

pub mod agent;
pub mod attempt;
mod intake;
pub mod relay;
mod scheduler;
pub mod supervisor;

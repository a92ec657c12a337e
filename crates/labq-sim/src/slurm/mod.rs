//! A small Slurm, and labq's workers and upkeep on it.

mod board;
pub mod controller;
pub mod post;
mod roster;
pub mod upkeep;
mod worker;

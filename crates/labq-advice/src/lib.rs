//! What labq knows of the world, as pure rules and their data.

pub mod finding;
pub mod login;
pub mod sbatch;
pub mod scaling;
pub mod sites;
pub mod torch;
pub mod why;

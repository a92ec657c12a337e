//! Pure rules, and their data, about Slurm, clusters, torch and why runs are slow or fail.

pub mod finding;
pub mod login;
pub mod sbatch;
pub mod scaling;
pub mod sites;
pub mod torch;
pub mod why;

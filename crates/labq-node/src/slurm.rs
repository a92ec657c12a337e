//! This machine's Slurm.

use labq_slurm::{Slurm, User};

use crate::environment::Environment;
use crate::{subprocess, sys};

/// Slurm's commands, called with these variables.
pub fn with(environment: Environment) -> Slurm {
    let user = User { id: sys::user_id(), name: sys::user_name };
    Slurm::new(user, environment.into(), subprocess::ask_apart)
}

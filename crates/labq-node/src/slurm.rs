//! Access to Slurm's commands on this machine.

use labq_slurm::{Slurm, User};

use crate::environment::Environment;
use crate::{subprocess, sys};

/// Returns a handle that calls Slurm's commands with these variables.
pub fn with(environment: Environment) -> Slurm {
    let user = User { id: sys::user_id(), name: sys::user_name };
    Slurm::new(user, environment.into(), subprocess::run_capturing)
}

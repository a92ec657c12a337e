//! The names of variables that labq sets for each run.

/// When labq will stop the attempt, in Unix seconds. It is not recorded: a replay has no limit.
pub const DEADLINE_VARIABLE: &str = "LABQ_DEADLINE";

/// Holds `{port}`, which is for a server of the user's, such as TensorBoard.
pub const OWN_PORT_VARIABLE: &str = "LABQ_PORT";

/// Each is set to the port at which the run's processes meet. `torch.distributed` reads the first,
/// and `torchrun` the second.
pub const PORT_VARIABLES: [&str; 2] = ["MASTER_PORT", "PET_MASTER_PORT"];

/// Marks the processes that a supervisor has started.
pub const SUPERVISOR_TAG: &str = "LABQ_SUPERVISOR";

//! Brings ports of a host or a compute node to this machine's loopback, through a
//! [tunnel](labq_node::tunnel).

mod far_end;
mod local_port;
mod of_run;
mod of_shell;
mod tunnel;

pub use far_end::serve_far_end;
pub use of_run::forward_run;
pub use of_shell::forward_during;

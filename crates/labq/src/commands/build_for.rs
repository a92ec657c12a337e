//! `labq build-for`.

use labq_ssh::linux_binaries::ARCHITECTURES;

use crate::failure::{Outcome, Result};
use crate::{host_build, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The hosts' processor, as `uname -m` names it there
    #[arg(value_name = "ARCH", value_parser = ARCHITECTURES)]
    architecture: String,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let binary = host_build::build(&self.architecture)?;
        ui::say(format_args!("labq now sends this to Linux {} hosts:", self.architecture));
        ui::result(binary.display())?;
        Ok(Outcome::Success)
    }
}

//! `labq login`.

use labq_core::config::RemoteTarget;
use labq_ssh::LoginOutcome;

use crate::failure::{Outcome, Result, refuse};
use crate::ludwig::workers;
use crate::project::Project;
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A target, or some of its hosts as TARGET:HOST,HOST [default: every target]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let mut project = Project::from_current_dir()?;
        workers::add_to_targets(&mut project);
        let targets: Vec<RemoteTarget> =
            project.targets(&self.targets)?.into_iter().flatten().collect();
        if targets.is_empty() {
            let help = "describe a target in ~/.config/labq/config.toml, as [targets.lab] with hosts = [\"…\"]";
            return refuse("there is no host to sign in to", help);
        }
        let mut outcome = Outcome::Success;
        for (target, host) in targets.iter().flat_map(|t| t.hosts.iter().map(move |host| (t, host)))
        {
            let site = target.cluster.as_ref().map(labq_advice::sites::profile).transpose()?;
            match labq_ssh::login(host, &site.unwrap_or_default()) {
                Ok(LoginOutcome::NotNeeded) => {
                    ui::say(format_args!("{} needs no login.", target.name))
                }
                Ok(LoginOutcome::AlreadyConnected) => {
                    ui::say(format_args!("{} was connected already.", host.name()))
                }
                Ok(LoginOutcome::Connected) => {
                    ui::say(format_args!("{} is connected.", host.name()))
                }
                Err(error) => {
                    ui::error(format_args!("{}: {error}", host.name()), error.help());
                    outcome = Outcome::Unsuccessful;
                }
            }
        }
        Ok(outcome)
    }
}

//! `labq notify`.

use labq_advice::sites;
use labq_core::config::RemoteTarget;
use labq_core::notification::Notification;
use labq_core::notify_settings::Recipient;
use labq_core::slurm::ClusterConfig;
use labq_core::text::printable;
use labq_engine::notification::{MailJobs, Message};
use labq_node::environment::Environment;
use labq_store::ledger;
use labq_store::notifications::{self, Delivery};
use serde_json::json;

use crate::failure::{Outcome, Result, refuse};
use crate::project::Project;
use crate::submit::notifications::{ClusterTraits, plan, url};
use crate::workspace::Workspace;
use crate::{target_ops, ui};

const MOST_RECORDS: usize = 5;
const HOW_TO_SET_UP: &str = "add [notify] to ~/.config/labq/config.toml, with webhook = \
     \"https://…\", command = \"…\" or, for clusters, mail = \"me@example.org\"";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Send a notification now, and show what fails
    #[arg(long)]
    test: bool,
    /// Send it from each of this target's hosts, or from its login node
    #[arg(long, value_name = "TARGET[:HOST]", requires = "test")]
    on: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::from_current_dir()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        if self.test { self.test(&project, &workspace) } else { self.show(&project, &workspace) }
    }

    fn show(&self, project: &Project, Workspace { store, .. }: &Workspace) -> Result<Outcome> {
        let notify = project.settings.notify.recordable();
        let mut records = Vec::new();
        for number in ledger::numbers(store)? {
            records.extend(notifications::records(store, number)?);
        }
        if self.json {
            ui::json(&json!({"settings": notify, "notices": records}))?;
            return Ok(Outcome::Success);
        }
        if notify.is_silent() {
            ui::say(format_args!("labq sends no notifications. To get some, {HOW_TO_SET_UP}."));
        } else {
            let on: Vec<_> = notify.on.iter().map(|topic| topic.name()).collect();
            let source = |name| match project.settings.notify.written_url() {
                Some(_) => "the URL in your configuration".to_owned(),
                None => format!("the URL in ${name}"),
            };
            let address = |to| match to {
                Recipient::Account => "your account, on clusters".to_owned(),
                Recipient::Address(address) => format!("{address}, on clusters"),
            };
            for (key, value) in [
                ("on", Some(on.join(", "))),
                ("command", notify.command),
                ("webhook", notify.webhook.map(source)),
                ("mail", notify.mail.map(address)),
            ] {
                if let Some(value) = value {
                    ui::result(format!("{key:8} {}", printable(&value)))?;
                }
            }
        }
        for record in &records[records.len().saturating_sub(MOST_RECORDS)..] {
            ui::result(format!("\n{} ago, {}", ui::age(record.at), printable(&record.title)))?;
            for delivery in &record.deliveries {
                ui::result(format!("  {}", outcome(delivery)))?;
            }
        }
        Ok(Outcome::Success)
    }

    fn test(&self, project: &Project, workspace: &Workspace) -> Result<Outcome> {
        let target = match &self.on {
            Some(on) => project.settings.target(on)?,
            None => None,
        };
        let message = message(project, workspace, target.as_ref())?;
        let outcomes = match &target {
            None => vec![(None, Ok(labq_node::notifier::deliver(&message, &Environment::own())))],
            Some(RemoteTarget { hosts, .. }) => {
                let names = hosts.iter().map(|host| Some(host.name()));
                names.zip(workspace.ssh.send_notification(hosts, &message)).collect()
            }
        };
        let mut rows = Vec::new();
        let mut went_well = true;
        for (host, deliveries) in outcomes {
            let unreached = |error: labq_store::Error| {
                vec![Delivery { by: "ssh".to_owned(), problem: Some(error.in_one_line()) }]
            };
            for delivery in deliveries.unwrap_or_else(unreached) {
                went_well &= delivery.problem.is_none();
                if !self.json {
                    let place = host.map(|host| format!("{host}: ")).unwrap_or_default();
                    ui::result(format!("{place}{}", outcome(&delivery)))?;
                }
                rows.push(json!({"host": host, "by": delivery.by, "problem": delivery.problem}));
            }
        }
        if self.json {
            ui::json(&json!({"deliveries": rows}))?;
        }
        Ok(if went_well { Outcome::Success } else { Outcome::Unsuccessful })
    }
}

/// Returns the test notification, with the ways in which it can be sent from the target.
fn message(
    project: &Project,
    workspace: &Workspace,
    target: Option<&RemoteTarget>,
) -> Result<Message> {
    let written = project.settings.notify.recordable();
    if written.is_silent() {
        return refuse("no notifications are set up", HOW_TO_SET_UP);
    }
    let url = url(&written)?;
    let own_config = target.and_then(|target| target.cluster.as_ref());
    let config = own_config.map(sites::profile).transpose()?.map(|profile| profile.config);
    let site =
        config.as_ref().map(|config| ClusterTraits { is_offline: config.internet == Some(false) });
    let Some(notify) = plan(&project.settings, site, &workspace.warnings) else {
        return refuse(
            "none of these notifications can be sent there",
            "`mail` needs --on with a cluster, and `webhook` needs the internet",
        );
    };
    let mail_jobs = config.map(|ClusterConfig { mut options, cluster, .. }| {
        if !options.mentions("time") {
            options.set("time", "5");
        }
        MailJobs { options: options.arguments(), cluster, own_job: None, is_leaving: false }
    });
    let name = project.root.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let notification = Notification::of_test(name, target_ops::name_of(target).to_owned());
    Ok(Message {
        notify,
        notification,
        url,
        secrets: Vec::new(),
        folder: project.root.clone(),
        mail_jobs,
    })
}

/// Says in words how one delivery went.
fn outcome(Delivery { by, problem }: &Delivery) -> String {
    printable(&match problem {
        None if by == "mail" => "mail: handed to Slurm".to_owned(),
        None => format!("{by}: delivered"),
        Some(problem) => format!("{by} failed: {problem}"),
    })
}

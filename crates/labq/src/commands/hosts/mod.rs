mod cluster;

use labq_core::config::RemoteTarget;
use labq_core::host::{Host, LOCAL_TARGET};
use labq_core::run::State;
use labq_core::text::{count, printable};
use labq_core::units::Size;
use labq_node::home::Home;
use labq_node::host_info::{GpuStatus, HostInfo};
use labq_node::sys;
use labq_ssh::LogoutProbe;
use labq_ssh::Ssh;
use serde_json::{Value as Json, json};

use crate::failure::{Outcome, Result, refuse};
use crate::project::Project;
use crate::ui;
use crate::workspace::Workspace;
pub use cluster::ClusterRow;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A target, or some of its hosts as TARGET:HOST,HOST [default: all, and this machine]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Also test whether runs would survive your logging out
    #[arg(long)]
    check: bool,
    /// Give up this project's runs on a host that will not come back, so that they can run again
    #[arg(long, value_name = "HOST", conflicts_with_all = ["targets", "check", "json"])]
    gone: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub struct Row {
    pub target: String,
    pub name: String,
    pub outlook: labq_store::Result<HostInfo>,
    survival: Option<LogoutProbe>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if let Some(host) = &self.gone {
            return declare_gone(host);
        }
        let mut project = Project::around_here()?;
        super::ludwig::workers::add_to_targets(&mut project);
        let (targets, ssh) = (project.targets(&self.targets)?, Ssh::new()?);
        let rows = rows(&project, &targets, &ssh, self.check)?;
        let clusters: Vec<_> =
            targets.iter().flatten().filter_map(|target| ClusterRow::look(&ssh, target)).collect();
        if self.json {
            let hosts: Vec<Json> = rows.iter().map(Row::to_json).collect();
            let clusters: Vec<Json> = clusters.iter().map(ClusterRow::to_json).collect();
            ui::json(&json!({"hosts": hosts, "clusters": clusters}))?;
        } else {
            rows.iter()
                .map(Row::to_text)
                .chain(clusters.iter().map(ClusterRow::to_text))
                .try_for_each(ui::result)?;
        }
        let is_unfit = |row: &Row| {
            matches!(row.survival, Some(LogoutProbe::Dies))
                || !row.outlook.as_ref().is_ok_and(|o| o.faults.is_empty())
        };
        Ok(
            if self.check
                && (rows.iter().any(is_unfit) || clusters.iter().any(|row| row.facts.is_err()))
            {
                Outcome::Unsuccessful
            } else {
                Outcome::Success
            },
        )
    }
}

pub fn rows(
    project: &Project,
    targets: &[Option<RemoteTarget>],
    ssh: &Ssh,
    tests_survival: bool,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    if targets.iter().any(Option::is_none) {
        let outlook = labq_node::host_info::gather(
            &Home::locate()?,
            &project.settings.local,
            project.root.clone(),
        );
        rows.push(Row {
            target: LOCAL_TARGET.into(),
            name: sys::host_name(),
            outlook: Ok(outlook),
            survival: None,
        });
    }
    let remote = targets.iter().flatten().filter(|target| target.cluster.is_none());
    let hosts: Vec<(&RemoteTarget, &Host)> =
        remote.flat_map(|t| t.hosts.iter().map(move |host| (t, host))).collect();
    let outlooks = ssh.look(
        &hosts.iter().map(|&(target, host)| (host, target.drive.as_ref())).collect::<Vec<_>>(),
    );
    let tested =
        hosts.iter().zip(&outlooks).filter(|(_, outlook)| tests_survival && outlook.is_ok());
    let mut survivals =
        ssh.test_survival(&tested.map(|(&(_, host), _)| host).collect::<Vec<_>>()).into_iter();
    for ((target, host), outlook) in hosts.into_iter().zip(outlooks) {
        let survival = outlook.as_ref().ok().and_then(|_| survivals.next());
        rows.push(Row {
            target: target.name.clone(),
            name: host.name().to_owned(),
            outlook,
            survival,
        });
    }
    Ok(rows)
}

fn declare_gone(host: &str) -> Result<Outcome> {
    let workspace = Workspace::around_here()?;
    let name = host.rsplit(':').next().unwrap_or(host);
    let Some(lost) = workspace.client.remote.declare_gone(name)? else {
        let message =
            format!("this project has nothing unfinished of yours on `{}`", printable(host));
        return refuse(message, "`labq status` shows where its runs are");
    };
    let next = if lost > 0 {
        " `labq run` starts them again; whatever it finishes after all is kept aside."
    } else {
        ""
    };
    ui::say(format_args!("{name} is gone, and with it {}.{next}", count(lost, "run")));
    Ok(Outcome::Success)
}

impl Row {
    fn warnings(&self) -> Vec<String> {
        let survival = match &self.survival {
            Some(LogoutProbe::Dies) => Some(
                "a test process did not survive a disconnect, so runs would not; tell its admin"
                    .to_owned(),
            ),
            Some(LogoutProbe::Untested(why)) => Some(format!(
                "cannot promise that runs survive a disconnect: for a second connection, {why}"
            )),
            Some(LogoutProbe::Survives) | None => None,
        };
        self.outlook.iter().flat_map(|outlook| outlook.warnings.clone()).chain(survival).collect()
    }

    fn to_text(&self) -> String {
        let title = ui::paint(ui::BOLD, format_args!("{}:{}", self.target, self.name));
        let bad = |word: &str, text: &str| {
            format!("  {} {}", ui::paint(ui::state_style(State::Failed), word), printable(text))
        };
        let outlook = match &self.outlook {
            Ok(outlook) => outlook,
            Err(error) => {
                return format!("{title}\n{}\n", bad("unreachable:", &error.in_one_line()));
            }
        };
        let mut lines = vec![format!("{title}  {}", ui::dim(vitals(outlook)))];
        if !outlook.gpus.is_empty() {
            let table = ui::table(
                &["GPU", "MODEL", "MEMORY", "BUSY", "HELD BY"],
                outlook.gpus.iter().map(gpu_cells),
            );
            lines.extend(table.lines().map(|line| format!("  {line}")));
        }
        lines.extend(
            (!outlook.waiting.is_empty())
                .then(|| format!("  waiting: {}", printable(&outlook.waiting.join(", ")))),
        );
        lines.extend(outlook.faults.iter().map(|fault| bad("unhealthy:", fault)));
        let warning = |text: &String| {
            format!(
                "  {} {}",
                ui::paint(ui::state_style(State::Unknown), "warning:"),
                printable(text)
            )
        };
        lines.extend(self.warnings().iter().map(warning));
        lines.extend(
            matches!(self.survival, Some(LogoutProbe::Survives))
                .then(|| "  runs survive a disconnect".to_owned()),
        );
        lines.join("\n") + "\n"
    }

    pub fn to_json(&self) -> Json {
        let outlook = self.outlook.as_ref().ok();
        let gpu = |GpuStatus { state, holder, outsider }: &GpuStatus| {
            let kind = match (holder, state.is_in_use()) {
                (Some(_), _) => "leased",
                (None, true) => "outside",
                (None, false) => "free",
            };
            json!({
                "index": state.gpu.index, "uuid": state.gpu.uuid, "model": state.gpu.name,
                "memory": state.gpu.memory, "memory_used": state.used, "utilization": state.utilization,
                "state": kind,
                "holder": holder.as_ref().map(|holder| &holder.person).or(outsider.as_ref()),
                "since": holder.as_ref().and_then(|holder| holder.since),
            })
        };
        let (state, cause) = match &self.outlook {
            Ok(outlook) if outlook.faults.is_empty() => ("ok", None),
            Ok(outlook) => ("unhealthy", Some(outlook.faults.join("; "))),
            Err(error) => ("unreachable", Some(error.in_one_line())),
        };
        let survives = self.survival.as_ref().filter(|s| !matches!(s, LogoutProbe::Untested(_)));
        json!({
            "target": self.target, "name": self.name, "state": state, "cause": cause,
            "cores": outlook.map(|o| o.cores), "load": outlook.and_then(|o| o.load),
            "memory": outlook.map(|o| o.memory), "memory_free": outlook.and_then(|o| o.free_memory),
            "disk": outlook.map(|o| o.disk_path.to_string_lossy()),
            "disk_free": outlook.and_then(|o| o.disk).map(|disk| disk.free),
            "driver": outlook.and_then(|o| o.driver.as_ref()),
            "gpus": outlook.iter().flat_map(|o| &o.gpus).map(gpu).collect::<Vec<_>>(),
            "waiting": outlook.map_or(&[][..], |o| &o.waiting),
            "warnings": self.warnings(),
            "survives_logout": survives.map(|survival| matches!(survival, LogoutProbe::Survives)),
        })
    }
}

pub fn vitals(outlook: &HostInfo) -> String {
    let HostInfo { cores, load, memory, free_memory, disk, driver, .. } = outlook;
    let parts = [
        Some(count(*cores, "core")),
        load.map(|load| format!("load {load:.1}")),
        Some(free_memory.map_or(format!("{memory} of memory"), |free| {
            format!("{free} of {memory} memory free")
        })),
        disk.map(|disk| format!("{} of disk free", disk.free)),
        driver.as_ref().map(|driver| format!("driver {}", printable(driver))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn gpu_cells(usage: &GpuStatus) -> Vec<String> {
    let state = &usage.state;
    vec![
        state.gpu.index.to_string(),
        printable(&state.gpu.name),
        memory(usage),
        state.utilization.map_or("?".to_owned(), |percent| format!("{percent}%")),
        holder(usage),
    ]
}

pub fn memory(GpuStatus { state, .. }: &GpuStatus) -> String {
    let size = |size: Option<Size>| size.map_or("?".to_owned(), |size| size.to_string());
    format!("{} of {}", size(state.used), size(state.gpu.memory))
}

pub fn holder(usage: &GpuStatus) -> String {
    match (&usage.holder, &usage.outsider) {
        (Some(holder), _) => {
            let since = holder.since.map(|since| format!(" for {}", ui::age(since)));
            format!("{}{}", printable(&holder.person), since.unwrap_or_default())
        }
        (None, _) if usage.is_free() => ui::paint(ui::state_style(State::Done), "free"),
        (None, Some(user)) => format!("{}, outside labq", printable(user)),
        (None, None) => "in use outside labq".to_owned(),
    }
}

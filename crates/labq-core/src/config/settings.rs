//! The `[targets.NAME]` tables.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::{self, Field, Table};
use super::notify::NotifySettings;
use super::{ConfigError, ConfigFile, cluster, keys};
use crate::UserError;
use crate::host::{Host, HostSettings, LOCAL_TARGET};
use crate::slurm::ClusterConfig;
use crate::text::{printable, suggest};

/// The settings in the user's `config.toml`. A project's `labq.toml` may have all but `name`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UserConfig {
    /// The user's name, which decides whose turn a run counts as, and who may cancel it.
    pub name: Option<String>,
    pub local: HostSettings,
    /// Where Ludwig's shared drive is mounted on this machine.
    pub drive: Option<String>,
    pub targets: BTreeMap<String, RemoteTarget>,
    pub notify: NotifySettings,
}

impl Host {
    fn read(field: &Field<'_>, settings: HostSettings) -> Result<Self, ConfigError> {
        let host = Self { address: field.string()?.to_owned(), settings };
        // The address becomes an argument of `ssh`, and a part of file names.
        if !is_plain_name(&host.address, "_-.@") || !is_plain_name(host.name(), "_-.") {
            let help = "write one name like \"hoff\" or \"me@hoff\"; a port goes in ~/.ssh/config";
            return Err(field.error("this is no host name", help));
        }
        Ok(host)
    }
}

/// A target other than `local`: some lab machines, or a Slurm cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RemoteTarget {
    pub name: String,
    pub hosts: Vec<Host>,
    /// A folder that all the hosts share.
    pub drive: Option<String>,
    /// Where this machine mounts `drive`.
    pub local_drive: Option<String>,
    /// Named groups of hosts.
    pub groups: BTreeMap<String, Vec<String>>,
    /// The Slurm settings, if the target is a cluster. Its login node is then the only host.
    pub cluster: Option<ClusterConfig>,
}

impl RemoteTarget {
    /// Returns the login node and the target's own Slurm settings, or `None` if it is not a
    /// cluster.
    pub fn login_node(&self) -> Option<(&Host, &ClusterConfig)> {
        self.hosts.first().zip(self.cluster.as_ref())
    }

    /// Returns the target with only some of its hosts or groups, given as `hoff,norman`.
    pub fn narrowed(&self, names: &str) -> Result<Self, UserError> {
        let mut wanted: Vec<&str> = Vec::new();
        for name in names.split(',') {
            match self.groups.get(name) {
                Some(members) => wanted.extend(members.iter().map(String::as_str)),
                None if self.hosts.iter().any(|host| host.name() == name) => wanted.push(name),
                None => {
                    let known = self
                        .hosts
                        .iter()
                        .map(Host::name)
                        .chain(self.groups.keys().map(String::as_str));
                    let message =
                        format!("{} has no host or group `{}`", self.name, printable(name));
                    return Err(UserError::new(message, suggest(name, known)));
                }
            }
        }
        let hosts = self.hosts.iter().filter(|host| wanted.contains(&host.name()));
        Ok(Self { hosts: hosts.cloned().collect(), ..self.clone() })
    }

    fn read(field: &Field<'_>) -> Result<Self, ConfigError> {
        if !is_plain_name(field.name, "_-") {
            return Err(
                field.key_error("this cannot name a target", "use letters, digits, `_` and `-`")
            );
        }
        let table = field.table()?;
        if let Some(login) = table.get("slurm") {
            return Self::read_cluster(field.name, &table, &login);
        } else if let Some(key) = ["site", "account", "partition"].iter().find_map(|k| table.get(k))
        {
            let help = "add slurm = \"LOGIN-HOST\", or slurm = \"local\" on the login node itself";
            return Err(key.key_error(format!("`{}` is for a Slurm target", key.name), help));
        }
        // `slurm` is listed too, so that it is suggested for a misspelling of it.
        table.check_names(
            &keys::LAB.keys().map(|key| key.name).chain(["slurm"]).collect::<Vec<_>>(),
        )?;
        let shared = HostSettings::read(&table)?;
        let mut hosts = Vec::<Host>::new();
        let mut seen = BTreeSet::new();
        for item in table.get("hosts").iter().flat_map(Field::one_or_more) {
            let host = Host::read(&item, shared.clone())?;
            if !seen.insert(host.name().to_owned()) {
                return Err(item.error(format!("{} is listed twice", host.name()), "remove one"));
            }
            hosts.push(host);
        }
        if hosts.is_empty() {
            let message = format!("the target `{}` has no hosts", field.name);
            return Err(field.key_error(
                message,
                "add hosts = [\"hoff\", \"norman\"], or slurm = \"LOGIN-HOST\"",
            ));
        }

        let names: Vec<String> = hosts.iter().map(|host| host.name().to_owned()).collect();
        let unknown = |name: &str| {
            UserError::new(
                format!("`{name}` is not in `hosts`"),
                suggest(name, names.iter().map(String::as_str)),
            )
        };
        for host_field in table.subtable("host")?.iter().flat_map(Table::fields) {
            let host = hosts.iter_mut().find(|host| host.name() == host_field.name);
            let host = host.ok_or_else(|| host_field.wrap_key_error(unknown(host_field.name)))?;
            host_field.table()?.check_keys(&keys::HOST)?;
            host.settings = HostSettings::read(&host_field.table()?)?.or(shared.clone());
        }
        let mut groups = BTreeMap::new();
        for group in table.subtable("groups")?.iter().flat_map(Table::fields) {
            let member = |item: &Field<'_>| match item.string()? {
                name if names.iter().any(|known| known == name) => Ok(name.to_owned()),
                name => Err(item.wrap_error(unknown(name))),
            };
            let members = group.one_or_more().iter().map(member).collect::<Result<Vec<_>, _>>()?;
            if members.is_empty() {
                return Err(group.error("this group is empty", "list some of the `hosts`"));
            }
            groups.insert(group.name.to_owned(), members);
        }
        let drive = table.string("drive")?;
        let local_drive = table.string("local_drive")?;
        Ok(Self { name: field.name.to_owned(), hosts, drive, local_drive, groups, cluster: None })
    }

    fn read_cluster(name: &str, table: &Table<'_>, login: &Field<'_>) -> Result<Self, ConfigError> {
        if let Some(hosts) = table.get("hosts") {
            let help = "keep `slurm` for a cluster, or `hosts` for machines with no scheduler";
            return Err(hosts.key_error("a target has either `slurm` or `hosts`", help));
        }
        table.check_keys(&keys::CLUSTER)?;
        Ok(Self {
            name: name.to_owned(),
            hosts: vec![Host::read(login, HostSettings::read(table)?)?],
            cluster: Some(cluster::read(table)?),
            ..Self::default()
        })
    }
}

fn is_plain_name(name: &str, punctuation: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

impl HostSettings {
    fn read(table: &Table<'_>) -> Result<Self, ConfigError> {
        let percent = |field: Field<'_>| {
            let number = field.to_value()?.to_string().trim_end_matches('%').trim().parse().ok();
            number.filter(|number| (1..=100).contains(number)).ok_or_else(|| {
                field.error(
                    "`max_full` must be from 1 to 100 percent",
                    "write it like max_full = 90",
                )
            })
        };
        Ok(Self {
            slots: table.number("slots", 1)?,
            cpus: table.number("cpus", 1)?,
            memory: table.parsed("memory")?,
            python: table.string("python")?,
            max_full: table.get("max_full").map(percent).transpose()?,
            ample_space: table.parsed("ample_space")?,
            activate: table.string("activate")?.map(|lines| lines.replace("\r\n", "\n")),
            binary: table.string("binary")?,
            work: table.string("work")?,
            fast: table.string("fast")?,
            cache_size: table.parsed("cache_size")?,
            cron: table.flag("cron")?,
        })
    }

    fn or(self, fallback: Self) -> Self {
        Self {
            slots: self.slots.or(fallback.slots),
            cpus: self.cpus.or(fallback.cpus),
            memory: self.memory.or(fallback.memory),
            python: self.python.or(fallback.python),
            max_full: self.max_full.or(fallback.max_full),
            ample_space: self.ample_space.or(fallback.ample_space),
            activate: self.activate.or(fallback.activate),
            binary: self.binary.or(fallback.binary),
            work: self.work.or(fallback.work),
            fast: self.fast.or(fallback.fast),
            cache_size: self.cache_size.or(fallback.cache_size),
            cron: self.cron.or(fallback.cron),
        }
    }
}

impl UserConfig {
    /// Reads the user's `config.toml`, or the file of a Ludwig drive.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let document = fields::parse(text)?;
        let top = Table::top(&document);
        top.check_keys(&keys::CONFIG)?;
        Ok(Self { name: top.string("name")?, ..Self::read(&top, ConfigFile::User)? })
    }

    pub(super) fn read(top: &Table<'_>, file: ConfigFile) -> Result<Self, ConfigError> {
        let mut settings = Self { notify: NotifySettings::read(top, file)?, ..Self::default() };
        for field in top.subtable("targets")?.iter().flat_map(Table::fields) {
            if field.name == LOCAL_TARGET {
                let local = field.table()?;
                local.check_keys(&keys::LOCAL)?;
                settings.local = HostSettings::read(&local)?;
                settings.drive = local.string("drive")?;
            } else {
                settings.targets.insert(field.name.to_owned(), RemoteTarget::read(&field)?);
            }
        }
        Ok(settings)
    }

    /// Fills in from `fallback` whatever is not set here. A target is taken whole, and not merged.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            name: self.name.or(fallback.name),
            local: self.local.or(fallback.local),
            drive: self.drive.or(fallback.drive),
            targets: fallback.targets.into_iter().chain(self.targets).collect(),
            notify: self.notify.or(fallback.notify),
        }
    }

    /// Looks up `TARGET` or `TARGET:HOST,HOST`. Returns `None` for this machine.
    pub fn target(&self, text: &str) -> Result<Option<RemoteTarget>, UserError> {
        let (name, hosts) =
            text.split_once(':').map_or((text, None), |(name, hosts)| (name, Some(hosts)));
        if let Some(target) = self.targets.get(name) {
            return match hosts {
                Some(hosts) => target.narrowed(hosts).map(Some),
                None => Ok(Some(target.clone())),
            };
        }
        if text == LOCAL_TARGET {
            return Ok(None);
        }
        let has_host = |target: &&RemoteTarget| target.hosts.iter().any(|host| host.name() == name);
        let help = match self.targets.values().find(has_host) {
            Some(target) => format!("it is a host: write {}:{name}", target.name),
            None if self.targets.is_empty() => {
                "describe it in ~/.config/labq/config.toml, as [targets.NAME] with hosts = [\"…\"] or slurm = \"…\""
                    .to_owned()
            }
            None => suggest(name, self.targets.keys().map(String::as_str).chain([LOCAL_TARGET])),
        };
        Err(UserError::new(format!("there is no target `{}`", printable(text)), help))
    }
}

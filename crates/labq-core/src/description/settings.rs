use super::Mistake;
use super::fields::{self, Table};
use crate::units::Size;

/// `[targets.local]`: what labq may use on this machine.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub slots: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub python: Option<String>,
    /// Where Ludwig's shared drive is mounted.
    pub drive: Option<String>,
}

impl Settings {
    /// Reads the user's `config.toml`.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let document = fields::parse(text)?;
        let top = Table::top(&document);
        top.check_keys(&["targets"])?;
        Self::read(&top)
    }

    pub(super) fn read(top: &Table<'_>) -> Result<Self, Mistake> {
        let Some(targets) = top.subtable("targets")? else { return Ok(Self::default()) };
        if let Some(other) = targets.fields().find(|target| target.name != "local") {
            return Err(other.key_mistake(
                "this version of labq has only the target `local`",
                format!("remove [targets.{}], or upgrade labq", other.name),
            ));
        }
        let Some(local) = targets.subtable("local")? else { return Ok(Self::default()) };
        local.check_keys(&["slots", "cpus", "memory", "python", "drive"])?;
        Ok(Self {
            slots: local.number("slots", 1)?,
            cpus: local.number("cpus", 1)?,
            memory: local.parsed("memory")?,
            python: local.string("python")?,
            drive: local.string("drive")?,
        })
    }

    /// These settings, with `fallback`'s wherever they are silent.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            slots: self.slots.or(fallback.slots),
            cpus: self.cpus.or(fallback.cpus),
            memory: self.memory.or(fallback.memory),
            python: self.python.or(fallback.python),
            drive: self.drive.or(fallback.drive),
        }
    }
}

//! `labq import`.

use std::path::{Path, PathBuf};

use labq_advice::sbatch::import::{self, ImportedJob};
use labq_core::config::ProjectConfig;
use labq_core::encoding::decode;
use labq_core::job::check_job_name;
use labq_core::text::printable;
use labq_store::files;

use crate::failure::{Outcome, Result, refuse};
use crate::project::{self, DESCRIPTION_FILE, toml_file};
use crate::{script_file, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A Slurm batch script
    script: PathBuf,
    /// The job's name [default: the script's --job-name, or else its file's name]
    #[arg(long, value_name = "JOB")]
    name: Option<String>,
    /// Print the job, and leave labq.toml as it is
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if let Some(name) = &self.name {
            check_job_name(name)?;
        }
        let script = script_file::read(&self.script)?;
        let root = project::find_root()?;
        let here = project::here()?;
        let full = self.script.canonicalize().unwrap_or_else(|_| here.join(&self.script));
        let location = import::ScriptLocation {
            script: &full.strip_prefix(&root).unwrap_or(&full).to_string_lossy(),
            folder: &here.strip_prefix(&root).unwrap_or(Path::new("")).to_string_lossy(),
            spellings: &spellings(&here),
        };
        let job = import::job(&script, location, self.name.as_deref())?;
        let path = root.join(DESCRIPTION_FILE);
        if self.dry_run {
            ui::result(job.toml.trim_end())?;
        } else {
            add(&path, &job)?;
        }
        for line in &job.left_out {
            ui::warn(format_args!("not carried over: {line}"));
        }
        for line in &job.cautions {
            ui::warn(line);
        }
        if !self.dry_run {
            let (name, path) = (&job.name, ui::path(&path));
            ui::say(format_args!("Added {name} to {path}. Look with `labq run --dry-run {name}`."));
        }
        Ok(Outcome::Success)
    }
}

/// Returns the ways in which a script may write a folder's path, such as with `~` or `$HOME`.
fn spellings(folder: &Path) -> Vec<String> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let inside = home.and_then(|home| folder.strip_prefix(home).ok());
    let short = inside
        .into_iter()
        .flat_map(|rest| ["~", "$HOME", "${HOME}"].map(|home| Path::new(home).join(rest)));
    short.chain([folder.to_owned()]).map(|path| path.to_string_lossy().into_owned()).collect()
}

/// Appends a job to `labq.toml`, in that file's encoding and with its line ends.
fn add(path: &Path, job: &ImportedJob) -> Result<()> {
    let read = |text: &str| Ok((ProjectConfig::parse(text)?, text.to_owned()));
    let Some((config, text)) = toml_file::read(path, read)? else {
        return Ok(files::real_fs().replace(path, job.toml.as_bytes())?);
    };
    if config.sweeps.iter().any(|sweep| sweep.job.name == job.name) {
        return refuse(
            format!("{} has a job named `{}` already", ui::path(path), job.name),
            "give this one another with --name",
        );
    }
    let gap = match text.as_str() {
        "" => "",
        _ if text.ends_with('\n') => "\n",
        _ => "\n\n",
    };
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let addition = format!("{gap}{}", job.toml).replace('\n', line_end);
    if let Err(error) = ProjectConfig::parse(&format!("{text}{addition}")) {
        return refuse(
            format!(
                "the job does not fit into {}: {}",
                ui::path(path),
                printable(&error.to_string())
            ),
            "print it with --dry-run, and add it by hand",
        );
    }
    let mut bytes = fs_err::read(path)?;
    bytes.extend(decode(&bytes).encode(&addition));
    script_file::rewrite(path, &bytes)
}

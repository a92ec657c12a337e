//! `labq import`.

use std::path::{Path, PathBuf};

use labq_advice::sbatch::import::ImportedJob;
use labq_core::config::ProjectConfig;
use labq_core::encoding::decode;
use labq_core::job::check_job_name;
use labq_core::text::printable;
use labq_store::files;

use crate::failure::{Outcome, Result, refuse};
use crate::project::{self, DESCRIPTION_FILE, toml_file};
use crate::{batch_import, script_file, ui};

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
        let root = project::find_root()?;
        let job = batch_import::read_job(&self.script, &root, self.name.as_deref())?;
        let path = root.join(DESCRIPTION_FILE);
        if self.dry_run {
            ui::result(job.toml.trim_end())?;
        } else {
            add(&path, &job)?;
        }
        batch_import::warnings(&job).for_each(ui::warn);
        batch_import::links_note(&job).into_iter().for_each(ui::say);
        if !self.dry_run {
            let (name, path) = (&job.name, ui::path(&path));
            let settings = project::user_settings().unwrap_or_default();
            let on = project::first_cluster(&settings).map(|name| format!(" --on {name}"));
            let look = format!("labq run --dry-run {name}{}", on.unwrap_or_default());
            ui::say(format_args!("Added {name} to {path}. Look with `{look}`."));
        }
        Ok(Outcome::Success)
    }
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

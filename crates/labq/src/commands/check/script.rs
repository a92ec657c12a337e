//! The part of `labq check` that checks batch scripts. The rules are in `labq_advice::sbatch`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labq_advice::sbatch::{Release, Script, ScriptContext};
use labq_advice::sites;
use labq_core::config::SiteProfile;
use labq_core::slurm::ClusterConfig;
use labq_core::text::{first_few, printable, suggest};
use labq_store::files;

use super::report::{Checked, Source};
use crate::failure::{Result, refuse};
use crate::script_file::{ask_bash, printable_path, read, rewrite};
use crate::ui;
use crate::value_parsers::with_help;

#[derive(Debug, clap::Args)]
#[group(id = "script")]
pub struct Args {
    /// Slurm batch scripts to check
    #[arg(value_name = "SCRIPT")]
    scripts: Vec<PathBuf>,
    /// Hold the scripts to this site's rules too, such as narval or csd3
    #[arg(long, value_name = "NAME", requires = "scripts")]
    site: Option<String>,
    /// The release of Slurm that will read them, such as 23.11 [default: any]
    #[arg(long, value_name = "RELEASE", requires = "scripts", value_parser = with_help::<Release>)]
    slurm: Option<Release>,
    /// Make the safe changes in the scripts, and report what is left
    #[arg(long, requires = "scripts")]
    fix: bool,
}

impl Args {
    /// Checks each of the named scripts, and fixes it if that was asked for.
    pub fn check(&self) -> Result<Vec<Checked>> {
        let site = self.site.as_deref().map(profile).transpose()?;
        // All are read first, so that a mistyped name leaves every file as it was.
        let scripts = self.scripts.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let checked = |(path, script): (&PathBuf, _)| self.check_one(path, script, site.as_ref());
        self.scripts.iter().zip(scripts).map(checked).collect()
    }

    fn check_one(
        &self,
        path: &Path,
        mut script: Script,
        site: Option<&SiteProfile>,
    ) -> Result<Checked> {
        // People submit from the script's folder, or from the one above it.
        let is_folder =
            |folder: &str| Path::new(folder).is_dir() || files::parent(path).join(folder).is_dir();
        let context =
            ScriptContext { release: self.slurm, site, is_folder: &is_folder, ask_bash: &ask_bash };
        if self.fix {
            let (fixed, fixed_findings) = script.fixed(context);
            if !fixed_findings.is_empty() {
                rewrite(path, fixed.bytes())?;
                let codes: BTreeSet<_> =
                    fixed_findings.iter().map(|finding| finding.code).collect();
                ui::say(format_args!("Fixed {}: {}.", printable_path(path), first_few(codes, 10)));
            }
            script = fixed;
        }
        let source = Source { path: path.display().to_string(), text: script.text().to_owned() };
        Ok(Checked { source: Some(source), findings: script.check(context) })
    }
}

fn profile(name: &str) -> Result<SiteProfile> {
    let (name, names) = (name.to_lowercase(), sites::names());
    if !names.contains(&name) {
        let help = suggest(&name, names.iter().map(String::as_str));
        return refuse(format!("labq has no profile of a site `{}`", printable(&name)), help);
    }
    Ok(sites::profile(&ClusterConfig { site: Some(name), ..ClusterConfig::default() })?)
}

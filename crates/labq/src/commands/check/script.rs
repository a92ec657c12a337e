//! Reading and rewriting batch scripts. The rules are in `labq_advice::sbatch`.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use labq_advice::sbatch::{MAX_BYTES, Release, Script, ScriptContext};
use labq_advice::sites;
use labq_core::config::SiteProfile;
use labq_core::slurm::ClusterConfig;
use labq_core::text::{first_few, printable, suggest};
use labq_core::units::Size;
use labq_store::files;

use super::report::{Checked, Source};
use crate::commands::with_help;
use crate::failure::{Result, refuse};
use crate::ui;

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
    pub fn check(&self) -> Result<Vec<Checked>> {
        let site = self.site.as_deref().map(profile).transpose()?;
        // All are read first, so that a mistyped name leaves every file as it was.
        let scripts = self.scripts.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let checked = |(path, script): (&PathBuf, _)| self.one(path, script, site.as_ref());
        self.scripts.iter().zip(scripts).map(checked).collect()
    }

    fn one(&self, path: &Path, mut script: Script, site: Option<&SiteProfile>) -> Result<Checked> {
        // People submit from the script's folder, or from the one above it.
        let is_folder =
            |folder: &str| Path::new(folder).is_dir() || files::parent(path).join(folder).is_dir();
        let setting = ScriptContext { release: self.slurm, site, is_folder: &is_folder };
        if self.fix {
            let (fixed, answered) = script.fixed(setting);
            if !answered.is_empty() {
                rewrite(path, fixed.bytes())?;
                let codes: BTreeSet<_> = answered.iter().map(|finding| finding.code).collect();
                ui::say(format_args!("Fixed {}: {}.", named(path), first_few(codes, 10)));
            }
            script = fixed;
        }
        let source = Source { path: path.display().to_string(), text: script.text().to_owned() };
        Ok(Checked { source: Some(source), findings: script.check(setting) })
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

fn named(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Stops just past the limit, since a pipe or a device may have no end.
pub fn read(path: &Path) -> Result<Script> {
    let (mut bytes, mut is_pipe) = (Vec::new(), false);
    let mut read_all = || -> io::Result<usize> {
        let file = files::open_at_once(path)?;
        is_pipe = file.metadata()?.file_type().is_fifo();
        // A pipe's writer may be slow. One that has no writer ends at once.
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes)
    };
    if let Err(error) = read_all() {
        let message = format!("cannot read {}: {}", named(path), error.kind());
        return refuse(message, "name a batch script that you can read");
    }
    if is_pipe && bytes.is_empty() {
        let message = format!("{} is a pipe that nothing writes to", named(path));
        return refuse(message, "name the script itself");
    }
    if bytes.len() as u64 > MAX_BYTES {
        return refuse(
            format!("{} is over {}, too large for a batch script", named(path), Size(MAX_BYTES)),
            "name the script itself, and keep data in files of its own",
        );
    }
    Ok(Script::new(bytes))
}

/// Replaces a file in one step, behind any link to it and with its mode.
pub fn rewrite(path: &Path, content: &[u8]) -> Result<()> {
    let replace = || {
        let real = path.canonicalize()?;
        let old = real.metadata()?;
        if !old.is_file() || old.permissions().readonly() {
            return Err(io::Error::other("it is read-only, or no plain file"));
        }
        let mut new = tempfile::NamedTempFile::new_in(files::parent(&real))?;
        new.write_all(content)?;
        // Only root can keep another's ownership, but a lab's group should stay where it can.
        let own = |user| std::os::unix::fs::fchown(new.as_file(), user, Some(old.gid()));
        let _ = own(Some(old.uid())).or_else(|_| own(None));
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        new.persist(&real).map(drop).map_err(io::Error::from)
    };
    replace().or_else(|error| {
        let help = "make it and its folder writable, or work on a copy";
        refuse(format!("cannot change {}: {error}", named(path)), help)
    })
}

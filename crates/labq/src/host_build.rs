//! Builds a static labq for Linux hosts, from the source of this one.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use labq_core::UserError;
use labq_node::sys;
use labq_ssh::linux_binaries;
use labq_store::files;

use crate::failure::{CliError, Result};

/// The script in the source that chooses the toolchain.
const SCRIPT: &str = "scripts/for-linux";

/// Builds the binary, and returns the path at which labq will look for it.
pub fn build(architecture: &str) -> Result<PathBuf> {
    let kept = linux_binaries::built_path(architecture)?;
    if which::which("cargo").is_err() {
        let help = "install Rust from https://rustup.rs, or install the wheel of a release";
        return Err(UserError::new("building labq needs cargo, which is not on PATH", help).into());
    }
    let scratch = tempfile::Builder::new().prefix("labq-build-").tempdir()?;
    let built = compile(&source(scratch.path())?, architecture)?;

    fs_err::create_dir_all(files::parent(&kept))?;
    let copy = files::real_fs().scratch_name_in(files::parent(&kept));
    files::copy_file(&built, copy.path())?;
    files::sync(copy.path())?;
    fs_err::rename(copy.path(), &kept)?;
    Ok(kept)
}

/// Returns the folder with the source. That which pip installed is unpacked in `scratch`.
/// `cargo install` leaves the source where it was.
fn source(scratch: &Path) -> Result<PathBuf> {
    let archive = linux_binaries::shared_folder()?.join("source.tar.gz");
    if archive.is_file() {
        let unpacked = Command::new("tar").arg("-xzf").arg(&archive).current_dir(scratch).status();
        if !unpacked.is_ok_and(|status| status.success()) {
            let message = format!("tar could not unpack {}", archive.display());
            return Err(failure(message, "make room in TMPDIR, or install labq again"));
        }
        return Ok(scratch.to_owned());
    }
    let workspace = files::parent(files::parent(Path::new(env!("CARGO_MANIFEST_DIR"))));
    // Since the build, somebody else may have made a folder of that name.
    if workspace.join(SCRIPT).metadata().is_ok_and(|script| script.uid() == sys::user_id()) {
        return Ok(workspace.to_owned());
    }
    Err(UserError::new(
        format!("the source of this labq is no longer in {}", workspace.display()),
        "install labq again with pip, from its source or from the wheel of a release",
    )
    .into())
}

/// Runs cargo, which shows its progress, and returns the binary that it made.
fn compile(source: &Path, architecture: &str) -> Result<PathBuf> {
    let output = Command::new("sh")
        .args([SCRIPT, architecture, "cargo", "rustc", "--locked", "--release"])
        .args(["--package", "labq", "--bin", "labq", "--message-format=json-render-diagnostics"])
        .current_dir(source)
        .stderr(Stdio::inherit())
        .output()?;
    let built = String::from_utf8_lossy(&output.stdout).lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    });
    built.ok_or_else(|| {
        let help = "mend what is reported above, or install the wheel of a release";
        failure(format!("the build for {architecture} failed"), help)
    })
}

fn failure(message: String, help: &str) -> CliError {
    CliError::Runtime(UserError::new(message, help).into())
}

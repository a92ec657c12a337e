//! The static binaries for Linux hosts on which this labq cannot run. A release's wheel carries
//! them, and `labq build-for` makes them.

use std::path::PathBuf;

use labq_node::home::{Home, build_name};
use labq_node::sys;
use labq_store::{Result, files};

/// The processors for which there can be such a binary, as `uname -m` names them.
pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// Returns which of [`ARCHITECTURES`] a host has, from its `uname -sm`.
pub(crate) fn architecture_of(platform: &str) -> Option<&'static str> {
    ARCHITECTURES.into_iter().find(|&known| platform.strip_prefix("Linux ") == Some(known))
}

/// Returns the binary that this machine has for an architecture.
pub(crate) fn find(architecture: &str) -> Option<PathBuf> {
    let name = file_name(architecture);
    let places = [
        built_path(architecture).ok(),
        shared_folder().ok().map(|folder| folder.join(&name)),
        own_folder().ok().map(|folder| folder.join(&name)),
    ];
    places.into_iter().flatten().find(|path| path.is_file())
}

/// Returns where `labq build-for` keeps its binary. Each build of labq has its own, so that an
/// upgrade does not send old code.
pub fn built_path(architecture: &str) -> Result<PathBuf> {
    let build = build_name(&sys::own_binary()?)?;
    Ok(Home::locate()?.root().join("for-hosts").join(build).join(file_name(architecture)))
}

/// Returns the folder in which pip installs the other files of labq's wheel.
pub fn shared_folder() -> Result<PathBuf> {
    Ok(files::parent(&own_folder()?).join("share/labq"))
}

/// Returns the folder of this binary, and not that of a link to it, such as pipx makes.
fn own_folder() -> Result<PathBuf> {
    Ok(files::parent(&fs_err::canonicalize(std::env::current_exe()?)?).to_owned())
}

fn file_name(architecture: &str) -> String {
    format!("labq-linux-{architecture}")
}

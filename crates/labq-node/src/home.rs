//! Where labq keeps one user's state on one machine.

use std::env;
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use fs_err as fs;
use labq_core::run::ProcessId;
use labq_core::{UserError, short_hash};
use labq_engine::HomePaths;
use labq_engine::spool::Spool;
use labq_store::Result;
use labq_store::files;

use crate::machine::name;
use crate::{VERSION, processes, sys};

/// How long an unused binary is kept. Another client may have pinned a binary that it has yet to
/// name in a queue entry.
const KEEP_UNUSED_BINARY: Duration = Duration::from_secs(24 * 3600);

/// The longest usable path of the runtime folder. A socket's path has at most 104 bytes, of which
/// its name and what `ssh` adds to it take 40.
const MAX_RUNTIME_PATH: usize = 60;

/// The `LABQ_HOME` folder on this machine.
#[derive(Debug, Clone)]
pub struct Home(HomePaths);

impl std::ops::Deref for Home {
    type Target = HomePaths;

    fn deref(&self) -> &HomePaths {
        &self.0
    }
}

impl Home {
    /// Finds the folder from `LABQ_HOME`, `XDG_STATE_HOME` or `HOME`, without making it.
    pub fn locate() -> Result<Self> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = variable("LABQ_HOME")
            .or_else(|| Some(variable("XDG_STATE_HOME")?.join("labq")))
            .or_else(|| Some(variable("HOME")?.join(".local/state/labq")))
            .ok_or_else(|| {
                UserError::new("there is no home folder for labq's state", "set HOME or LABQ_HOME")
            })?;
        let root = resolve(&std::path::absolute(root)?);
        static NAME: OnceLock<String> = OnceLock::new();
        let name = NAME.get_or_init(|| name::find(&HomePaths::hosts_in(&root)));
        Ok(Self(HomePaths::new(root, name)))
    }

    /// Returns the random name that tells this user's machine from their others, and makes one at
    /// first use.
    pub fn identity(&self) -> Result<String> {
        if let Some(known) = self.known_identity(files::real_fs()) {
            return Ok(known);
        }
        let new = files::unique_token();
        fs::create_dir_all(self.root())?;
        files::real_fs().replace(&self.identity_file(), new.as_bytes())?;
        Ok(new)
    }

    /// Returns the key for hashes of what may be secret, and makes one at first use. It lies in this
    /// host's private folder.
    pub fn hashing_key(&self) -> Result<Vec<u8>> {
        let file = self.host_folder().join("hashing-key");
        if !files::exists(&file) {
            self.create()?;
            let mut key = [0; 32];
            fs::File::open("/dev/urandom")?.read_exact(&mut key)?;
            files::real_fs().replace(&file, &key)?;
        }
        Ok(fs::read(file)?)
    }

    /// Returns the path of the file that identifies the agent's process.
    pub(crate) fn agent_file(&self) -> PathBuf {
        self.host_folder().join("agent.json")
    }

    /// Returns the agent that last started and did not stop cleanly. It may be dead.
    pub(crate) fn last_agent(&self) -> Option<ProcessId> {
        files::real_fs().read_json(&self.agent_file()).ok()
    }

    pub(crate) fn live_agent(&self) -> Option<ProcessId> {
        self.last_agent().filter(processes::is_alive)
    }

    /// Makes this host's folder. Only the user can look inside, since queue entries describe their
    /// submitter.
    pub(crate) fn create(&self) -> Result<()> {
        fs::create_dir_all(files::parent(self.host_folder()))?;
        create_private(self.host_folder())?;
        name::mark(self.host_folder());
        Ok(fs::create_dir_all(self.spool())?)
    }

    pub(crate) fn socket(&self) -> Result<PathBuf> {
        Ok(runtime_folder()?.join(format!(
            "{}.sock",
            short_hash(self.host_folder().as_os_str().as_encoded_bytes())
        )))
    }

    /// Returns a copy of the running binary that no upgrade touches, and makes it if it is missing.
    pub(crate) fn pin_binary(&self, spool: &Spool) -> Result<PathBuf> {
        let own = sys::own_binary()?;
        let folder = self.host_folder().join("bin").join(build_name(&own)?);
        let pinned = folder.join("labq");
        if !files::exists(&pinned) {
            self.create()?;
            self.drop_unused_binaries(spool)?;
            copy_binary(&pinned)?;
        }
        Ok(pinned)
    }

    fn drop_unused_binaries(&self, spool: &Spool) -> Result<()> {
        let used = spool.binaries()?;
        for folder in files::entries(&self.host_folder().join("bin"))? {
            let age = folder.metadata()?.modified()?.elapsed().unwrap_or_default();
            let is_used = used.iter().any(|binary| binary.starts_with(folder.path()));
            if age > KEEP_UNUSED_BINARY && !is_used {
                // A binary that stays costs only its space.
                let _ = files::remove(&folder.path());
            }
        }
        Ok(())
    }
}

/// Returns the name under which this machine has its queue. It is the host name, or an earlier one.
pub fn machine_name() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        Home::locate().map_or_else(|_| sys::host_name(), |home| home.host_name().to_owned())
    });
    NAME.clone()
}

/// Copies the running binary to a path, unless one is there.
pub(crate) fn copy_binary(to: &Path) -> Result<()> {
    if !files::exists(to) {
        fs::create_dir_all(files::parent(to))?;
        let copy = files::real_fs().scratch_name_in(files::parent(to));
        files::copy_file(&sys::own_binary()?, copy.path())?;
        files::sync(copy.path())?;
        fs::rename(copy.path(), to)?;
    }
    Ok(())
}

/// Returns a private folder for sockets and locks, on a local disk. It is not `XDG_RUNTIME_DIR`,
/// which is deleted at logout.
pub fn runtime_folder() -> Result<PathBuf> {
    let named = env::var_os("LABQ_RUNTIME_DIR").and_then(|folder| std::path::absolute(folder).ok());
    private_folder(
        named
            .filter(|folder| folder.as_os_str().len() <= MAX_RUNTIME_PATH)
            .unwrap_or_else(usual_runtime_folder),
    )
}

/// Returns the path in the runtime folder for a socket or a lock about something with this name.
pub fn runtime_file(name: &str, extension: &str) -> Result<PathBuf> {
    Ok(runtime_folder()?.join(format!("{}.{extension}", short_hash(name))))
}

/// Returns a private folder on a local disk that, unlike the runtime folder, outlasts a reboot.
pub(crate) fn lasting_folder() -> Result<PathBuf> {
    private_folder(format!("/var/tmp/labq-{}", sys::user_id()).into())
}

pub(crate) fn usual_runtime_folder() -> PathBuf {
    format!("/tmp/labq-{}", sys::user_id()).into()
}

/// Makes a folder, and checks that only this user can open it.
pub(crate) fn private_folder(folder: PathBuf) -> Result<PathBuf> {
    create_private(&folder)?;
    let metadata = fs::symlink_metadata(&folder)?;
    if !metadata.is_dir() || metadata.uid() != sys::user_id() || metadata.mode() & 0o077 != 0 {
        return Err(UserError::new(
            format!("{} is not a folder that only you can open", folder.display()),
            "make it yours with mode 700, or name another in LABQ_RUNTIME_DIR",
        )
        .into());
    }
    Ok(folder)
}

/// Returns a name that tells builds apart, even those of one version.
pub fn build_name(binary: &Path) -> Result<String> {
    let metadata = fs::metadata(binary)?;
    Ok(format!(
        "{VERSION}-{}",
        short_hash(format!("{} {:?}", metadata.len(), metadata.modified()?))
    ))
}

/// Resolves the links in the part of a path that exists, so that one folder has one name.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}

fn create_private(folder: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| {
        std::io::Error::new(error.kind(), format!("cannot create {}: {error}", folder.display()))
    })
}

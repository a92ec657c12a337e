//! The errors of the store, and the version of the stored format.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use labq_core::UserError;

/// The version of all that is stored. It is raised when an earlier release would misread any of it.
pub const FORMAT: u32 = 1;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a store has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] UserError),
    /// A host or a device cannot do it now, through no fault of the request.
    #[error(transparent)]
    Unavailable(UserError),
    #[error("cannot understand {}: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} is in format {format}, and this labq reads up to {FORMAT}", path.display())]
    Newer { path: PathBuf, format: u32 },
}

impl Error {
    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub fn is_newer(&self) -> bool {
        matches!(self, Self::Newer { .. })
    }

    pub fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Io(error) if is_out_of_space(error))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == ErrorKind::NotFound)
    }

    /// Whether access was refused. That may pass, as when a Kerberos ticket is renewed.
    pub fn is_denied(&self) -> bool {
        // Linux's EKEYEXPIRED has no kind of its own.
        let is_expired = |error: &io::Error| error.to_string().contains("Key has expired");
        matches!(self, Self::Io(error) if error.kind() == ErrorKind::PermissionDenied || is_expired(error))
    }

    /// Returns what the user should do next.
    pub fn help(&self) -> &str {
        match self {
            Self::Refused(error) | Self::Unavailable(error) => &error.help,
            Self::Damaged { .. } => "repair that file, or move its folder out of the way",
            Self::Newer { .. } => "upgrade labq",
            _ if self.is_denied() => {
                "check the owner and the permissions of that path; if it worked before and is on a \
                 network drive, a Kerberos ticket has likely expired, and `kinit` renews it"
            }
            Self::Io(error) => match error.kind() {
                ErrorKind::StorageFull => "the disk is full: free some space, then try again",
                ErrorKind::QuotaExceeded => {
                    "your disk quota is used up: free some space, then try again"
                }
                ErrorKind::ReadOnlyFilesystem => "use a disk that can be written to",
                ErrorKind::ResourceBusy => "close the program that uses it, then try again",
                _ => "check that path, then try again",
            },
        }
    }

    /// Returns the cause and the next step as one line, for a record.
    pub fn in_one_line(&self) -> String {
        format!("{self}; {}", self.help())
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether a rename or a create lost to something that is there already.
pub fn is_taken(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty)
}

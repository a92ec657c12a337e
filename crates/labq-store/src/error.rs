use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use labq_core::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot understand {}: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
}

impl Error {
    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Io(error) if is_out_of_space(error))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == ErrorKind::NotFound)
    }

    /// The next step.
    pub fn help(&self) -> &str {
        match self {
            Self::Refused(refusal) => &refusal.help,
            Self::Damaged { .. } => "repair that file, or move its folder out of the way",
            Self::Io(error) => match error.kind() {
                ErrorKind::StorageFull => "the disk is full: free some space, then try again",
                ErrorKind::QuotaExceeded => {
                    "your disk quota is used up: free some space, then try again"
                }
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                    "check the owner and the permissions of that path"
                }
                _ => "check that path, then try again",
            },
        }
    }

    /// The cause and the next step, for a record.
    pub fn in_one_line(&self) -> String {
        format!("{self}; {}", self.help())
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

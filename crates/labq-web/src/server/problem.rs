//! An error as an HTTP response, in the words of the command line.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use labq_core::UserError;

use crate::folder::is_absent;

/// An error with its HTTP status.
#[derive(Debug)]
pub struct Problem(StatusCode, UserError);

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self(status, UserError::new(message, help))
    }

    /// Returns a 404 error which says that there is no `what`.
    pub fn absent(what: impl Display, help: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what}"), help)
    }

    pub fn internal(error: impl Display) -> Self {
        let help = "try again, or start `labq web` anew";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string(), help)
    }
}

impl From<UserError> for Problem {
    fn from(error: UserError) -> Self {
        Self(StatusCode::BAD_REQUEST, error)
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        if is_absent(&error) {
            Self::absent("such file", "the run's page lists its files")
        } else if error.kind() == ErrorKind::PermissionDenied {
            let help = "read it in a shell; `labq status --json` gives the run's folder";
            Self::new(StatusCode::FORBIDDEN, format!("that is not served: {error}"), help)
        } else {
            Self::internal(error)
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, UserError { message, help }) = self;
        (status, format!("{message}; {help}\n")).into_response()
    }
}

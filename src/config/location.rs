//! Where the store is.

use std::fmt;
use std::path::PathBuf;

use url::{Position, Url};

/// A SQLite file or a PostgreSQL database. It is displayed without its user and password.
#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Postgres(Url),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                let host_and_port = &url[Position::BeforeHost..Position::AfterPort];
                write!(f, "postgres://{host_and_port}{}", url.path())
            }
        }
    }
}

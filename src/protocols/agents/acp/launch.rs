//! How an ACP agent is started: its command, its environment and its folder.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use secrecy::{ExposeSecret, SecretString};
use ulid::Ulid;

use crate::model::{Session, TurnErrorKind};
use crate::protocols::agents::AgentOptions;
use crate::protocols::error::ProviderError;

/// All that a child gets of the server's own environment, unless the config names more.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];

pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The child's whole environment.
    pub env: IndexMap<String, SecretString>,
    pub folder: Folder,
    /// The session mode to set, in place of the one that is known to ask.
    pub mode: Option<String>,
    pub max_processes: u32,
    pub idle: Duration,
    pub options: AgentOptions,
}

/// Where sessions work.
pub enum Folder {
    Shared(PathBuf),
    FreshUnder(PathBuf),
}

impl Launch {
    pub fn inherits(name: &str) -> bool {
        INHERITED.contains(&name)
    }

    pub(super) fn redact(&self, text: &str) -> String {
        let named = self.env.iter().filter(|(name, _)| !Self::inherits(name));
        let secrets = named.map(|(_, value)| value.expose_secret()).filter(|value| value.len() >= 8);
        crate::protocols::endpoint::redact(text, secrets.collect())
    }

    pub(super) fn folder_for_check(&self) -> Result<PathBuf, ProviderError> {
        match &self.folder {
            Folder::Shared(folder) => Ok(folder.clone()),
            Folder::FreshUnder(root) => create(root.clone()),
        }
    }

    /// An agent finds a session by its folder, so a known one stays where it began.
    pub(super) fn folder_for(&self, session: Option<&Session>) -> Result<PathBuf, ProviderError> {
        match (session.and_then(|session| session.cwd.clone()), &self.folder) {
            (Some(known), _) => create(known),
            (None, Folder::Shared(folder)) => Ok(folder.clone()),
            (None, Folder::FreshUnder(root)) => create(root.join(Ulid::generate().to_string())),
        }
    }

    /// Only one that was made for this session, and only if the agent left no work in it.
    pub(super) fn remove_folder(&self, session: &Session) {
        if let (Folder::FreshUnder(root), Some(own)) = (&self.folder, &session.cwd)
            && own.parent() == Some(root)
        {
            let _ = std::fs::remove_dir(own);
        }
    }

    /// Without the program's folder, whose name says nothing of the agent.
    pub(super) fn command_line(&self) -> String {
        format!("{} {}", self.program.file_name().unwrap_or_default().display(), self.arguments.join(" "))
    }
}

fn create(folder: PathBuf) -> Result<PathBuf, ProviderError> {
    match std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
        Ok(()) => Ok(folder),
        Err(error) => {
            let message = format!("Cannot make the folder {} for the agent: {error}", folder.display());
            Err(ProviderError::new(TurnErrorKind::BadRequest, message).hinting("Give this provider a `cwd`."))
        }
    }
}

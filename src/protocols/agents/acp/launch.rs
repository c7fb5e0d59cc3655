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

/// The only variables of the server's environment that the agent's process gets, unless the configuration
/// names more.
const INHERITED_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];
/// The shortest value of a variable that is redacted. Values such as `1` or `true` also occur in ordinary text.
const MIN_SECRET_LENGTH: usize = 8;

/// The settings of an ACP provider.
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The child's whole environment.
    pub env: IndexMap<String, SecretString>,
    pub folder: Folder,
    /// The operator's choice of the agent's mode, which sets how much it may do without asking. With `None`,
    /// greenroom picks a mode in which the agent is known to ask.
    pub mode: Option<String>,
    /// How many processes may run at once. Each serves one session.
    pub max_processes: u32,
    /// How long a process is kept after its turn.
    pub idle: Duration,
    /// The settings that every agent has: its time limits, and whether it may act without asking.
    pub options: AgentOptions,
}

/// Where sessions work.
pub enum Folder {
    /// All sessions work in this folder.
    Shared(PathBuf),
    /// Each session gets a new folder inside this one.
    FreshUnder(PathBuf),
}

impl Launch {
    /// Whether every child gets the server's variable `name`.
    pub fn inherits(name: &str) -> bool {
        INHERITED_VARIABLES.contains(&name)
    }

    /// Hides the values of the variables that the configuration names, any of which may be a secret.
    pub(super) fn redact(&self, text: &str) -> String {
        let named = self.env.iter().filter(|(name, _)| !Self::inherits(name));
        let secrets =
            named.map(|(_, value)| value.expose_secret()).filter(|value| value.len() >= MIN_SECRET_LENGTH);
        crate::protocols::endpoint::redact(text, secrets.collect())
    }

    /// The folder for a process that opens no session, as in a health check.
    pub(super) fn folder_without_session(&self) -> Result<PathBuf, ProviderError> {
        match &self.folder {
            Folder::Shared(folder) => Ok(folder.clone()),
            Folder::FreshUnder(root) => create_private_folder(root.clone()),
        }
    }

    /// The folder for `session`, or for a new one. An agent finds a session by its folder, so a session
    /// stays where it began.
    pub(super) fn folder_for(&self, session: Option<&Session>) -> Result<PathBuf, ProviderError> {
        match (session.and_then(|session| session.cwd.clone()), &self.folder) {
            (Some(known), _) => create_private_folder(known),
            (None, Folder::Shared(folder)) => Ok(folder.clone()),
            (None, Folder::FreshUnder(root)) => {
                create_private_folder(root.join(Ulid::generate().to_string()))
            }
        }
    }

    /// Removes the folder that was made for `session`, unless the agent left work in it.
    pub(super) fn remove_folder(&self, session: &Session) {
        if let Folder::FreshUnder(root) = &self.folder
            && let Some(cwd) = &session.cwd
            && cwd.parent() == Some(root)
        {
            // This fails, as intended, if the folder is not empty.
            let _ = std::fs::remove_dir(cwd);
        }
    }

    /// The command as text, for recognising the agent. It leaves out the program's folder.
    pub(super) fn command_line(&self) -> String {
        format!("{} {}", self.program.file_name().unwrap_or_default().display(), self.arguments.join(" "))
    }
}

/// Makes `folder`, readable only by the server's user, and returns it.
fn create_private_folder(folder: PathBuf) -> Result<PathBuf, ProviderError> {
    match std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
        Ok(()) => Ok(folder),
        Err(error) => {
            // The provider's settings must change, so this counts as `BadRequest`. `cwd` is the setting for the
            // folder.
            let message = format!("Cannot make the folder {} for the agent: {error}", folder.display());
            Err(ProviderError::new(TurnErrorKind::BadRequest, message)
                .with_hint("Give this provider a `cwd`."))
        }
    }
}

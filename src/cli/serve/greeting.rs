//! What the server prints once it is listening.

use std::io::IsTerminal;
use std::sync::Arc;

use secrecy::ExposeSecret;
use url::Url;

use super::folder::{OwnerToken, TokenOrigin};
use crate::config::{ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE, DataDir, Location};
use crate::model::NodeId;
use crate::providers::Provider;

/// What the operator needs to know to start using the server.
pub struct Greeting<'a> {
    pub url: &'a Url,
    pub data_dir: &'a DataDir,
    pub store: &'a Location,
    /// Set for a node of a cluster.
    pub node: Option<NodeId>,
    pub providers: Arc<[Arc<Provider>]>,
    /// The token of the server's owner. It came from an environment variable, from the data folder's file, or was
    /// created at this start.
    pub token: &'a OwnerToken,
}

impl Greeting<'_> {
    pub fn print(&self) {
        say!("greenroom is at {}", self.url);
        say!("  {}", self.token_line());
        match self.node {
            Some(node) => say!("  node       {node}"),
            None => say!("  data       {}", self.data_dir.0.display()),
        }
        if let Location::Postgres(_) = self.store {
            say!("  store      {}", self.store);
        }
        for provider in self.providers.iter() {
            // `api` is the name of the provider's protocol.
            let kind = match provider.api {
                "sim" => "a simulator, not a model; add a real one with --provider",
                api => api,
            };
            say!("  provider   {} ({kind})", provider.id);
        }
        say!("To talk, open it in a browser, or in another terminal run {}.", self.chat_command());
    }

    /// The line that gives a sign-in link with the owner's token, or says where that token is.
    fn token_line(&self) -> String {
        match self.token.origin {
            TokenOrigin::Variable => format!("token      from {ADMIN_TOKEN_VARIABLE}"),
            // After the first start, the token is shown only on a terminal, which keeps it out of logs.
            TokenOrigin::File if !std::io::stdout().is_terminal() => {
                format!("token      {}", self.data_dir.token_path().display())
            }
            TokenOrigin::File | TokenOrigin::Created => {
                format!("sign in    {}#token={}", self.url, self.token.secret.expose_secret())
            }
        }
    }

    /// The `greenroom chat` command, with whatever it needs to find this server and its token.
    fn chat_command(&self) -> String {
        if let TokenOrigin::Variable = self.token.origin {
            format!("`greenroom chat --url {}` with that token as {CLIENT_TOKEN_VARIABLE}", self.url)
        } else if self.data_dir.0 == DataDir::new(None).0 {
            // This is the default data folder, which `chat` finds by itself.
            "`greenroom chat`".into()
        } else {
            let path = std::path::absolute(&self.data_dir.0).unwrap_or_default();
            format!("`greenroom chat --data-dir {path:?}`")
        }
    }
}

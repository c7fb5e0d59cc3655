//! The commands, one to a file.

/// Like `println!`, but a closed stdout is no reason to panic.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($arguments)*);
    }};
}

mod backup;
mod bench;
mod chat;
mod check;
mod client;
mod import;
mod serve;
mod sim;
mod user;

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Args, Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use url::Url;

use crate::config;
use crate::config::{ConfigError, DataDir, Environment, Settings};
use crate::documents::pdf;
use crate::store::Location;

/// Hosts durable, resumable conversations with LLMs and agents. With no command, runs `serve`.
#[derive(Parser)]
#[command(name = "greenroom", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Options),
    /// Talk from the terminal, through a running server
    Chat(chat::Options),
    /// Load-test a provider, an agent or a greenroom server
    Bench(Box<bench::Options>),
    /// Validate the configuration and ping each provider
    Check(Sources),
    /// Add, list, change and remove people, through a running server
    User(user::Options),
    /// Copy the store, even while the server runs
    Backup(backup::Options),
    /// Copy a SQLite store, whole, into an empty PostgreSQL database
    Import(import::Options),
    /// Run a simulated provider that speaks every protocol
    Sim(sim::Options),
    #[command(name = pdf::COMMAND, hide = true)]
    ExtractPdf,
}

/// Where settings come from.
#[derive(Args)]
struct Sources {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, value_name = "PRESET_OR_URL", help = format!(
        "Add a provider: an OpenAI-compatible URL, or one of {}. May be repeated", config::preset_names()
    ))]
    provider: Vec<String>,
}

impl Sources {
    fn load(&self, env: &Environment) -> Result<Settings, ConfigError> {
        Settings::load(self.config.as_deref(), env, &self.provider)
    }
}

/// Where a server keeps its store.
#[derive(Args)]
struct StorePlace {
    /// The server's TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl StorePlace {
    fn find(self) -> Result<(Location, DataDir), ConfigError> {
        let settings = Settings::load(self.config.as_deref(), &config::environment(), &[])?;
        let data_dir = DataDir::new(self.data_dir.or(settings.data_dir.clone()));
        Ok((settings.store(&data_dir)?, data_dir))
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,greenroom=info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();

    let result = actix::System::new().block_on(async {
        match cli.command.unwrap_or(Command::Serve(cli.serve)) {
            Command::Serve(options) => serve::run(options).await,
            Command::Chat(options) => chat::run(options).await,
            Command::Bench(options) => Ok(bench::run(*options).await),
            Command::Check(sources) => check::run(sources).await,
            Command::User(options) => user::run(options).await,
            Command::Backup(options) => backup::run(options).await,
            Command::Import(options) => import::run(options).await,
            Command::Sim(options) => sim::run(options).await,
            Command::ExtractPdf => pdf::serve_extraction().map(|()| ExitCode::SUCCESS),
        }
    });
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// Each conversation in progress takes a socket or two, and the usual soft limit is 1,024.
fn allow_many_sockets() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Binds `address`, and returns the URL at which this machine reaches it.
fn listen(address: &str) -> anyhow::Result<(TcpListener, Url)> {
    allow_many_sockets();
    let listener = crate::server::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use. Stop what is listening there, or choose another port with --listen")
        }
        _ => anyhow!("cannot listen on {address:?}: {error}. Give --listen a HOST:PORT of this machine"),
    })?;
    let mut local: SocketAddr = listener.local_addr()?;
    if local.ip().is_unspecified() {
        local.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok((listener, format!("http://{local}").parse()?))
}

/// Makes control characters visible, so that text from outside cannot drive a terminal.
fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' => Some(c),
        '\r' => None,
        '\0'..' ' => char::from_u32(0x2400 + c as u32),
        // These reorder text, and could make a command read as another.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => Some(char::REPLACEMENT_CHARACTER),
        _ if c.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(c),
    };
    text.chars().filter_map(shown).collect()
}

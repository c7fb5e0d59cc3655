//! `greenroom user`: manages people through the API of a running server.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::client::Client;
use super::terminal::printable;
use crate::config::DataDir;
use crate::model::{Person, UserRole};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// The server [default: the one that uses the data folder, else http://127.0.0.1:7420]
    #[arg(long, global = true)]
    url: Option<Url>,
    /// The server's data folder, for its address and token. GREENROOM_TOKEN overrides that token
    #[arg(long, global = true, value_name = "DIR", env = "GREENROOM_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a person, and print their token
    Add(PersonArgs),
    /// Add a person, and print a link that signs their browser in, once
    Invite(PersonArgs),
    /// Change a person's role or groups
    Change(PersonArgs),
    /// List everyone: id, role, name and groups
    List {
        /// List those who have been removed instead
        #[arg(long)]
        removed: bool,
    },
    /// Print a link that lets a locked-out person sign in, once. It takes the server's own token
    Recover { name: String },
    /// End all of a person's tokens, browser sessions and unused links
    EndTokens { name: String },
    /// Remove a person. What they wrote stays
    Remove { name: String },
    /// Delete, for good, every conversation of a person who has been removed
    Erase { name: String },
}

#[derive(clap::Args)]
struct PersonArgs {
    name: String,
    #[arg(long, value_parser = ["admin", "member"])]
    role: Option<String>,
    /// All of their groups, with commas between them
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    groups: Option<Vec<String>>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let client = Client::new(options.url, DataDir::new(options.data_dir))?;
    match options.action {
        Action::Add(person) => add(&client, person, FirstSignIn::Token).await?,
        Action::Invite(person) => add(&client, person, FirstSignIn::Invitation).await?,
        Action::Change(PersonArgs { name, role, groups }) => {
            let change = json!({"role": role, "groups": groups});
            print_person(&client.json(Method::PATCH, &user_path(&name)?, Some(change)).await?);
        }
        Action::List { removed } => {
            for person in list_people(&client).await? {
                if person.removed_at.is_some() == removed {
                    print_person(&person);
                }
            }
        }
        Action::Recover { name } => {
            let path = format!("{}/recovery", user_path(&name)?);
            let recovery: Value = client.json(Method::POST, &path, None).await?;
            eprintln!("This link signs one browser in, within an hour. They are told that it was made:");
            say!("{}", printable(recovery["link"].as_str().unwrap_or_default()));
        }
        Action::EndTokens { name } => client.delete(&format!("{}/tokens", user_path(&name)?)).await?,
        Action::Erase { name } => client.delete(&format!("{}/conversations", user_path(&name)?)).await?,
        Action::Remove { name } => client.delete(&user_path(&name)?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// What a new person gets to sign in with.
#[derive(Clone, Copy, PartialEq)]
enum FirstSignIn {
    Token,
    Invitation,
}

/// Adds a person, and prints their token or link alone on stdout.
async fn add(client: &Client, person: PersonArgs, sign_in: FirstSignIn) -> anyhow::Result<()> {
    let body = json!({
        "name": person.name,
        "role": person.role.as_deref().unwrap_or("member"),
        "groups": person.groups.unwrap_or_default(),
        "invite": sign_in == FirstSignIn::Invitation,
    });
    let added: Value = client.json(Method::POST, "users", Some(body)).await?;
    let field = match sign_in {
        FirstSignIn::Token => "token",
        FirstSignIn::Invitation => "link",
    };
    // `id_only` is set if the name was used before, so that config lists which have the name do not match the new
    // person.
    if added["id_only"] == true {
        let id = printable(added["id"].as_str().unwrap_or_default());
        eprintln!(
            "A removed person had this name, so lists in the config file match this one only as id:{id}."
        );
    }
    eprintln!("Their {field} is shown only now:");
    say!("{}", printable(added[field].as_str().unwrap_or_default()));
    Ok(())
}

/// Returns everyone, including those who have been removed.
async fn list_people(client: &Client) -> anyhow::Result<Vec<Person>> {
    #[derive(Deserialize)]
    struct List {
        users: Vec<Person>,
    }
    Ok(client.json::<List>(Method::GET, "users?include_removed=true", None).await?.users)
}

/// Returns the API path of the person who has this name or id.
fn user_path(name: &str) -> anyhow::Result<String> {
    // A URL treats `.` and `..` as relative segments, however they are encoded.
    ensure!(!matches!(name, "" | "." | ".."), "give this person's id, from `greenroom user list`");
    let encoded: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
    // Form encoding writes a space as `+`, but a path needs `%20`.
    Ok(format!("users/{}", encoded.replace('+', "%20")))
}

/// Prints one line, with tabs between its columns.
fn print_person(Person { id, name, role, groups, .. }: &Person) {
    let role = if *role == UserRole::Admin { "admin" } else { "member" };
    say!("{}", printable(&format!("{id}\t{role}\t{name}\t{}", groups.join(","))));
}

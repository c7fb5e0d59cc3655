use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::client::Client;
use super::printable;
use crate::config::DataDir;
use crate::model::{Person, UserRole};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    job: Job,
    /// The server [default: the one that uses the data folder, else http://127.0.0.1:7420]
    #[arg(long, global = true)]
    url: Option<Url>,
    /// The server's data folder, for its address and token. GREENROOM_TOKEN overrides that token
    #[arg(long, global = true, value_name = "DIR", env = "GREENROOM_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Add a person, and print their token
    Add(Details),
    /// Add a person, and print a link that signs their browser in, once
    Invite(Details),
    /// Change a person's role or groups
    Change(Details),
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
struct Details {
    name: String,
    #[arg(long, value_parser = ["admin", "member"])]
    role: Option<String>,
    /// All of their groups, with commas between them
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    groups: Option<Vec<String>>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let client = Client::new(options.url, DataDir::new(options.data_dir))?;
    match options.job {
        Job::Add(details) => add(&client, details, false).await?,
        Job::Invite(details) => add(&client, details, true).await?,
        Job::Change(Details { name, role, groups }) => {
            let change = json!({"role": role, "groups": groups});
            show(&client.json(Method::PATCH, &path_of(&name)?, Some(change)).await?);
        }
        Job::List { removed } => {
            for person in people(&client).await? {
                if person.removed_at.is_some() == removed {
                    show(&person);
                }
            }
        }
        Job::Recover { name } => {
            let path = format!("{}/recovery", path_of(&name)?);
            let made: Value = client.json(Method::POST, &path, None).await?;
            eprintln!("This link signs one browser in, within an hour. They are told that it was made:");
            say!("{}", printable(made["link"].as_str().unwrap_or_default()));
        }
        Job::EndTokens { name } => client.delete(&format!("{}/tokens", path_of(&name)?)).await?,
        Job::Erase { name } => client.delete(&format!("{}/conversations", path_of(&name)?)).await?,
        Job::Remove { name } => client.delete(&path_of(&name)?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(client: &Client, Details { name, role, groups }: Details, invite: bool) -> anyhow::Result<()> {
    let new = json!({"name": name, "role": role.as_deref().unwrap_or("member"), "groups": groups.unwrap_or_default(), "invite": invite});
    let (added, field): (Value, _) =
        (client.json(Method::POST, "users", Some(new)).await?, if invite { "link" } else { "token" });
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

/// Everyone, including those who have been removed.
async fn people(client: &Client) -> anyhow::Result<Vec<Person>> {
    #[derive(Deserialize)]
    struct List {
        users: Vec<Person>,
    }
    Ok(client.json::<List>(Method::GET, "users?include_removed=true", None).await?.users)
}

/// The server takes a person's name or id in a path.
fn path_of(name: &str) -> anyhow::Result<String> {
    // A URL treats these as steps along its path, however they are encoded.
    ensure!(!matches!(name, "" | "." | ".."), "give this person's id, from `greenroom user list`");
    let encoded: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
    Ok(format!("users/{}", encoded.replace('+', "%20")))
}

fn show(Person { id, name, role, groups, .. }: &Person) {
    let role = if *role == UserRole::Admin { "admin" } else { "member" };
    say!("{}", printable(&format!("{id}\t{role}\t{name}\t{}", groups.join(","))));
}

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::client::Client;
use super::printable;
use crate::config::DataDir;
use crate::model::{Person, Rank, is_same_name};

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
    List,
    /// Remove a person. What they wrote stays
    Remove { name: String },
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
            show(&client.json(Method::PATCH, &path_of(&client, &name).await?, Some(change)).await?);
        }
        Job::List => people(&client).await?.iter().for_each(show),
        Job::Remove { name } => client.delete(&path_of(&client, &name).await?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(client: &Client, Details { name, role, groups }: Details, invite: bool) -> anyhow::Result<()> {
    let new = json!({"name": name, "role": role.as_deref().unwrap_or("member"), "groups": groups.unwrap_or_default(), "invite": invite});
    let (added, field): (Value, _) =
        (client.json(Method::POST, "users", Some(new)).await?, if invite { "link" } else { "token" });
    eprintln!("Their {field} is shown only now:");
    say!("{}", printable(added[field].as_str().unwrap_or_default()));
    Ok(())
}

async fn people(client: &Client) -> anyhow::Result<Vec<Person>> {
    #[derive(Deserialize)]
    struct List {
        users: Vec<Person>,
    }
    Ok(client.json::<List>(Method::GET, "users", None).await?.users)
}

async fn path_of(client: &Client, name: &str) -> anyhow::Result<String> {
    let found = people(client)
        .await?
        .into_iter()
        .find(|person| is_same_name(&person.name, name) || person.id.as_str() == name);
    Ok(format!(
        "users/{}",
        found.with_context(|| format!("nobody is called {name:?}. See `greenroom user list`"))?.id
    ))
}

fn show(Person { id, name, role, groups, .. }: &Person) {
    let role = if *role == Rank::Admin { "admin" } else { "member" };
    say!("{}", printable(&format!("{id}\t{role}\t{name}\t{}", groups.join(","))));
}

//! `keelmq user`: add, set, list and delete users with passwords.
//!
//! After `set`, the old password works with no mechanism.

use std::path::PathBuf;

use clap::builder::PossibleValue;
use serde_json::{Value, json};

use super::broker::BrokerArgs;
use super::security::parse_user;
use super::table::Table;
use super::text::{announce, report};
use super::variable;
use super::{Outcome, json, password};
use crate::auth::{Mechanism, scram};
use crate::client::{Cluster, Password, User};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Report in JSON, one object per line
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user that does not exist yet
    Add(Credentials),
    /// Replace a user's password, or add the user
    Set(Credentials),
    /// List the users that have passwords
    List,
    /// Delete a user's password. Its ACLs stay
    Delete {
        /// The user's name
        #[arg(value_parser = parse_user)]
        name: String,
    },
}

#[derive(clap::Args)]
struct Credentials {
    /// The user's name
    #[arg(value_parser = parse_user)]
    name: String,

    /// A file with the new password [default: KEELMQ_NEW_PASSWORD, or else ask]
    #[arg(long, value_name = "FILE")]
    #[arg(env = variable("KEELMQ_NEW_PASSWORD_FILE"), hide_env_values = true)]
    new_password_file: Option<PathBuf>,

    /// Store the password only for this kind of SCRAM; PLAIN works with either [default: both]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    mechanism: Option<Mechanism>,

    /// How many times the password is hashed, from 4096 to 16384
    #[arg(long, value_name = "N", default_value_t = scram::ITERATIONS)]
    #[arg(value_parser = clap::value_parser!(u32).range(4096..=16_384))]
    iterations: u32,
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match &args.action {
        Action::Add(wanted) => set(&mut cluster, wanted, false, args.json),
        Action::Set(wanted) => set(&mut cluster, wanted, true, args.json),
        Action::List => list(&mut cluster, args.json),
        Action::Delete { name } => delete(&mut cluster, name, args.json),
    }
}

fn set(cluster: &mut Cluster, wanted: &Credentials, may_exist: bool, as_json: bool) -> Outcome {
    let Credentials { name, iterations, .. } = wanted;
    let before = cluster.users(Some(name))?.pop();
    if before.is_some() && !may_exist {
        return Err(format!("user {name} already exists; `user set` replaces a password").into());
    }
    let password = wanted.password()?;
    let is_wanted = |mechanism: &Mechanism| wanted.mechanism.is_none_or(|it| it == *mechanism);
    let mechanisms = Mechanism::ALL.iter().copied().filter(is_wanted);
    let after =
        User { name: name.clone(), credentials: mechanisms.map(|it| (it, *iterations)).collect() };
    for &(mechanism, iterations) in &after.credentials {
        cluster.set_credential(name, mechanism, &password, iterations)?;
    }
    let old = before.iter().flat_map(|user| &user.credentials);
    for (mechanism, _) in old.filter(|(mechanism, _)| !is_wanted(mechanism)) {
        cluster.delete_credential(name, *mechanism)?;
    }

    let mut object = object(&after);
    object["created"] = before.is_none().into();
    let sentence = match before {
        None => format!("Added user {name}. `keelmq acl add` gives it rights."),
        Some(_) => format!("Replaced the password of user {name}."),
    };
    announce(as_json, &object, &sentence)
}

impl Credentials {
    fn password(&self) -> Result<Password, String> {
        let (name, file) = (&self.name, self.new_password_file.as_deref());
        if let Some(password) = password::given(file, "KEELMQ_NEW_PASSWORD")? {
            return Ok(password);
        }
        let first = password::ask(&format!("New password for {name}"))?.ok_or(format!(
            "no new password for {name}. Give --new-password-file, or set KEELMQ_NEW_PASSWORD"
        ))?;
        let again = password::ask("The same again")?;
        again.filter(|it| *it == first).ok_or("the two differ, so nothing was changed".into())
    }
}

fn list(cluster: &mut Cluster, as_json: bool) -> Outcome {
    let users = cluster.users(None)?;
    report(|out| {
        if as_json {
            return users.iter().try_for_each(|user| json::write_line(out, &object(user)));
        }
        let mut table = Table::new(["USER", "MECHANISM", "ITERATIONS"]);
        for User { name, credentials } in &users {
            for &(mechanism, iterations) in credentials {
                table.push([name.into(), mechanism.name().into(), i64::from(iterations).into()]);
            }
        }
        table.write(out)
    })
}

fn delete(cluster: &mut Cluster, name: &str, as_json: bool) -> Outcome {
    let user = cluster.users(Some(name))?.pop().ok_or(format!("user {name} does not exist"))?;
    for (mechanism, _) in user.credentials {
        cluster.delete_credential(name, mechanism)?;
    }
    let sentence = format!("Deleted user {name}. Any ACLs stay until `keelmq acl remove --all`.");
    announce(as_json, &json!({ "user": name, "deleted": true }), &sentence)
}

fn object(user: &User) -> Value {
    let credentials = user.credentials.iter().map(|(mechanism, iterations)| {
        json!({ "mechanism": mechanism.name(), "iterations": iterations })
    });
    json!({ "user": user.name, "credentials": Value::from_iter(credentials) })
}

impl clap::ValueEnum for Mechanism {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name().into())
    }
}

/// It is no error, since a certificate may name the user.
pub fn warn_if_unknown(cluster: &mut Cluster, user: Option<&str>) {
    let is_unknown = |it: &&str| {
        !["*", "ANONYMOUS"].contains(it) && cluster.users(Some(it)).is_ok_and(|it| it.is_empty())
    };
    if let Some(user) = user.filter(is_unknown) {
        super::text::warn(&format!(
            "there is no user {user} with a password; check the name, unless a certificate has it"
        ));
    }
}

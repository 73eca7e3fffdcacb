//! What the flags of `keelmq acl` stand for. Flags that would make an ACL without effect are refused.

use std::net::IpAddr;

use clap::builder::PossibleValue;

use crate::auth::{ANY, CLUSTER, Kind, Operation, Pattern, Permission};
use crate::cli::security::parse_user;
use crate::client::Acl;

const USER: &str = "User:";

#[derive(clap::Args)]
#[command(next_help_heading = "Resources (each may be repeated)")]
pub struct Resources {
    /// This topic; '*' stands for every one
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    topic: Vec<String>,
    /// The topics whose names start with this
    #[arg(long, value_name = "PREFIX", value_parser = parse_prefix)]
    topic_prefix: Vec<String>,
    /// This consumer group; '*' stands for every one
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    group: Vec<String>,
    /// The groups whose names start with this
    #[arg(long, value_name = "PREFIX", value_parser = parse_prefix)]
    group_prefix: Vec<String>,
    /// This transactional id; '*' stands for every one
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    transactional_id: Vec<String>,
    /// The transactional ids that start with this
    #[arg(long, value_name = "PREFIX", value_parser = parse_prefix)]
    transactional_id_prefix: Vec<String>,
    /// The cluster itself, which includes its users and ACLs
    #[arg(long)]
    cluster: bool,
}

impl Resources {
    fn list(&self) -> Vec<(Kind, Pattern, &str)> {
        let named = [
            (Kind::Topic, Pattern::Literal, &self.topic),
            (Kind::Topic, Pattern::Prefixed, &self.topic_prefix),
            (Kind::Group, Pattern::Literal, &self.group),
            (Kind::Group, Pattern::Prefixed, &self.group_prefix),
            (Kind::TransactionalId, Pattern::Literal, &self.transactional_id),
            (Kind::TransactionalId, Pattern::Prefixed, &self.transactional_id_prefix),
        ];
        let named = named.into_iter().flat_map(|(kind, pattern, names)| {
            names.iter().map(move |name| (kind, pattern, name.as_str()))
        });
        named.chain(self.cluster.then_some((Kind::Cluster, Pattern::Literal, CLUSTER))).collect()
    }

    /// Whether `acl` spells its resource as one of these is spelled, or there are none.
    pub fn are_named_by(&self, acl: &Acl) -> bool {
        self.has_any(acl, |pattern, name| (pattern.code(), name) == (acl.pattern, &acl.name))
    }

    /// Whether some name falls under both `acl` and one of these, or there are none.
    pub fn are_affected_by(&self, acl: &Acl) -> bool {
        let covers = |(pattern, own): (i8, &str), name: &str| match Pattern::from_code(pattern) {
            Some(Pattern::Prefixed) => name.starts_with(own),
            _ => own == name || own == ANY,
        };
        self.has_any(acl, |pattern, name| {
            covers((acl.pattern, &acl.name), name) || covers((pattern.code(), name), &acl.name)
        })
    }

    fn has_any(&self, acl: &Acl, fits: impl Fn(Pattern, &str) -> bool) -> bool {
        let list = self.list();
        list.is_empty() || list.iter().any(|it| it.0.code() == acl.kind && fits(it.1, it.2))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rights")]
pub struct Rights {
    /// These operations on each resource, such as read,describe
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    operation: Vec<Operation>,
    /// Write, describe and create on topics; write and describe on transactional ids
    #[arg(long)]
    producer: bool,
    /// Read and describe on topics; read on groups
    #[arg(long)]
    consumer: bool,
    /// Deny, which wins over any ACL that allows
    #[arg(long)]
    deny: bool,
    /// Only for clients at this address; may be repeated [default: any]
    #[arg(long, value_name = "IP", value_parser = parse_host)]
    host: Vec<String>,
}

impl Rights {
    /// Sorted, without duplicates.
    pub fn acls(&self, principal: &str, resources: &Resources) -> Result<Vec<Acl>, String> {
        let resources = resources.list();
        if resources.is_empty() {
            return Err("name a resource, such as --topic NAME, --group NAME or --cluster".into());
        }
        let permission = if self.deny { Permission::Deny } else { Permission::Allow };
        let hosts = if self.host.is_empty() { &[ANY.to_owned()][..] } else { &self.host };
        let mut acls = Vec::new();
        for (kind, pattern, name) in resources {
            for operation in self.operations(kind)? {
                acls.extend(hosts.iter().map(|host| Acl {
                    principal: principal.into(),
                    kind: kind.code(),
                    name: name.into(),
                    pattern: pattern.code(),
                    permission: permission.code(),
                    operation: operation.code(),
                    host: host.clone(),
                }));
            }
        }
        acls.sort();
        acls.dedup();
        Ok(acls)
    }

    fn operations(&self, kind: Kind) -> Result<Vec<Operation>, String> {
        use Operation::*;
        let (possible, produces, consumes): (&[_], &[_], &[_]) = match kind {
            Kind::Topic => (
                &[All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
                &[Write, Describe, Create],
                &[Read, Describe],
            ),
            Kind::Group => {
                (&[All, Read, Delete, Describe, DescribeConfigs, AlterConfigs], &[], &[Read])
            }
            Kind::TransactionalId => (&[All, Write, Describe], &[Write, Describe], &[]),
            Kind::Cluster => (
                &[
                    All,
                    Create,
                    Alter,
                    Describe,
                    ClusterAction,
                    DescribeConfigs,
                    AlterConfigs,
                    IdempotentWrite,
                ],
                &[],
                &[],
            ),
        };
        let names = Vec::from_iter(possible.iter().map(|it| it.name())).join(", ");
        if let Some(wrong) = self.operation.iter().find(|it| !possible.contains(it)) {
            return Err(format!("a {kind} has no operation {wrong}; it has {names}"));
        }
        let mut operations = self.operation.clone();
        operations.extend(produces.iter().filter(|_| self.producer));
        operations.extend(consumes.iter().filter(|_| self.consumer));
        if operations.is_empty() {
            let roles = [(produces, "--producer, or "), (consumes, "--consumer, or ")];
            let roles =
                String::from_iter(roles.iter().filter(|it| !it.0.is_empty()).map(|it| it.1));
            return Err(format!("for the {kind}, give {roles}--operation with some of {names}"));
        }
        Ok(operations)
    }
}

/// Whether `acl` is that principal's, or everybody's.
pub fn binds(acl: &Acl, principal: &str) -> bool {
    acl.principal == principal || acl.principal.strip_prefix(USER) == Some(ANY)
}

/// Whether a `listed` ACL is the `wanted` one. Brokers differ in how they spell an IPv6 address.
pub fn is_same(listed: &Acl, wanted: &Acl) -> bool {
    parse_host(&listed.host).is_ok_and(|host| Acl { host, ..listed.clone() } == *wanted)
}

/// Takes `alice` or `User:alice`.
pub fn parse_principal(text: &str) -> Result<String, &'static str> {
    parse_user(text.strip_prefix(USER).unwrap_or(text)).map(|user| format!("{USER}{user}"))
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("a name cannot be empty"),
        _ if text != ANY && text.ends_with(ANY) => Err(
            "'*' works only by itself; for the start of a name, use the flag that ends in -prefix",
        ),
        _ => Ok(text.into()),
    }
}

fn parse_prefix(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && !text.ends_with(ANY);
    is_valid.then(|| text.into()).ok_or("give the start of the names, without '*'")
}

/// Kafka compares the text with Java's spelling of the client's address, which has no `::`.
fn parse_host(text: &str) -> Result<String, &'static str> {
    match text.parse().map(|host: IpAddr| host.to_canonical()) {
        Ok(IpAddr::V4(host)) => Ok(host.to_string()),
        Ok(IpAddr::V6(host)) => Ok(host.segments().map(|it| format!("{it:x}")).join(":")),
        Err(_) if text == ANY => Ok(ANY.into()),
        Err(_) => Err("expected one IP address; host names and ranges match no client"),
    }
}

impl clap::ValueEnum for Operation {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    /// Kafka's tools write `DescribeConfigs` or `DESCRIBE_CONFIGS`.
    fn to_possible_value(&self) -> Option<PossibleValue> {
        let aliases = ["", "_"].map(|joint| self.name().replace('-', joint));
        Some(PossibleValue::new(self.name()).aliases(aliases))
    }
}

//! Takes each setting from the first that has it: a flag, a `KEELMQ_*` variable, or the TOML file.
//!
//! All three become flags, so there is one parser for a value. Each is tried by itself first, so that
//! an error can say where it was written.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::path::Path;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use toml::{Spanned, Value};

use super::{Settings, kafka_names};
use crate::base::text_file;

const CONFIG: &str = "config";
/// It says what to do, and so is only a flag.
const CHECK: &str = "check";
const TOPIC_DEFAULT: &str = "topic-default";
const HELP: &str = "Each setting is also a variable, such as KEELMQ_DATA_DIR, and a key of the --config \
                    file, such as data-dir. A flag goes before a variable, and that before the file.";

/// A setting's values, by its name.
type Given = BTreeMap<String, Vec<OsString>>;

pub fn augment(command: Command) -> Command {
    // A switch takes a value, so that one source can undo another.
    Settings::augment_args(command).after_help(HELP).mut_args(|arg| match arg.get_action() {
        ArgAction::SetTrue => arg
            .action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_value("false")
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true),
        _ => arg,
    })
}

fn command() -> Command {
    augment(Command::new("serve").no_binary_name(true))
}

fn name(arg: &Arg) -> &str {
    arg.get_long().expect("each has a flag")
}

fn variable(name: &str) -> String {
    format!("KEELMQ_{}", name.to_uppercase().replace('-', "_"))
}

/// An empty variable counts as unset. Unknown ones are passed over: client commands have their own,
/// and Kubernetes makes some for each service.
pub fn merge(
    flags: &ArgMatches,
    environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Settings, String> {
    let mut given = Given::new();
    for arg in command().get_arguments() {
        let (id, name) = (arg.get_id().as_str(), name(arg));
        let values = if flags.value_source(id) == Some(ValueSource::CommandLine) {
            flags.get_raw(id).into_iter().flatten().map(OsString::from).collect()
        } else if let Some(value) =
            environment(&variable(name)).filter(|it| !it.is_empty() && name != CHECK)
        {
            checked(name, split(arg, value))
                .map_err(|problem| format!("{}: {problem}", variable(name)))?
        } else {
            continue;
        };
        given.insert(name.into(), values);
    }
    let mut defaults = given.remove(TOPIC_DEFAULT).unwrap_or_default();
    let overridden = environment(&variable(TOPIC_DEFAULT)).filter(|it| !it.is_empty());
    defaults.splice(
        ..0,
        overridden
            .into_iter()
            .flat_map(|it| split(find(&command(), TOPIC_DEFAULT).expect("it is a flag"), it)),
    );
    if let Some([path]) = given.get(CONFIG).map(Vec::as_slice) {
        let path = Path::new(path);
        let text =
            text_file::read_toml(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let filed = parse_file(&text).map_err(|(offset, problem)| {
            let line = text_file::line_at(&text, offset);
            let key = text
                .lines()
                .nth(line - 1)
                .and_then(|it| it.split_once(['=', ':']))
                .map(|it| it.0.trim().trim_matches(['"', '\'']));
            // A Kafka name is no key in TOML, and its value is often no value.
            let is_foreign = |key: &&str| {
                find(&command(), key).is_err()
                    && !text.lines().take(line).any(|it| it.trim_start().starts_with('['))
            };
            format!(
                "{path:?}, line {line}: {}",
                key.filter(is_foreign).and_then(kafka_names::pointer).unwrap_or(problem)
            )
        })?;
        defaults.splice(..0, filed.get(TOPIC_DEFAULT).into_iter().flatten().cloned());
        given = filed.into_iter().chain(given).collect();
    }
    // Each source names only some settings, and losing the others could delete messages. The last value counts.
    given.insert(TOPIC_DEFAULT.into(), defaults);
    parse(&given)
}

/// A variable cannot be repeated, so there commas part a list.
fn split(arg: &Arg, value: OsString) -> Vec<OsString> {
    match (arg.get_action(), value.to_str()) {
        // A value may be a list itself, as in `cleanup.policy=compact,delete`.
        (_, Some(list)) if name(arg) == TOPIC_DEFAULT => {
            let parts = Vec::from_iter(list.split(','));
            parts.chunk_by(|_, next| !next.contains('=')).map(|it| it.join(",").into()).collect()
        }
        (ArgAction::Append, Some(list)) => list.split(',').map(|it| it.trim().into()).collect(),
        _ => vec![value],
    }
}

fn parse(given: &Given) -> Result<Settings, String> {
    let flag = |name, value| OsString::from_iter([format!("--{name}=").as_ref(), value]);
    let flags = given
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |it| flag(name, it.as_os_str())));
    let parsed =
        command().try_get_matches_from(flags).and_then(|it| Settings::from_arg_matches(&it));
    parsed.map_err(|error| match error.source() {
        Some(cause) => cause.to_string(),
        // Its first paragraph, which goes on to the possible values.
        None => {
            let text = error.to_string();
            let lines = text.trim_start_matches("error: ").lines().take_while(|it| !it.is_empty());
            Vec::from_iter(lines.map(str::trim)).join(" ")
        }
    })
}

fn checked(name: &str, values: Vec<OsString>) -> Result<Vec<OsString>, String> {
    parse(&Given::from([(name.into(), values.clone())])).map(|_| values)
}

/// An error comes with its place in `text`.
fn parse_file(text: &str) -> Result<Given, (usize, String)> {
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let problem = format!("{}; a line is like memory = \"64MiB\"", error.message());
        (error.span().map_or(0, |span| span.start), problem)
    })?;
    let (mut entries, mut given, command) = (Vec::from_iter(table), Given::new(), command());
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let (at, key) = (key.span().start, key.into_inner());
        let arg = find(&command, &key).map_err(|problem| (at, problem))?;
        let values = values(arg, value).and_then(|values| checked(name(arg), values));
        let values = values.map_err(|problem| (at, format!("{key}: {problem}")))?;
        if given.insert(name(arg).into(), values).is_some() {
            return Err((at, format!("{} is set twice", name(arg))));
        }
    }
    Ok(given)
}

fn find<'a>(command: &'a Command, key: &str) -> Result<&'a Arg, String> {
    let wanted = key.to_lowercase().replace('_', "-");
    let likeness = |arg: &&Arg| strsim::jaro_winkler(name(arg), &wanted);
    let known = command.get_arguments().filter(|arg| ![CONFIG, CHECK].contains(&name(arg)));
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("there are some");
    if name(nearest) == wanted {
        return Ok(nearest);
    }
    Err(format!("{key:?} is not a setting; the nearest is {}", name(nearest)))
}

fn values(arg: &Arg, value: Value) -> Result<Vec<OsString>, String> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Boolean(_) | Value::Float(_) => Ok(value.to_string()),
        _ => Err("it must be a text, a number or a boolean; the file has no sections".to_string()),
    };
    let texts = match value {
        Value::Array(items) => items.into_iter().map(text).collect::<Result<Vec<_>, _>>()?,
        Value::Table(table) if name(arg) == TOPIC_DEFAULT => {
            let pair = |(name, value)| match value {
                Value::Array(words) => {
                    let words = words.into_iter().map(text).collect::<Result<Vec<_>, _>>()?;
                    Ok(format!("{name}={}", words.join(",")))
                }
                value => Ok(format!("{name}={}", text(value)?)),
            };
            flatten(table).into_iter().map(pair).collect::<Result<_, String>>()?
        }
        value => vec![text(value)?],
    };
    match (arg.get_action(), name(arg), texts.len()) {
        (_, "listen", 0) => Err("there has to be a listener".into()),
        (ArgAction::Append, ..) | (.., 1) => Ok(texts.into_iter().map(Into::into).collect()),
        (_, "cpus", _) => Ok(vec![texts.join(",").into()]),
        _ => Err("it takes one value".into()),
    }
}

/// TOML takes `retention.ms`, without quotes, for a table in a table.
fn flatten(table: toml::Table) -> Vec<(String, Value)> {
    let entries = table.into_iter().flat_map(|(name, value)| match value {
        Value::Table(inner) => flatten(inner)
            .into_iter()
            .map(|(rest, value)| (format!("{name}.{rest}"), value))
            .collect(),
        value => vec![(name, value)],
    });
    entries.collect()
}

/// The variables of all the settings.
pub fn variables() -> Vec<String> {
    command().get_arguments().map(name).filter(|&it| it != CHECK).map(variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Config;

    fn configure(
        flags: &[&str],
        variables: &[(&str, &str)],
        file: &[u8],
    ) -> Result<Config, String> {
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&saved, file).unwrap();
        let path = [("KEELMQ_CONFIG", saved.path().to_str().unwrap())];
        let environment = |name: &str| {
            variables.iter().chain(&path).find(|it| it.0 == name).map(|it| it.1.into())
        };
        let settings = merge(&command().get_matches_from(flags), environment)?;
        settings.into_config().map_err(|error| error.to_string())
    }

    #[test]
    fn a_flag_goes_before_a_variable_and_that_before_the_file() {
        let file = b"memory = '1GiB'\ndisk-reserve = '2GiB'\nbusy-poll = '7d'\nallow-anonymous = true\n\
                     no-auto-create = true\ncpus = [0, '2-3']\nlisten = ['127.0.0.1:1', '127.0.0.1:2']";
        let variables = [
            ("KEELMQ_MEMORY", "2GiB"),
            ("KEELMQ_DISK_RESERVE", "64MiB"),
            ("KEELMQ_BUSY_POLL", ""),
            ("KEELMQ_LISTEN", "127.0.0.1:3, SASL_SSL://127.0.0.1:4"),
            ("KEELMQ_PORT", "tcp://10.0.0.1:9092"),
        ];
        let config =
            configure(&["--memory=3GiB", "--allow-anonymous=no"], &variables, file).unwrap();
        assert_eq!(
            (config.memory_bytes, config.disk_reserve_bytes),
            (Some(3 << 30), Some(64 << 20))
        );
        assert_eq!((config.busy_poll.as_secs(), config.cpus), (7 * 86_400, Some(vec![0, 2, 3])));
        assert!(!config.security.allows_anonymous && !config.creation.is_automatic);
        let listeners =
            config.listeners.iter().map(|it| format!("{} {}", it.scheme, it.address.port()));
        assert_eq!(Vec::from_iter(listeners), ["plaintext 3", "sasl_ssl 4"]);
    }

    #[test]
    fn the_defaults_of_topics_read_alike_from_every_source() {
        let expected = [("log.cleanup.policy", "delete,compact"), ("log.retention.ms", "86400000")]
            .map(|(a, b)| (a.into(), b.into()));
        let variable = [("KEELMQ_TOPIC_DEFAULT", "cleanup.policy=delete,compact,retention.ms=1d")];
        for config in [
            configure(
                &[
                    "--topic-default=retention.ms=1d",
                    "--topic-default=log.cleanup.policy=Delete, compact",
                ],
                &[],
                b"",
            ),
            configure(&[], &variable, b""),
            configure(&["--topic-default=retention.ms=1d"], &[("KEELMQ_TOPIC_DEFAULT", "retention.ms=2d")], b"topic-default = ['retention.ms=3d', 'cleanup.policy=delete,compact']"),
            configure(
                &[],
                &[],
                b"topic-default = ['retention.ms=1d', 'cleanup.policy=delete,compact']",
            ),
            configure(
                &[],
                &[],
                b"[topic-default]\nretention.ms = 86400000\n'cleanup.policy' = ['delete', 'compact']",
            ),
        ] {
            assert_eq!(config.unwrap().settings, expected.clone().into());
        }
    }

    #[test]
    fn a_comma_in_an_administrators_name_makes_no_second_one() {
        let admins =
            |flags, variables, file| configure(flags, variables, file).unwrap().security.admins;
        assert_eq!(admins(&[], &[], b"admin = ['a', 'Doe, John']"), ["a", "Doe, John"]);
        assert_eq!(admins(&["--admin=Doe, John"], &[], b""), ["Doe, John"]);
        assert_eq!(admins(&[], &[("KEELMQ_ADMIN", "a, b")], b""), ["a", "b"]);
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = "data-dir = '/d'\nmemory = '64MiB'\nlog-format = 'json'\n";
        let untidy = "\u{feff}# é\r\n\r\nData_Dir = '/d'\r\n\r\nMEMORY\u{a0}= '64 mib' \r\nlog-format = 'JSON'";
        let utf16 = Vec::from_iter(untidy.encode_utf16().flat_map(u16::to_le_bytes));
        let read = |file: &[u8]| format!("{:?}", configure(&[], &[], file).unwrap());
        assert!(read(clean.as_bytes()).contains("67108864"));
        assert_eq!(
            [read(untidy.as_bytes()), read(&utf16)],
            [(); 2].map(|()| read(clean.as_bytes()))
        );
    }

    #[test]
    fn a_mistake_is_told_with_where_it_is() {
        for (file, expected) in [
            ("\r\n\r\nmemroy = 1", "line 3: \"memroy\" is not a setting; the nearest is memory"),
            ("tls.cert = 'a'", "line 1: \"tls\" is not a setting; the nearest is tls-"),
            ("cpus = 0\nmemory = 'lots'", "line 2: memory: \"lots\" is not a size"),
            ("memory = 64MiB", "line 1: "),
            ("memory = [1, 2]", "line 1: memory: it takes one value"),
            ("data-dir = 'a'\ndata_dir = 'b'", "line 2: data-dir is set twice"),
            ("log-format = 'xml'", "[possible values: text, json]"),
            ("\n[tier]\nurl = 'a'", "line 2: tier: it must be a text"),
            ("listen = 'tls://a:1'", "line 1: listen: the scheme must be one of plaintext, "),
            ("log.dirs=/var/kafka", "line 1: log.dirs is Kafka's name; here it is data-dir"),
            (
                "cpus = 0\n\"num.partitions\" = 3",
                "line 2: num.partitions is Kafka's name; here it is default-partitions",
            ),
            ("log.retention.ms = 1", "here it is topic-default = [\"retention.ms=…\"]"),
            ("node.id = 1", "that keelmq does not have"),
            ("log-levl = 'warn'", "the nearest is log-level"),
            ("topic-default = ['flush.mode=async']", "flush.mode has no default that can be set"),
            ("[topic-default]\nretention.ms = 'soon'", "retention.ms: \"soon\" is not a duration"),
            ("listen = []", "there has to be a listener"),
            ("restore = true", "--restore needs --tier"),
            ("advertise = ['a:1', 'b:1']", "one --advertise for each --listen"),
        ] {
            let error = configure(&[], &[], file.as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{file}: {error}");
        }
        let error = configure(&[], &[("KEELMQ_BUSY_POLL", "5")], b"").unwrap_err();
        assert!(error.starts_with("KEELMQ_BUSY_POLL: \"5\" is not a duration"), "{error}");
    }
}

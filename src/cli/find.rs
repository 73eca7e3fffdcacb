//! `keelmq find`: prints the messages that have a key, an ID or a header, newest first.
//!
//! It follows the broker's cursors and holds one page at a time. An answer that may lack a match is
//! a failure, so an error never looks like "not found".

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::Timestamp;

use super::endpoint::{
    BROKER_VARIABLE, Endpoint, HTTP_ADDRESS, KAFKA_ADDRESS, parse_broker, parse_brokers,
    parse_http_endpoint, parse_timeout,
};
use super::security::SecurityArgs;
use super::text::{counted, warn, write_field, written};
use super::time::parse_time;
use super::{Outcome, json, wrong_usage};
use crate::client::{ClientError, Cluster, Finder, FinderError, Found, Search, Security, host_of};

/// How many different errors the failure quotes.
const MAX_ERRORS: usize = 8;
const HTTP_VARIABLE: &str = "KEELMQ_BROKER_HTTP";

/// Named, so that clap takes the bytes for one value.
type Bytes = Vec<u8>;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The topic to search
    topic: String,

    /// Find the messages with this key
    #[arg(short, long, value_name = "KEY", group = "target", value_parser = raw())]
    #[arg(allow_negative_numbers = true)]
    key: Option<Bytes>,

    /// The same, for a key that is given in base64
    #[arg(long, value_name = "BASE64", group = "target", value_parser = parse_base64)]
    key_base64: Option<Bytes>,

    /// Find by an ID that consume or find showed, or by a producer's message-id header
    #[arg(long, value_name = "ID", group = "target", value_parser = raw())]
    id: Option<Bytes>,

    /// Find by a header that the topic's index.headers names
    #[arg(short = 'H', long, value_name = "NAME=VALUE", group = "target")]
    #[arg(value_parser = raw().try_map(check_header))]
    header: Option<Bytes>,

    /// Only from this time on: 2026-01-31T09:00:00Z, milliseconds since 1970, or -2h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_time)]
    since: Option<i64>,

    /// Only up to and including this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_time)]
    until: Option<i64>,

    /// Show at most this many messages, or all
    #[arg(short = 'n', long, value_name = "N", default_value = "100", value_parser = parse_max)]
    max: u64,

    /// Also show the messages of transactions that are open or were aborted
    #[arg(long)]
    uncommitted: bool,

    /// Print JSON Lines with every field, which `produce --json` reads back
    #[arg(long)]
    json: bool,

    /// The broker's HTTP address, or a URL with http:// or https:// [default: KEELMQ_BROKER_HTTP,
    /// or else 127.0.0.1:9644]
    #[arg(long, value_name = "HOST:PORT", help_heading = "Broker")]
    #[arg(value_parser = parse_http_endpoint)]
    http: Option<Endpoint>,

    /// How long to wait for an answer
    #[arg(long, value_name = "DURATION", default_value = "30s", help_heading = "Broker")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,

    #[command(flatten)]
    security: SecurityArgs,
}

impl Args {
    fn finder(&self) -> Result<Finder, Box<dyn Error>> {
        if let Some(http) = &self.http {
            return Ok(Finder::new(&http.address, &self.security_for(http)?, self.timeout)?);
        }
        let named_http = endpoint_in(HTTP_VARIABLE, parse_http_endpoint);
        let named_broker = endpoint_in(BROKER_VARIABLE, |it| Ok(parse_brokers(it)?.remove(0)));
        let http = named_http.clone().unwrap_or(parse_http_endpoint(HTTP_ADDRESS)?);
        let security = self.security_for(&http)?;
        let finder = Finder::new(&http.address, &security, self.timeout)?;
        if named_http.is_some() && named_broker.is_none() {
            return Ok(finder);
        }

        // Any broker of this machine may hold the HTTP port, so it is compared with the other commands' broker.
        let broker = named_broker.unwrap_or(parse_broker(KAFKA_ADDRESS)?);
        let ids: Result<_, Box<dyn Error>> = match finder.cluster_id() {
            Ok(id) => self.cluster_id(&broker, security).map(|expected| (id, expected)),
            // The look-up itself may be allowed all the same.
            Err(error @ FinderError::Refused(_)) => Err(error.into()),
            Err(error) => return Err(error.into()),
        };
        let (http, broker) = (&http.address, &broker.address);
        let advice = "Give the HTTP address that you mean with --http";
        let cause = match ids {
            Ok((id, expected)) if expected.as_ref() == Some(&id) => return Ok(finder),
            Ok(_) => {
                let fact = format!("{http} belongs to another broker than {broker}");
                return Err(format!("{fact}, which the other commands use. {advice}").into());
            }
            // A look-up needs no access to the Kafka port, and the user has chosen this address.
            Err(_) if named_http.is_some() => return Ok(finder),
            Err(cause) => cause,
        };
        let doubt = format!(
            "cannot tell whether {http} belongs to the broker at {broker}. {advice} ({cause})"
        );
        if broker != KAFKA_ADDRESS {
            return Err(doubt.into());
        }
        // With nothing at the default address, there is no second broker to mistake this one for.
        if !matches!(cause.downcast_ref(), Some(ClientError::Unreachable { .. })) {
            warn(&doubt);
        }
        Ok(finder)
    }

    /// It logs in as `security` does, so that a password is asked for only once.
    fn cluster_id(
        &self,
        broker: &Endpoint,
        security: Security,
    ) -> Result<Option<String>, Box<dyn Error>> {
        let security = Security { tls: self.security.load_tls(broker)?, ..security };
        Ok(Cluster::connect(&broker.address, &security, self.timeout)?.id()?)
    }

    fn security_for(&self, http: &Endpoint) -> Result<Security, String> {
        let (Endpoint { address, is_tls }, user) = (http, self.security.user());
        let host = host_of(address);
        let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        // The same variables serve SCRAM, which sends no password. So this may come as a surprise.
        if user.is_some() && is_tls.is_none() && !self.security.uses_tls(http) && !is_local {
            return Err(format!(
                "HTTP would send the password unencrypted. Add --tls, or allow it with --http http://{address}"
            ));
        }
        if user.is_some_and(|user| user.contains(':')) {
            return Err("a user whose name has a ':' cannot log in over HTTP".into());
        }
        self.security.resolve(http)
    }

    fn search(&self) -> Search<'_> {
        let keys = [("key", &self.key), ("key", &self.key_base64)];
        let mut targets = keys.into_iter().chain([("id", &self.id), ("header", &self.header)]);
        let target = targets.find_map(|(name, value)| Some((name, value.as_deref()?)));
        let target = target.expect("clap requires one");
        Search {
            topic: &self.topic,
            target,
            since_ms: self.since,
            until_ms: self.until,
            is_uncommitted: self.uncommitted,
        }
    }
}

/// The address in a variable. One that is empty counts as not set.
fn endpoint_in(name: &str, parse: fn(&str) -> Result<Endpoint, String>) -> Option<Endpoint> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty())?;
    Some(
        parse(&text.to_string_lossy())
            .unwrap_or_else(|cause| wrong_usage(&format!("{name}: {cause}"))),
    )
}

pub fn run(args: Args) -> Outcome {
    let (finder, search) = (args.finder()?, args.search());
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let is_terminal = io::stdout().is_terminal();
    let (mut shown, mut cursor, mut is_complete, mut errors) = (0, None, true, Vec::new());
    loop {
        let page = finder.page(&search, args.max - shown, cursor.as_deref())?;
        let output = page.messages.iter().try_for_each(|found| match args.json {
            true => json::write_record(&mut out, Some(&found.id), found.partition, &found.record()),
            false => write_row(&mut out, found, is_terminal),
        });
        let output = output.and_then(|()| out.flush());
        for (id, state) in
            page.messages.iter().filter_map(|it| Some((&it.id, it.transaction.as_ref()?)))
        {
            super::text::warn(&format!("{id} is not committed: its transaction is {state}"));
        }
        let is_cut_off = output.is_err();
        written(output)?;
        shown += page.messages.len() as u64;
        is_complete &= page.complete;
        for error in page.errors {
            if errors.len() < MAX_ERRORS && !errors.contains(&error) {
                errors.push(error);
            }
        }
        cursor = page.cursor.filter(|_| !is_cut_off);
        if cursor.is_none() || shown >= args.max {
            break;
        }
    }
    if !is_complete {
        let errors = errors.join("; ");
        return Err(format!("the answer is incomplete, so matches may be missing: {errors}").into());
    }
    if shown == 0 {
        warn("no message matches");
    } else if cursor.is_some() {
        let shown = counted(shown, "message");
        warn(&format!("stopped after {shown}, and more may match; --max all shows every one"));
    }
    Ok(())
}

fn write_row(out: &mut impl Write, found: &Found, is_terminal: bool) -> io::Result<()> {
    let record = found.record();
    write_field(out, found.id.as_bytes(), "\t", is_terminal)?;
    match Timestamp::from_millisecond(record.timestamp_ms) {
        Ok(time) if record.timestamp_ms >= 0 => write!(out, "{time:.3}\t")?,
        _ => write!(out, "{}\t", record.timestamp_ms)?,
    }
    write_field(out, record.key.unwrap_or_default(), "\t", is_terminal)?;
    write_field(out, record.value.unwrap_or_default(), "\n", is_terminal)
}

/// An argument's bytes, UTF-8 or not.
fn raw() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().map(OsString::into_vec)
}

fn parse_base64(text: &str) -> Result<Bytes, base64::DecodeError> {
    BASE64.decode(text.split_whitespace().collect::<String>())
}

fn check_header(pair: Bytes) -> Result<Bytes, &'static str> {
    let has_name = pair.iter().position(|&byte| byte == b'=') > Some(0);
    has_name.then_some(pair).ok_or("expected NAME=VALUE")
}

fn parse_max(text: &str) -> Result<u64, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(u64::MAX);
    }
    let max = text.replace('_', "").parse().ok().filter(|&max| max > 0);
    max.ok_or("expected a whole number from 1, or all")
}

//! The small parsers: logins, certificates' names, look-ups' URLs, file names, settings and sizes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rcgen::{CertificateParams, DnType, Issuer, PublicKeyData, SignatureAlgorithm, SigningKey};

use super::{Inputs, LOG, Parser, texts};
use crate::auth::scram::{Hello, xor};
use crate::auth::tls::common_names;
use crate::auth::{Credential, Mechanism};
use crate::base::ids::{KeyFileState, LogFile};
use crate::base::message_id::MessageId;
use crate::base::position::Offset;
use crate::base::units;
use crate::client::parse_challenge;
use crate::format::keys::Hit;
use crate::format::layout::{self, Layout};
use crate::http::{CursorCodec, parse_query};
use crate::lookup::{Query, Target};
use crate::meta::{SETTINGS, Settings};

pub const PARSERS: &[Parser] = &[
    Parser { name: "certificate", check: certificate, seeds: || vec![issued_to("ann")] },
    Parser { name: "common-name", check: common_name, seeds: || texts(&["ann", "é, CN=root"]) },
    Parser { name: "scram-hello", check: hello, seeds: || texts(HELLOS) },
    Parser { name: "scram-answer", check: answer, seeds: || texts(ANSWERS) },
    Parser {
        name: "scram-challenge",
        check: challenge,
        seeds: || texts(&["r=ab,s=c2FsdA==,i=4096"]),
    },
    Parser { name: "cursor", check: cursor, seeds: || vec![codec().encode(HIT).into()] },
    Parser { name: "query", check: query, seeds: queries },
    Parser { name: "message-id", check: message_id, seeds: || texts(&[ID]) },
    Parser { name: "file-name", check: file_name, seeds: || texts(FILE_NAMES) },
    Parser { name: "settings", check: settings, seeds: some_settings },
    Parser { name: "size", check: size, seeds: || texts(&["512", "1.5 GiB", "2kB", "16M"]) },
    Parser { name: "duration", check: duration, seeds: || texts(&["0", "1.5s", "250 µs", "2h"]) },
];

const HELLOS: &[&str] = &["n,,n=ann,r=ab", "y,a=a=2Cb=3D,n=a=2Cb=3D,r=ab,more=1"];
const ANSWERS: &[&str] = &["c=biws,r=abOWN", "c=biws,r=ababOWN,more=1"];
const HIT: Hit = Hit { unix_ms: 1 << 40, offset: Offset(70), partition: 3 };
const ID: &str = "kmq-00000000000000000000000000000abc-3-9";
const FILE_NAMES: &[&str] = &[
    "0000000012.segment",
    "0000000003.pack",
    "0000000003.footer",
    "0.footers/0000000003.footer",
    "0000000003.object",
    "8-10.offsets",
    "8-10.batches",
    "8-10.aborts",
    "12.scratch",
    "1.checkpoint",
    "manifest",
    "12-50.keys",
    "10.journal",
    "00000000-0000-0000-0000-000000000abc",
];

/// Every name that is found occurs in the certificate's bytes.
fn certificate(der: &[u8]) -> Option<()> {
    for name in common_names(der).ok()?.iter().filter(|name| !name.is_empty()) {
        assert!(der.windows(name.len()).any(|it| it == name.as_bytes()));
    }
    Some(())
}

/// Whatever the subject is called, it is found as that, and not as its issuer or its organisation.
fn common_name(name: &[u8]) -> Option<()> {
    let name = str::from_utf8(name).ok()?;
    assert_eq!(common_names(&issued_to(name)).unwrap(), [name]);
    Some(())
}

/// An X.509 certificate without a valid signature. It is the same every time.
fn issued_to(subject: &str) -> Vec<u8> {
    let named = |common_name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, "organisation");
        params.distinguished_name.push(DnType::CommonName, common_name);
        params
    };
    named(subject)
        .signed_by(&ZeroKey, &Issuer::new(named("issuer"), ZeroKey))
        .unwrap()
        .der()
        .to_vec()
}

/// Signs with zeros, since real signatures would take most of the fuzzer's time.
struct ZeroKey;

impl PublicKeyData for ZeroKey {
    fn der_bytes(&self) -> &[u8] {
        &[0; 32]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl SigningKey for ZeroKey {
    fn sign(&self, _message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(vec![0; 64])
    }
}

fn credential() -> Credential {
    Credential::of_salted(Mechanism::Sha256, 4096, b"salted", b"salt".into())
}

/// The final message of a client that has `salted` for its password.
fn proved(bare: &str, challenge: &str, unproved: &str, salted: &[u8]) -> Vec<u8> {
    let (key, transcript) = (Mechanism::Sha256.client_key(salted), [bare, challenge, unproved]);
    let stored_key = Mechanism::Sha256.hash(&key);
    let signature = Mechanism::Sha256.hmac(&stored_key, transcript.join(",").as_bytes());
    format!("{unproved},p={}", BASE64.encode(xor(&key, &signature))).into()
}

/// A client whose first message parses can log in with the password, and not without it.
fn hello(message: &[u8]) -> Option<()> {
    let hello = Hello::parse(message)?;
    let escaped = hello.user.replace('=', "=3D").replace(',', "=2C");
    assert_eq!(Hello::parse(format!("n,,n={escaped},r=x").as_bytes()).unwrap().user, hello.user);

    let challenge = hello.challenge(credential(), "OWN");
    let (nonce, salt, iterations) = parse_challenge(&challenge.message).unwrap();
    assert!(nonce.ends_with("OWN") && (&salt[..], iterations) == (b"salt", 4096));
    let bare = str::from_utf8(message).unwrap().splitn(3, ',').last().unwrap();
    let unproved = format!("c={},r={nonce}", BASE64.encode(&message[..message.len() - bare.len()]));
    let logs_in = |salted| challenge.verify(&proved(bare, &challenge.message, &unproved, salted));
    assert!(logs_in(b"salted").is_some() && logs_in(b"other").is_none());
    Some(())
}

/// Takes an answer without its proof. A right proof does not make up for a wrong binding or nonce.
fn answer(unproved: &[u8]) -> Option<()> {
    let challenge = Hello::parse(HELLOS[0].as_bytes()).unwrap().challenge(credential(), "OWN");
    assert_eq!(challenge.verify(unproved), None);
    let unproved = str::from_utf8(unproved).ok()?;
    let last = challenge.verify(&proved(&HELLOS[0][3..], &challenge.message, unproved, b"salted"));
    let nonce = unproved.strip_prefix("c=biws,r=").and_then(|rest| rest.split(',').next());
    assert_eq!(last.is_some(), nonce.is_some_and(|it| it.ends_with("abOWN")));
    last.map(drop)
}

fn challenge(message: &[u8]) -> Option<()> {
    let message = str::from_utf8(message).ok()?;
    let (nonce, salt, _) = parse_challenge(message)?;
    assert!(message.starts_with(&format!("r={nonce},s={},i=", BASE64.encode(salt))));
    Some(())
}

fn codec() -> CursorCodec {
    CursorCodec::new("t", &Target::Key("k".into()))
}

/// Any place has a cursor, which is good for its own look-up alone, and has one spelling.
fn cursor(text: &[u8]) -> Option<()> {
    let number = |at: usize| text.iter().skip(at).take(8).fold(0, |n, &it| n << 8 | i64::from(it));
    let hit = Hit { unix_ms: number(0), offset: Offset(number(8)), partition: number(16) as u32 };
    let own = codec().encode(hit);
    assert_eq!(codec().decode(own.as_bytes()), Some(hit));
    assert_eq!(CursorCodec::new("u", &Target::Key("k".into())).decode(own.as_bytes()), None);
    assert_eq!(codec().encode(codec().decode(text)?).as_bytes(), text);
    Some(())
}

fn url(query: &Query) -> String {
    let escaped = |bytes: &[u8]| percent_encode(bytes, NON_ALPHANUMERIC).to_string();
    let target = match &query.target {
        Target::Key(key) => format!("key={}", escaped(key)),
        Target::Header { name, value } => format!("header={}={}", escaped(name), escaped(value)),
        Target::Id(id) => format!("id={id}"),
        Target::Newest(_) => unreachable!("a look-up names what it seeks"),
    };
    let Query { max, is_uncommitted, .. } = query;
    let (since, until) = query.unix_ms.clone().into_inner();
    let cursor = query.after.map(|hit| CursorCodec::new("t", &query.target).encode(hit));
    let cursor = cursor.map_or(String::new(), |it| format!("&cursor={it}"));
    format!("{target}&since={since}&until={until}&max={max}&uncommitted={is_uncommitted}{cursor}")
}

fn query(text: &[u8]) -> Option<()> {
    // However long the query is, an error quotes little of it.
    let is_short = |error: &String| assert!(error.len() < 1024);
    let query = parse_query("t", str::from_utf8(text).ok()?).inspect_err(is_short).ok()?;
    assert!((1..=1000).contains(&query.max) && !query.unix_ms.is_empty());
    assert_eq!(format!("{:?}", parse_query("t", &url(&query)).unwrap()), format!("{query:?}"));
    Some(())
}

fn queries() -> Inputs {
    let paged = format!("key=k&max=5&cursor={}", codec().encode(HIT));
    let others = ["header=a%3Db+c&since=-1&until=99", "id=order-7&uncommitted=true", "key=%ff"];
    [texts(&others), texts(&[&paged, &format!("id={ID}")])].concat()
}

fn message_id(text: &[u8]) -> Option<()> {
    let id = MessageId::parse(text).ok()??;
    assert!(id.partition >= 0 && id.offset >= Offset(0));
    assert_eq!(MessageId::parse(id.to_string().as_bytes()), Ok(Some(id)));
    Some(())
}

/// A file is taken for one of the broker's only under the name that the broker would open it by.
fn file_name(name: &[u8]) -> Option<()> {
    let (name, layout) = (str::from_utf8(name).ok()?, Layout::new(""));
    let files = [
        layout::parse_log_file(name),
        layout::parse_object(name).map(|(number, owner)| LogFile::Object { number, owner }),
        layout::parse_serial(name).map(|serial| LogFile::Keys(KeyFileState::Writing, serial)),
    ];
    let paths = files.into_iter().flatten().map(|file| layout.file(LOG.file(file)));
    let paths = paths.chain(layout::parse_journal(name).map(|number| layout.journal(number)));
    let paths = Vec::from_iter(paths.chain(layout::parse_log(name).map(|log| layout.log(log))));
    assert!(paths.len() <= 1);
    // A footer's name includes its directory.
    assert!(paths.first()?.to_str().unwrap().ends_with(&format!("/{name}")));
    Some(())
}

/// Takes a line for each setting. What is stored for them is read as the same, and stays as it is.
fn settings(text: &[u8]) -> Option<()> {
    let pairs = str::from_utf8(text).ok()?.lines().filter_map(|line| line.split_once('='));
    let mut stored = BTreeMap::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
    let (parsed, mut again) = (Settings::parse(&mut stored).ok()?, stored.clone());
    assert_eq!(format!("{:?}", Settings::parse(&mut again).unwrap()), format!("{parsed:?}"));
    assert_eq!(again, stored);
    assert!(parsed.segment_bytes(8) > 0 && parsed.allowed_times_ms(1 << 40).contains(&(1 << 40)));
    Some(())
}

fn some_settings() -> Inputs {
    let defaults = SETTINGS.iter().filter_map(|(name, _, it)| Some(format!("{name}={}", (*it)?)));
    let others = ["index.headers=a, b\ncleanup.policy=delete,Compact", "partition.groups=2"];
    defaults.map(Vec::from).chain(texts(&others)).collect()
}

/// A size is shown to within a twentieth.
fn size(text: &[u8]) -> Option<()> {
    let bytes = units::parse_bytes(str::from_utf8(text).ok()?).ok()?;
    assert_eq!(units::parse_bytes(&bytes.to_string()), Ok(bytes));
    let shown = units::parse_bytes(&units::format_bytes(bytes / 2)).unwrap();
    assert!(shown.abs_diff(bytes / 2) <= bytes / 40 + 1);
    Some(())
}

fn duration(text: &[u8]) -> Option<()> {
    let duration = units::parse_duration(str::from_utf8(text).ok()?).ok()?;
    assert_eq!(units::parse_duration(&format!("{}ns", duration.as_nanos())), Ok(duration));
    Some(())
}

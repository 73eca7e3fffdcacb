//! The broker's settings, as they show from outside.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};
use serde_json::Value;

use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::security::*;
use crate::common::{Broker, Connection, Options, Stop, keelmq, run_to_exit, temp_dir};

#[test]
fn each_listener_tells_its_own_address() {
    let flags = &[
        "--advertise=a:1,b:2,c:3",
        "--advertise=d:4",
        "--advertise=e:5",
        "--admin=ann",
        "--admin=ANONYMOUS",
    ];
    let secured = Secured::with(Options { flags, ..Options::shards(1) });
    let told = |mut client: Connection| {
        let first = only(client.call(METADATA, &MetadataRequest::default()).brokers);
        let second = only(client.call(2, &DescribeClusterRequest::default()).brokers);
        let third = client.call(3, &FindCoordinatorRequest::default().with_key(text("g")));
        assert_eq!(
            [(&second.host, second.port), (&third.host, third.port)],
            [(&first.host, first.port); 2]
        );
        format!("{}:{}", first.host, first.port)
    };
    let clients = [secured.broker.connect(), secured.connect("ssl"), secured.log_in("ann")];
    assert_eq!(clients.map(told), ["a:1", "b:2", "e:5"]);
}

#[test]
fn what_is_unsafe_or_idle_is_refused_in_one_line() {
    let authority = Authority::default();
    authority.issue("a");
    authority.issue("b");
    fs::write(authority.path("empty"), "\n").unwrap();
    let (sasl, tls) = ("--listen sasl_plaintext://127.0.0.1:0", "--tls-cert a.pem --tls-key a.key");
    for (flags, expected) in [
        ("--listen 0.0.0.0:0".into(), "add --allow-anonymous"),
        (format!("--listen ssl://0.0.0.0:0 {tls}"), "add --allow-anonymous"),
        (format!("{sasl} --listen [::]:0"), "add --allow-anonymous"),
        ("--listen sasl_ssl://127.0.0.1:0".into(), "needs --tls-cert"),
        (format!("--listen mtls://127.0.0.1:0 {tls}"), "needs --tls-client-ca"),
        (format!("--listen ssl://127.0.0.1:0 {tls} --tls-client-ca ca.pem"), "would do nothing"),
        (tls.into(), "no port uses --tls-cert"),
        ("--listen ssl://127.0.0.1:0 --tls-cert a.pem --tls-key b.key".into(), "not the key of"),
        ("--listen ssl://127.0.0.1:0 --tls-cert a.key --tls-key a.key".into(), "no certificate"),
        ("--admin ann".into(), "needs a listener that authenticates"),
        (sasl.into(), "everybody would be denied"),
        (format!("{sasl} --admin ann --admin-password-file empty"), "it is empty"),
        ("--config missing.toml".into(), "cannot read \"missing.toml\""),
    ] {
        let (flags, mut command): (String, _) =
            (flags, Options::shards(1).command(&authority.path("data"), "127.0.0.1:0"));
        let (status, stderr) =
            run_to_exit(command.current_dir(authority.path("")).args(flags.split(' ')));
        let stderr = Vec::from_iter(stderr.lines().filter(|line| !line.contains(" WARN ")));
        assert!(
            status.code() == Some(1) && only(stderr.clone()).contains(expected),
            "{flags}: {stderr:?}"
        );
    }
}

#[test]
fn the_file_and_the_variables_reach_the_broker_and_a_json_log_is_json_to_the_end() {
    let directory = temp_dir();
    let file = directory.path().join("keelmq.toml");
    fs::write(&file, "\u{feff}default-partitions = 3\r\n\r\nlog-format = 'json'\r\n").unwrap();
    let flags = vec![&*format!("--config={}", file.display()).leak()].leak();
    let mut broker = Broker::spawn(Options { flags, ..Options::shards(1) });
    let created = broker.connect().call(METADATA, &metadata_request("t", true));
    assert_eq!(only(created.topics).partitions.len(), 3);

    let mut second = keelmq();
    second.arg("serve").env("KEELMQ_CONFIG", &file).env("KEELMQ_DATA_DIR", broker.data_dir());
    let (status, stderr) = run_to_exit(second.env("KEELMQ_LISTEN", "127.0.0.1:0"));
    broker.stop(Stop::Terminate);
    assert_eq!(status.code(), Some(1));
    for (log, level, last) in
        [(stderr, "ERROR", "in use by another"), (broker.log(), "INFO", "stopped")]
    {
        let lines =
            Vec::from_iter(log.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
        let line = lines.last().unwrap();
        assert!(line["level"] == level && line["timestamp"].is_string(), "{line}");
        assert!(line["message"].as_str().unwrap().contains(last), "{line}");
    }
}

#[test]
fn all_in_the_data_directory_is_private() {
    fn count_private(directory: &Path) -> usize {
        let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        entries.fold(0, |count, path| {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
            count + if path.is_dir() { count_private(&path) } else { 1 }
        })
    }
    let mut broker = Broker::spawn(Options::shards(1));
    broker.connect().append(&broker.topic(1), 0, &Batch::of(1));
    broker.stop(Stop::Terminate);
    assert!(count_private(broker.data_dir()) >= 3);
}

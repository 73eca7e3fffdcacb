//! The audit log: each change, denial and failed login, with who did it.

use std::fs;
use std::path::PathBuf;

use kafka_protocol::messages::*;
use serde_json::Value;

use crate::admin::{BROKER, SET, TOPIC, edit_resource};
use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::security::{ADMIN, Authority, PASSWORD, Secured, acl, allowance};
use crate::common::{Connection, Options, temp_dir, wait_for};
use crate::{one, with};

struct Audited {
    secured: Secured,
    file: PathBuf,
    _directory: tempfile::TempDir,
}

impl Audited {
    fn start() -> Self {
        let directory = temp_dir();
        let file = directory.path().join("audit.jsonl");
        let flags = vec![&*format!("--audit-log={}", file.display()).leak()].leak();
        Self {
            secured: Secured::with(Options { flags, ..Options::shards(2) }),
            file,
            _directory: directory,
        }
    }

    /// Waits for so many, and gives each as `user: action object (outcome)`.
    fn lines(&self, count: usize) -> Vec<String> {
        let text = wait_for("the audit log", || {
            fs::read_to_string(&self.file).ok().filter(|it| it.matches('\n').count() >= count)
        });
        assert!(!text.contains("hörse") && !text.contains("secret"), "{text}");
        let brief = |line| {
            let line: Value = serde_json::from_str(line).unwrap();
            assert!(line["address"] == "127.0.0.1" && line["timestamp"].is_string(), "{line}");
            let [user, action, object, outcome] =
                ["user", "action", "object", "outcome"].map(|it| line[it].as_str().unwrap());
            format!("{user}: {action} {object} ({outcome})")
        };
        text.lines().map(brief).collect()
    }
}

#[test]
fn each_change_has_one_line_and_reading_and_producing_have_none() {
    let audited = Audited::start();
    let (topic, mut admin) = (audited.secured.topic("t", 1), audited.secured.log_in(ADMIN));
    admin.append(&topic, 0, &Batch::of(2));
    admin.read_all(&topic, 0);
    admin.call(
        7,
        &with!(CreateTopicsRequest {
            validate_only: true,
            topics: vec![new_topic("tried", 1, &[])]
        }),
    );
    admin.create_topic(new_topic("t", 1, &[]));
    edit_resource(&mut admin, 1, (TOPIC, "t"), &[(SET, "retention.ms", "7000000")]);
    edit_resource(&mut admin, 1, (BROKER, ""), &[(SET, "ssl.key.password", "secret")]);
    admin.add_user("ann");
    admin.add_acls([allowance("ann", acl::READ, acl::TOPIC, "t")]);
    admin.call(
        1,
        &with!(AlterClientQuotasRequest {
            entries: vec![quota(&[("user", Some("ann"))], "max_groups", Some(1.0))]
        }),
    );
    admin.call(
        2,
        &with!(DeleteRecordsRequest {
            timeout_ms: TIMEOUT_MS,
            topics: one!(delete_records_request::DeleteRecordsTopic {
                name: text("t"),
                partitions: one!(delete_records_request::DeleteRecordsPartition { offset: 1 })
            })
        }),
    );
    admin.delete_topic("t");
    let expected = [
        "create topic t (done)",
        "create topic t (refused)",
        "alter topic t (done)",
        "alter broker all brokers (refused)",
        "alter user ann (done)",
        "add ACL ann (done)",
        "alter quotas user ann (done)",
        "delete records t (done)",
        "delete topic t (done)",
    ];
    assert_eq!(audited.lines(expected.len()), expected.map(|it| format!("admin: {it}")));
    assert!(!audited.secured.broker.log().contains("delete topic"));
}

#[test]
fn denials_and_failed_logins_are_logged_and_a_mistyped_password_is_not() {
    let audited = Audited::start();
    let secured = &audited.secured;
    secured.topic("t", 1);
    secured.log_in(ADMIN).add_user("ann");
    audited.lines(2);
    // As a rotation does.
    fs::remove_file(&audited.file).unwrap();

    assert_ne!(secured.log_in("ann").delete_topic("t"), 0);
    for user in ["ann", "ann", PASSWORD] {
        assert_ne!(secured.connect("sasl_ssl").try_plain(&format!("\0{user}\0wrong")), 0);
    }
    let other = Authority::default();
    let foreign = secured.authority.client(Some(other.issue("ann")));
    let mut stranger = Connection::open(secured.address("mtls")).with_tls(foreign);
    let (frame, pending) = stranger.frame(0, &ApiVersionsRequest::default());
    assert!(stranger.write(&frame).and_then(|()| stranger.try_receive(pending)).is_err());

    let lines = audited.lines(5);
    assert!(lines[0].starts_with("ann: ") && lines[0].ends_with("topic t (denied)"), "{lines:?}");
    assert_eq!(
        lines[1..],
        [
            "ann: log in PLAIN (failed)",
            "ann: log in PLAIN (failed)",
            "(unknown): log in PLAIN (failed)",
            "(unknown): log in certificate (failed)",
        ]
    );
    assert!(fs::read_to_string(&audited.file).unwrap().contains("4 login(s) have failed"));
}

#[test]
fn a_name_cannot_forge_a_line() {
    let secured = Secured::with(Options::shards(1));
    secured
        .broker
        .connect()
        .call(2, &with!(DeleteGroupsRequest { groups_names: vec![text("a\n\x1b[2JFORGED")] }));
    secured.broker.logs(&["ANONYMOUS", "FORGED", "denied"]);
    assert!(!secured.broker.log().contains('\x1b'));
}

#[test]
fn a_flood_of_denials_is_cut_short_and_counted() {
    let audited = Audited::start();
    let mut stranger = audited.secured.broker.connect();
    let groups = Vec::from_iter((0..1000).map(|it| text(&format!("g{it}"))));
    stranger.call(2, &with!(DeleteGroupsRequest { groups_names: groups }));
    let has_count = || fs::read_to_string(&audited.file).unwrap().contains("left_out");
    assert!(audited.lines(50).len() <= 100);
    wait_for("the count of what was left out", || {
        stranger.delete_topic("t");
        has_count().then_some(())
    });
}

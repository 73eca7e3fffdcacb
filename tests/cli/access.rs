//! `keelmq user` and `keelmq acl`.

use serde_json::{Value, json};

use crate::common::keelmq;
use crate::common::security::{ADMIN, PASSWORD, Secured};
use crate::run::{has_row, objects};
use crate::security::{admin, as_user, ran, start};
use crate::terminal::shows_it_escaped;

/// The ACLs that a command reports, each as its fields with spaces between them.
fn acls(secured: &Secured, line: &str) -> Vec<String> {
    let fields = ["principal", "permission", "operation", "resource", "pattern", "name", "host"];
    let row = |acl: &Value| fields.map(|field| acl[field].as_str().unwrap()).join(" ");
    objects(&admin(secured, &format!("acl {line} --json"))).iter().map(row).collect()
}

#[test]
fn a_user_is_added_gets_another_password_and_is_deleted() {
    let (secured, name) = (start(), "a,n=n");
    let log_in = |password: &str, mechanism: &str| {
        let mut command = as_user(&secured, name, "topic list");
        command.envs([("KEELMQ_PASSWORD", password), ("KEELMQ_SASL_MECHANISM", mechanism)]);
        ran(command, "")
    };
    let credential =
        |bits, count| json!({"mechanism": format!("SCRAM-SHA-{bits}"), "iterations": count});
    let both = json!([credential(256, 4096), credential(512, 4096)]);
    assert_eq!(
        objects(&admin(&secured, &format!("user add {name} --json"))),
        [json!({"user": name, "credentials": both, "created": true})]
    );
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"] {
        log_in(PASSWORD, mechanism).ok();
    }
    ran(as_user(&secured, ADMIN, &format!("user add {name}")), "").fails_with(&["already exists"]);
    ran(as_user(&secured, name, "user list"), "").fails_with(&["not authorised"]);

    let options = "--mechanism scram-sha-512 --iterations 5000 --new-password-file /dev/stdin";
    let set = as_user(&secured, ADMIN, &format!("user set {name} {options}"));
    assert_eq!(
        ran(set, "\u{feff} new \r\n").ok(),
        format!("Replaced the password of user {name}.\n")
    );
    log_in(" new ", "SCRAM-SHA-512").ok();
    log_in(PASSWORD, "SCRAM-SHA-256").fails_with(&["wrong user name or password"]);
    assert_eq!(
        objects(&admin(&secured, "user list --json")),
        [
            json!({"user": name, "credentials": [credential(512, 5000)]}),
            json!({"user": ADMIN, "credentials": both})
        ]
    );
    assert!(has_row(&admin(&secured, "user list"), "a,n=n SCRAM-SHA-512 5000"));

    let delete = || ran(as_user(&secured, ADMIN, &format!("user delete {name} --json")), "");
    assert_eq!(objects(&delete().ok()), [json!({"user": name, "deleted": true})]);
    log_in(" new ", "SCRAM-SHA-512").fails_with(&["wrong user name or password"]);
    delete().fails_with(&["does not exist"]);
}

#[test]
fn an_administrator_changes_their_own_password_for_both_mechanisms() {
    let secured = start();
    ran(as_user(&secured, ADMIN, "user set admin --new-password-file /dev/stdin"), "new").ok();
    let mut list = as_user(&secured, ADMIN, "topic list --sasl-mechanism SCRAM-SHA-512");
    list.env("KEELMQ_PASSWORD", "new");
    ran(list, "").ok();
}

#[test]
fn each_acl_allows_or_denies_what_it_says() {
    let secured = start();
    admin(&secured, "user add ann");
    let ann = |line: &str| ran(as_user(&secured, "ann", line), "m\n");
    ann("produce shop.a").fails_with(&["topic shop.a: not authorised"]);
    admin(&secured, "acl add ann --producer --consumer --topic-prefix shop. --host 127.0.0.2");
    ann("produce shop.a").fails_with(&["not authorised"]);
    admin(&secured, "acl add ann --producer --consumer --topic-prefix shop. --host 127.0.0.1");
    ann("produce shop.a").succeeds();

    ann("produce shop.a --transaction").fails_with(&["--transactional-id-prefix keelmq-"]);
    admin(&secured, "acl add ann --producer --transactional-id-prefix keelmq-");
    ann("produce shop.a --transaction").ok();
    ann("consume shop.a -e -g g").fails_with(&["group g: not authorised", "--consumer --group"]);
    admin(&secured, "acl add * --consumer --group g");
    assert_eq!(ann("consume shop.a -e -g g").ok(), "m\nm\n");

    admin(&secured, "acl add ann --deny -o write --topic shop.a");
    ann("produce shop.a").fails_with(&["not authorised", "Sent 0 messages"]);
    admin(&secured, "acl remove ann --deny -o write --topic shop.a");
    ann("produce shop.a").ok();

    ann("acl list").fails_with(&["ACLs: not authorised"]);
    admin(&secured, "acl add ann --cluster -o describe");
    assert!(has_row(&ann("acl list").ok(), "User:* allow read group literal g *"));
    ann("acl add ann --cluster -o alter").fails_with(&["not authorised"]);
    ann("acl remove ann --all").fails_with(&["not authorised"]);
}

#[test]
fn acls_are_listed_by_what_they_bear_on_and_removed_by_what_they_name() {
    let secured = start();
    let consumer = [
        "User:ann allow read topic prefixed shop. *",
        "User:ann allow describe topic prefixed shop. *",
        "User:ann allow read group literal g *",
    ];
    let flags = "User:ann --consumer --topic-prefix shop. --group g";
    assert_eq!(acls(&secured, &format!("add {flags} --dry-run")), consumer);
    assert_eq!(admin(&secured, "acl list"), "");
    assert_eq!(acls(&secured, &format!("add {flags}")), consumer);
    let (bobs, everybodys) =
        ("bob --deny -o AlterConfigs --topic shop.a --host ::1", "* -o all --topic *");
    admin(&secured, &format!("acl add {bobs}"));
    admin(&secured, &format!("acl add {everybodys}"));

    let listed = |filter: &str| {
        let rows = acls(&secured, format!("list {filter}").trim_end());
        String::from_iter(rows.iter().map(|row| &row["User:".len()..][..1]))
    };
    assert_eq!(listed(""), "*aaab");
    assert_eq!(listed("bob"), "*b");
    assert_eq!(listed("--topic shop.a"), "*aab");
    assert_eq!(listed("--topic shop"), "*");
    assert_eq!(listed("--topic-prefix sh"), "*aab");
    assert_eq!(listed("ann --group g --cluster"), "a");

    let remove = |flags: &str| ran(as_user(&secured, ADMIN, &format!("acl remove {flags}")), "");
    for miss in ["ann --consumer --topic shop.", "bob -o alter-configs --topic shop.a", "an --all"]
    {
        remove(miss).fails_with(&["no such ACL"]);
    }
    assert!(remove(bobs).ok().starts_with("Removed 1 ACL.\n"));
    assert_eq!(acls(&secured, "remove ann --all --dry-run"), consumer);
    assert_eq!(acls(&secured, "remove ann --all --group g"), consumer[2..]);
    assert_eq!(acls(&secured, "remove ann --all"), consumer[..2]);
    assert_eq!(acls(&secured, "list"), ["User:* allow all topic literal * *"]);
}

#[test]
fn flags_that_would_make_a_useless_acl_are_wrong_usage() {
    for (flags, cause) in [
        ("add ann --producer", "name a resource"),
        ("remove ann", "name a resource"),
        ("add ann --topic t", "--producer, or --consumer, or --operation"),
        ("add ann --producer --topic t --group g", "for the group"),
        ("add ann -o write --group g", "a group has no operation write"),
        ("add ann --consumer --topic shop*", "-prefix"),
        ("add ann --consumer --topic-prefix shop*", "without '*'"),
        ("add ann --consumer --topic t --host 127.0.0.0/8", "one IP address"),
        ("remove ann --all --deny", "cannot be used with"),
    ] {
        let mut command = keelmq();
        command.args(["acl", "--broker", "127.0.0.1:0"]).args(flags.split(' '));
        let ran = ran(command, "");
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{flags}: {}", ran.stderr);
    }
}

#[test]
fn users_and_acls_reach_a_terminal_escaped() {
    let secured = start();
    // The broker takes a mark of direction in any name, and control characters in a resource's.
    for line in [
        "user add \u{202e}2J",
        "user list",
        "user list --json",
        "acl add \u{202e}2J --consumer --group \x1b[2J",
        "acl list",
        "acl list --json",
        "acl remove \u{202e}2J --all",
        "user delete \u{202e}2J",
    ] {
        shows_it_escaped(as_user(&secured, ADMIN, line), 0);
    }
    shows_it_escaped(as_user(&secured, "\u{202e}2J", "user list"), 1);
}

//! The client commands over TLS and SASL, and what they say when that fails.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::security::{ADMIN, Authority, PASSWORD, Secured};
use crate::common::{Broker, Options, keelmq, run_to_exit};
use crate::run::{Ran, objects, run_command};
use crate::terminal::Terminal;

/// Its journals take little time to make.
pub const SMALL: Options =
    Options { shards: 2, memory: Some("64MiB"), disk_reserve: None, flags: &[] };

pub fn start() -> Secured {
    Secured::with(SMALL)
}

/// A command that starts among the certificates, and finds the listener of `scheme` and HTTP by
/// its variables. It is told nothing of security.
pub fn at(secured: &Secured, scheme: &str, line: &str) -> Command {
    let address = match scheme {
        "plaintext" => secured.broker.address(),
        _ => secured.address(scheme),
    };
    let mut command = keelmq();
    command.args(line.split(' ')).current_dir(secured.authority.path("")).env_clear();
    command.env("KEELMQ_BROKER", address.to_string());
    command.env("KEELMQ_BROKER_HTTP", secured.broker.http_address().to_string());
    command
}

/// Over SASL_SSL, wholly by variables.
pub fn as_user(secured: &Secured, user: &str, line: &str) -> Command {
    let mut command = at(secured, "sasl_ssl", line);
    command.envs([("KEELMQ_CA_FILE", "ca.pem"), ("KEELMQ_USER", user)]);
    command.envs([("KEELMQ_PASSWORD", PASSWORD), ("KEELMQ_NEW_PASSWORD", PASSWORD)]);
    command
}

/// Nothing that a command prints may have the password.
pub fn ran(command: Command, input: &str) -> Ran {
    let ran = run_command(command, input);
    assert!(!ran.stdout.contains(PASSWORD) && !ran.stderr.contains(PASSWORD));
    ran
}

#[track_caller]
pub fn admin(secured: &Secured, line: &str) -> String {
    ran(as_user(secured, ADMIN, line), "").succeeds()
}

#[test]
fn messages_make_the_round_trip_by_every_way_in() {
    let secured = start();
    let [certificate, key] = secured.authority.issue(ADMIN).map(|it| fs::read(it).unwrap());
    fs::write(secured.authority.path("both.pem"), [key, certificate].concat()).unwrap();
    admin(&secured, "acl add ANONYMOUS --producer --consumer --topic * --group *");
    let login = "--user admin --password-file password";
    // Many records of TLS, and more than one request.
    let input = format!("first\n{}\nlast\n", "0123456789".repeat(30_000));
    for (number, (scheme, options)) in [
        ("ssl", "--ca-file ca.pem".into()),
        ("mtls", "--ca-file ca.pem --client-cert admin.pem --client-key admin.key".into()),
        ("mtls", "--ca-file ca.pem --client-cert both.pem".into()),
        ("sasl_plaintext", login.into()),
        ("sasl_ssl", format!("--ca-file ca.pem {login} --sasl-mechanism scram-sha-512")),
        ("sasl_ssl", format!("--ca-file ca.pem {login} --sasl-mechanism PLAIN")),
    ]
    .into_iter()
    .enumerate()
    {
        let run = |line: String| ran(at(&secured, scheme, &format!("{line} {options}")), &input);
        assert_eq!(
            run(format!("produce t{number}")).succeeds(),
            format!("Sent 3 messages to t{number}.\n")
        );
        assert!(run(format!("consume t{number} -e -g g{number}")).ok() == input, "{options}");
    }
    assert_eq!(objects(&admin(&secured, "group describe g5 --json"))[0]["lag"], 0);
}

#[test]
fn a_flag_goes_before_a_variable_and_a_scheme_before_both() {
    let secured = start();
    admin(&secured, "topic create t");
    let list = |line: &str, variables: &[(&str, &str)]| {
        let mut command = as_user(&secured, ADMIN, line);
        command.envs(variables.iter().copied());
        ran(command, "")
    };
    assert_eq!(list("topic --user admin list", &[("KEELMQ_USER", "nobody")]).ok(), "t\n");
    assert_eq!(
        list("topic list --password-file password", &[("KEELMQ_PASSWORD", "x")]).ok(),
        "t\n"
    );
    let plain = format!("topic list -b sasl_plaintext://{}", secured.address("sasl_plaintext"));
    assert_eq!(list(&plain, &[]).ok(), "t\n");
    // The second is how the system names its authorities.
    let system = [("KEELMQ_CA_FILE", ""), ("SSL_CERT_FILE", "ca.pem"), ("KEELMQ_TLS", "1")];
    assert_eq!(list("topic list", &system).ok(), "t\n");
    assert!(!list("topic --help", &[]).ok().contains("ca.pem"));
}

#[test]
fn a_failure_names_its_cause_and_its_remedy() {
    // The certificate does not have this address.
    let secured = Secured::with(Options { flags: &["--listen=ssl://127.0.0.2:0"], ..SMALL });
    let stranger = Authority::default();
    stranger.issue(ADMIN);
    secured.authority.issue(ADMIN);
    for (from, to) in [("ca.pem", "other.pem"), ("admin.pem", "x.pem"), ("admin.key", "x.key")] {
        fs::copy(stranger.path(from), secured.authority.path(to)).unwrap();
    }
    fs::write(secured.authority.path("wrong"), "wrong\n").unwrap();
    let ca = |rest: &str| format!("--ca-file ca.pem {rest}");
    let cases: &[(&str, &str, &[&str])] = &[
        ("plaintext", "--ca-file ca.pem", &["does not seem to speak TLS", "leave out --tls"]),
        ("sasl_plaintext", "--ca-file ca.pem", &["does not seem to speak TLS"]),
        ("ssl", "--json", &["--tls", "expects TLS"]),
        ("ssl", "--ca-file other.pem", &["unknown authority", "--ca-file"]),
        ("ssl", "--ca-file ca.pem", &["not valid for name", "127.0.0.2", "subjectAltName"]),
        ("ssl", "--ca-file missing.pem", &["missing.pem", "No such file"]),
        ("ssl", "--ca-file password", &["no certificate"]),
        ("mtls", "--ca-file ca.pem", &["requires a client certificate", "--client-cert"]),
        ("mtls", &ca("--client-cert x.pem --client-key x.key"), &["refused the client cert"]),
        ("mtls", &ca("--client-cert admin.pem --client-key x.key"), &["x.key is not that of"]),
        ("mtls", &ca("--client-cert admin.pem"), &["private key", "--client-key"]),
        ("sasl_ssl", "--ca-file ca.pem", &["expects a SASL login", "--user"]),
        ("sasl_ssl", &ca("-u admin"), &["no password for admin", "KEELMQ_PASSWORD"]),
        ("sasl_ssl", &ca("-u admin --password-file ca.pem"), &["more than one line"]),
        ("sasl_ssl", &ca("-u admin --password-file wrong"), &["as admin: wrong user name or"]),
        ("sasl_plaintext", "-u x --password-file password --sasl-mechanism plain", &["wrong user"]),
        ("plaintext", "-u admin --password-file password", &["takes no password", "--user"]),
        ("plaintext", "--json", &["topic t: not authorised", "keelmq acl add"]),
    ];
    for (scheme, options, parts) in cases {
        // One that tried again would outlast the test's patience.
        let line = format!("produce t --timeout 1h {options}");
        let (status, shown) = run_to_exit(&mut at(&secured, scheme, &line));
        Ran { status: status.code().unwrap(), stdout: String::new(), stderr: shown }
            .fails_with(parts);
    }
}

#[test]
fn passwords_are_typed_without_echo() {
    let secured = start();
    let open = |line: &str| {
        let line = format!("{line} --ca-file ca.pem --user admin");
        let keelmq = at(&secured, "sasl_ssl", &line);
        // A shell's background jobs ignore Ctrl-C, and their children inherit that.
        let mut heeding = Command::new("env");
        heeding.arg("--default-signal=INT").arg(keelmq.get_program()).args(keelmq.get_args());
        heeding.current_dir(keelmq.get_current_dir().unwrap()).env_clear();
        heeding.envs(keelmq.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Terminal::start(heeding)
    };
    for (again, status, outcome) in [("typo\n", 1, "the two differ"), ("sesame\n", 0, "Added user")]
    {
        let mut terminal = open("user add ann");
        terminal.answer("Password for admin: ", &format!("{PASSWORD}\n"));
        terminal.answer("New password for ann: ", "sesame\n");
        terminal.answer("The same again: ", again);
        let (exit, shown) = terminal.finish();
        assert_eq!(exit.code(), Some(status), "{shown}");
        assert!(shown.contains(outcome) && !shown.contains("sesame") && !shown.contains(PASSWORD));
    }
    let mut list = as_user(&secured, "ann", "topic list");
    list.env("KEELMQ_PASSWORD", "sesame");
    ran(list, "").ok();

    let mut terminal = open("topic list");
    terminal.answer("Password for admin: ", "half\x03");
    let (exit, shown) = terminal.finish();
    assert_eq!((exit.signal(), &*shown), (Some(libc::SIGINT), "Password for admin: \n"));
}

#[test]
fn find_logs_in_over_https() {
    let secured = start();
    secured.authority.issue("ann");
    ran(as_user(&secured, ADMIN, "produce t -k k"), "found\n").succeeds();
    admin(&secured, "user add ann");
    let find = |options: &str| ran(at(&secured, "ssl", &format!("find t -k k {options}")), "");
    let by_password = "--ca-file ca.pem -u ann --password-file password";
    let by_certificate = "--ca-file ca.pem --client-cert ann.pem --client-key ann.key";
    find(by_password).fails_with(&["topic t: not authorised", "--consumer --topic t"]);
    admin(&secured, "acl add ann --consumer --topic t");
    for options in [by_password, by_certificate] {
        assert!(find(options).ok().ends_with("\tk\tfound\n"));
    }

    find("--ca-file ca.pem").fails_with(&["expects a login", "--user"]);
    find(&by_password.replace("ann", "bob")).fails_with(&["as bob: wrong user name or password"]);
    find("--ca-file ann.pem").fails_with(&["unknown authority"]);
    find("--json").fails_with(&["plain HTTP", "--http https://"]);
    // This is loopback too, in a spelling that the command does not know for it.
    find("-u ann --password-file password --http 127.1:0").fails_with(&["unencrypted"]);
    let plain = Broker::spawn(SMALL);
    find(&format!("--ca-file ca.pem --http {}", plain.http_address()))
        .fails_with(&["does not seem to speak TLS", "--http http://"]);
}

#[test]
fn the_benchmarks_run_over_sasl_ssl_with_the_documented_rights_and_leave_nothing() {
    let secured = start();
    admin(&secured, "user add bench");
    let run = |line: &str| {
        let line = format!("{line} --json --broker {}", secured.address("sasl_ssl"));
        ran(as_user(&secured, "bench", &line), "")
    };
    let report = |line: &str| serde_json::from_str::<Value>(&run(line).ok()).unwrap();
    let refused = run("bench one-producer");
    refused.fails_with(&["not authorised"]);
    assert!(!refused.stderr.contains("could not be deleted"), "{}", refused.stderr);
    let own = "--topic-prefix keelmq-bench- --group-prefix keelmq-bench-";
    admin(&secured, &format!("acl add bench -o all {own} --transactional-id-prefix keelmq-"));

    // Many replies in a record, and then more in flight than a socket takes.
    for (shape, messages) in [("--depth 64 --size 100", 500), ("--depth 24 --size 500KiB", 24)] {
        let report =
            report(&format!("bench one-producer {shape} --messages {messages} --consumers 1"));
        assert_eq!(report["consume"]["verified_messages"], messages);
        assert_eq!(report["broker"]["security"], "sasl_ssl, SCRAM-SHA-256");
    }
    let figures = &report("bench-clients commits --groups 3 --duration 1s")["commits"];
    assert!(figures["commits_per_s"].as_f64() > Some(0.0), "{figures}");
    assert_eq!([&figures["restart_s"], &figures["cpu_cores"]], [&json!(null); 2]);
    assert_eq!(admin(&secured, "topic list"), "");
}

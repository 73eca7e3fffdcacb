//! `keelmq quota` and `keelmq client`, and what the metrics tell of throttling.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use crate::common::batch::{Batch, Record};
use crate::common::requests::{PRODUCE, new_topic, produce_request};
use crate::common::{Stop, wait_for};
use crate::find::broker;
use crate::http_figures::Metrics;
use crate::run::{has_row, object, objects, run};
use crate::security::{admin, as_user, ran, start};

#[test]
fn quotas_are_set_listed_and_removed_and_outlast_a_kill() {
    let mut broker = broker();
    let line = "quota set --for-user ann producer_byte_rate=10MiB max-groups=3";
    assert_eq!(
        run(&broker, line, "").succeeds(),
        "Quotas for user ann: producer_byte_rate=10 MiB, max_groups=3.\n"
    );
    let pair = json!({"entity": {"user": null, "client_id": "app"}, "quotas": {"request_percentage": 12.5}});
    assert_eq!(
        object(&broker, "quota set --each-user --for-client app request_percentage=12.5"),
        pair
    );
    let ip = json!({"entity": {"ip": "::1"}, "quotas": {"connection_creation_rate": 9}});
    assert_eq!(object(&broker, "quota set --for-ip 0:0::1 connection_creation_rate=9"), ip);

    broker.restart(Stop::Kill);
    let table = run(&broker, "quota list", "").ok();
    for row in [
        "ann - - producer_byte_rate 10 MiB",
        "ann - - max_groups 3",
        "<default> app - request_percentage 12.5",
        "- - ::1 connection_creation_rate 9",
    ] {
        assert!(has_row(&table, row), "{table}");
    }
    let rest = json!({"entity": {"user": "ann"}, "quotas": {"producer_byte_rate": 10 << 20}});
    assert_eq!(object(&broker, "quota remove --for-user ann max_groups"), rest);
    assert_eq!(
        run(&broker, "quota remove --for-user ann", "").ok(),
        "Quotas for user ann: none.\n"
    );
    assert_eq!(objects(&run(&broker, "quota list --json", "").ok()), [pair, ip]);
}

#[test]
fn a_bad_quota_is_refused_with_its_cause_and_changes_nothing() {
    let broker = broker();
    let long_name = format!("set --for-user {} max_groups=1", "n".repeat(256));
    for (line, cause) in [
        ("set --for-user ann producer_byte_rate=0", "above 0"),
        ("set --each-user max_connections=0", "above 0"),
        ("set --for-user ann max_groups=1 request_percentage=NaN", "above 0"),
        ("set --for-user ann max_groups=1.5", "whole number"),
        ("set --for-user ann max_groups=-1", "whole number"),
        ("set --for-user ann max_groups=1 max_groups=2", "twice"),
        ("set --for-client app max_groups=1", "users alone"),
        ("set --for-user ann connection_creation_rate=1", "IP addresses alone"),
        ("set --each-ip producer_byte_rate=1", "users and client ids alone"),
        ("set --for-ip nowhere connection_creation_rate=1", "nowhere"),
        ("set --each-ip --each-user connection_creation_rate=1", "IP address"),
        (&long_name, "255 bytes"),
        ("remove --for-user ann", "no quota is set for user ann"),
        ("remove --each-client consumer_byte_rate", "consumer_byte_rate is not set"),
    ] {
        run(&broker, &format!("quota {line}"), "").fails_with(&[cause]);
    }
    for (line, cause) in [
        ("set max_groups=1", "--for-user"),
        ("set --for-user ann", "QUOTA=VALUE"),
        ("set --for-user ann --each-user max_groups=1", "cannot be used with"),
        ("set --for-user ann speed=1", "the quotas are producer_byte_rate"),
        ("set --for-user ann max_groups=many", "max_groups is a number"),
        ("set --for-user ann max_stored_bytes=lots", "lots"),
        ("set --for-user ann max_groups", "="),
    ] {
        let ran = run(&broker, &format!("quota {line}"), "");
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{line}: {}", ran.stderr);
    }
    assert_eq!(run(&broker, "quota list --json", "").ok(), "");
}

#[test]
fn quotas_and_clients_are_shown_only_to_those_with_the_right() {
    let secured = start();
    admin(&secured, "user add ann");
    for line in ["quota list", "quota set --for-user ann max_groups=9", "client list --over 1ms"] {
        ran(as_user(&secured, "ann", line), "").fails_with(&["not authorised"]);
    }
    let _connections = [(); 2].map(|()| secured.log_in("ann"));
    wait_for("ann's connections alone", || {
        let clients = objects(&admin(&secured, "client list --over 1ms --json"));
        let anns = clients.iter().filter(|it| it["user"] == "ann");
        anns.map(|it| &it["connections"]).eq([&json!(2)]).then_some(())
    });
}

#[test]
fn the_list_of_clients_and_the_metrics_show_who_is_throttled() {
    let broker = broker();
    let topic = broker.create_topic("t", 1, &[]);
    run(&broker, "quota set --each-user producer_byte_rate=100KiB max_partitions=1", "").ok();
    let throttled = |name| Metrics::of(&broker).sum(name, "quota=\"producer_byte_rate\"");
    assert_eq!(throttled("throttled_total"), 0);

    let request = produce_request(&topic, [(0, Batch::new([Record::new([1; 300_000])]).encode())]);
    let (mut noisy, is_done) = (broker.connect(), AtomicBool::new(false));
    // It is worth three seconds, of which the client has saved up one at most.
    noisy.call(PRODUCE, &request);
    let request = produce_request(&topic, [(0, Batch::new([Record::new([1; 20_000])]).encode())]);
    let (noisiest, table) = std::thread::scope(|scope| {
        // It ends by itself if an assertion fails.
        scope.spawn(|| {
            (0..150)
                .take_while(|_| !is_done.load(Relaxed))
                .for_each(|_| _ = noisy.call(PRODUCE, &request))
        });
        let noisiest = wait_for("the producer to come first", || {
            let first =
                objects(&run(&broker, "client list --over 500ms --json", "").ok()).remove(0);
            (first["received_bytes_per_s"].as_f64()? > 5000.0).then_some(first)
        });
        is_done.store(true, Relaxed);
        (noisiest, run(&broker, "client list --over 1ms", "").ok())
    });
    assert_eq!([&noisiest["user"], &noisiest["host"]], ["ANONYMOUS", "127.0.0.1"]);
    assert!(noisiest["throttled_ms"].as_u64().unwrap() > 1000, "{noisiest}");
    assert!(noisiest["requests_per_s"].as_f64().unwrap() > 0.0, "{noisiest}");
    let id = noisiest["client_id"].as_str().unwrap();
    assert!(table.contains("THROTTLED MS") && table.contains(id), "{table}");

    assert!(throttled("throttled_total") > 0 && throttled("throttled_seconds_total") > 0);
    assert_ne!(broker.connect().create_topic(new_topic("more", 1, &[])).error_code, 0);
    let metrics = Metrics::of(&broker);
    assert_eq!(metrics.sum("quota_refusals_total", "quota=\"max_partitions\""), 1);
    assert_eq!(metrics.sum("throttled_total", "quota=\"consumer_byte_rate\""), 0);
}

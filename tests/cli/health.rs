//! Trouble shows in `keelmq health`, the metrics, the recent errors and the log.

use serde_json::json;

use crate::common::batch::{Batch, Record};
use crate::common::requests::only;
use crate::common::{Broker, Options, Stop};
use crate::http::request;
use crate::http_figures::Metrics;
use crate::run::{column, object, objects, run};
use crate::security::SMALL;

#[test]
fn a_full_disk_shows_before_any_produce_and_a_produce_is_told_at_once() {
    let mut broker = Broker::spawn(SMALL);
    broker.create_topic("t", 1, &[]);
    assert_eq!(object(&broker, "health"), json!({ "healthy": true, "problems": [] }));
    assert_eq!(Metrics::of(&broker).sum("disk_full", ""), 0);
    broker.stop(Stop::Terminate);

    broker.resume(Options { disk_reserve: Some("1000000GiB"), ..SMALL });
    let metrics = Metrics::of(&broker);
    assert!(metrics.sum("disk_full", "") > 0);
    assert!((1..metrics.sum("disk_size_bytes", "")).contains(&metrics.sum("disk_free_bytes", "")));
    let health = run(&broker, "health --json", "");
    health.fails_with(&["1 problem"]);
    let health = only(objects(&health.stdout));
    assert_eq!(column(&health["problems"], "kind"), json!(["disk_full"]));
    let route = request(&broker, "GET /v1/health");
    assert_eq!(
        (route.status, column(&route.body["problems"], "kind")),
        (503, json!(["disk_full"]))
    );
    assert_eq!(request(&broker, "GET /ready").status, 200);

    let refused = run(&broker, "produce t --timeout 1h", "a\n");
    refused.fails_with(&["disk is full"]);
    assert!(!refused.stderr.contains("may be stored"), "{}", refused.stderr);
}

#[test]
fn refused_produces_are_counted_kept_with_their_client_and_logged_briefly() {
    let broker = Broker::spawn(SMALL);
    let (topic, mut client) =
        (broker.create_topic("t", 1, &[("max.message.bytes", "100")]), broker.connect());
    let [small, large] = [1, 200].map(|bytes| Batch::new([Record::new(vec![0; bytes])]));
    client.append(&topic, 0, &small);
    (0..200).for_each(|_| assert_ne!(client.produce(&topic, 0, large.encode()).error_code, 0));

    let metrics = Metrics::of(&broker);
    for (name, labels, expected) in [
        ("requests_total", r#"api="Produce""#, 201),
        ("request_duration_seconds_count", r#"api="Produce""#, 201),
        ("request_errors_total", r#"api="Produce",error="MESSAGE_TOO_LARGE""#, 200),
        ("topic_produced_messages_total", r#"topic="t""#, 1),
        ("topic_produced_bytes_total", r#"topic="t""#, small.encode().len()),
    ] {
        assert_eq!(metrics.sum(name, labels), expected, "{name}");
    }
    assert!(metrics.sum("user_received_bytes_total", "ANONYMOUS") > 200 * 200);

    let error = &request(&broker, "GET /v1/errors").body["recent_errors"][0];
    let fields = ["api", "error", "topic", "user", "address", "count"].map(|it| error[it].clone());
    assert_eq!(
        json!(fields),
        json!(["Produce", "MESSAGE_TOO_LARGE", "t", "ANONYMOUS", "127.0.0.1", 200])
    );
    broker.logs(&["WARN", "Produce", "\"t\"", "MESSAGE_TOO_LARGE"]);
    assert!(broker.log().matches("MESSAGE_TOO_LARGE").count() < 20);
}

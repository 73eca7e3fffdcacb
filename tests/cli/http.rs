//! The HTTP API on the wire: its answers, its refusals and its bounds.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::common::batch::{Batch, Record};
use crate::common::{Broker, Options, PATIENCE, Stop, run_to_exit, temp_dir, wait_for};
use crate::find::{broker, keyed};
use crate::run::column;

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Value,
}

/// HTTP/1.0, so that the reply has no chunks and ends with the connection.
fn send(broker: &Broker, line: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(broker.http_address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("{line} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    stream
}

fn receive(mut stream: TcpStream) -> Reply {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    for header in ["content-type: application/json", "x-content-type-options: nosniff"] {
        assert!(head.contains(header), "{head}");
    }
    let status = head[9..12].parse().unwrap();
    Reply { status, head: head.into(), body: serde_json::from_str(body).unwrap() }
}

/// The head and the body.
pub fn request_text(broker: &Broker, line: &str) -> (String, String) {
    let text = std::io::read_to_string(send(broker, line, "")).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head.into(), body.into())
}

pub fn request(broker: &Broker, line: &str) -> Reply {
    receive(send(broker, line, "Host: localhost\r\n"))
}

pub fn get(broker: &Broker, topic: &str, query: &str) -> Reply {
    request(broker, &format!("GET /v1/topics/{topic}/messages?{query}"))
}

impl Reply {
    #[track_caller]
    pub fn is_refusal(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{}", self.body);
        assert!(self.body["error"].as_str().unwrap().contains(cause), "{}", self.body);
    }
}

#[test]
fn an_answer_has_every_field_and_a_miss_is_an_empty_list() {
    let broker = broker();
    let topic = broker.create_topic("t", 3, &[("index.headers", "h")]);
    let headers = vec![("h".into(), Some(b"a=b c".into())), ("h".into(), None)];
    let record = Record { headers, ..keyed(b"\xff\0&", "<script>\"\u{9b}") };
    broker.connect().append(&topic, 2, &Batch::new([Record::new("other"), record.clone()]));
    let id = format!("kmq-{}-2-1", topic.id.simple());
    let message = json!({
        "id": id, "partition": 2, "offset": 1, "timestamp": record.timestamp_ms,
        "key": {"base64": "/wAm"}, "value": "<script>\"\u{9b}",
        "headers": [{"name": "h", "value": "a=b c"}, {"name": "h", "value": null}],
    });
    for query in ["key=%FF%00%26", "header=h=a=b+c", "header=h%3Da%3Db%20c", &format!("id={id}")] {
        let expected = json!({"messages": [message], "complete": true, "cursor": null});
        assert_eq!(get(&broker, "t", query).body, expected, "{query}");
    }
    for query in ["key=", "id=none", &format!("id={id}0"), &format!("id={id}&until=5")] {
        let expected = json!({"messages": [], "complete": true, "cursor": null});
        assert_eq!(get(&broker, "t", query).body, expected, "{query}");
    }
    assert_eq!(request(&broker, "GET /ready").status, 200);
}

#[test]
fn a_cursor_goes_on_after_a_restart_and_only_for_its_own_look_up() {
    let mut broker = broker();
    let topic = broker.create_topic("t", 1, &[]);
    broker.create_topic("u", 1, &[]);
    broker.connect().append(&topic, 0, &Batch::new(vec![keyed("k", "v"); 1500]));
    let offsets = |page: &Value| column(&page["messages"], "offset");
    assert_eq!(offsets(&get(&broker, "t", "key=k").body), Value::from_iter((1400..1500).rev()));
    let first = get(&broker, "t", "key=k&max=5000").body;
    assert_eq!(offsets(&first), Value::from_iter((500..1500).rev()));
    let cursor = first["cursor"].as_str().unwrap();

    broker.restart(Stop::Kill);
    let second = get(&broker, "t", &format!("key=k&max=5000&cursor={cursor}")).body;
    assert_eq!(offsets(&second), Value::from_iter((0..500).rev()));
    assert_eq!((&second["cursor"], &second["complete"]), (&Value::Null, &json!(true)));
    for (topic, key, cursor) in [("t", "j", cursor), ("u", "k", cursor), ("t", "k", &cursor[1..])] {
        get(&broker, topic, &format!("key={key}&cursor={cursor}")).is_refusal(400, "cursor");
    }
}

#[test]
fn every_refusal_names_its_cause() {
    let broker = broker();
    let topic = broker.create_topic("t", 1, &[]);
    let other = broker.create_topic("unkeyed", 1, &[("index.keys", "false")]);
    for (query, cause) in [
        ("", "exactly one"),
        ("key=a&id=b", "exactly one"),
        ("key=a&key=b", "key is given twice"),
        ("key=a&sinse=1", "'sinse'"),
        ("key", "key has no value"),
        ("key=a&since=2&until=1", "reversed"),
        ("key=a&since=-2h", "since must be"),
        ("key=a&until=9223372036854775808", "until must be"),
        ("key=a&max=0", "max must be"),
        ("key=a&max=%ff", "max must be"),
        ("key=a&cursor=", "cursor"),
        ("header=a", "NAME=VALUE"),
        ("header=a=b", "index.headers"),
        ("id=", "id is empty"),
        ("id=kmq-12", "bad id 'kmq-12'"),
        (&format!("id=kmq-{}-1-0", topic.id.simple()), "partition 1"),
        (&format!("id=kmq-{}-0-0", other.id.simple()), "topic unkeyed"),
    ] {
        get(&broker, "t", query).is_refusal(400, cause);
    }
    get(&broker, "unkeyed", "key=a").is_refusal(400, "index.keys");
    get(&broker, "%3Cb%3E%22", "key=a").is_refusal(404, "'<b>\"': the topic does not exist");
    request(&broker, "GET /v1/topics/t").is_refusal(404, "'/v1/topics/t'");
    let posted = request(&broker, "POST /v1/topics/t/messages?key=a");
    posted.is_refusal(405, "GET");
    assert!(posted.head.contains("allow: GET"), "{}", posted.head);
    receive(send(&broker, "GET /ready", "Host: rebound.test\r\n")).is_refusal(403, "rebound.test");
}

#[test]
fn a_head_that_is_too_large_is_refused() {
    let broker = broker();
    let mut stream = send(&broker, &format!("GET /ready?{}", "k".repeat(17 << 10)), "");
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status[9..], b"431");
}

#[test]
fn many_readers_of_large_messages_are_all_served_within_the_memory() {
    let broker = Broker::spawn(Options { memory: Some("64MiB"), ..Options::shards(2) });
    let (topic, mut connection) = (broker.create_topic("t", 1, &[]), broker.connect());
    let value = "v".repeat(900_000);
    (0..2).for_each(|_| _ = connection.append(&topic, 0, &Batch::new([keyed("k", &value)])));
    let streams: Vec<_> =
        (0..80).map(|_| send(&broker, "GET /v1/topics/t/messages?key=k", "")).collect();
    std::thread::scope(|scope| {
        for stream in streams {
            scope.spawn(|| {
                let page = receive(stream).body;
                // A page that has waited long for memory may end before its first message.
                let values = column(&page["messages"], "value");
                assert!(values.as_array().unwrap().iter().all(|it| *it == value));
                assert!(
                    values.get(1).is_some() || page["cursor"].is_string(),
                    "{}",
                    page["errors"]
                );
            });
        }
    });
    assert!(broker.peak_memory_bytes() <= 64 << 20, "{}", broker.peak_memory_bytes());
}

/// Asks on a connection that the client would keep.
fn ask_and_stay(broker: &Broker, path: &str) -> TcpStream {
    send(broker, &format!("GET {path}"), "Connection: keep-alive\r\n")
}

/// Reads the head of a reply.
fn head_of(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

#[test]
fn connections_that_are_kept_alive_leave_room_for_a_probe() {
    for path in ["/ready", "/nowhere", "/"] {
        let broker = broker();
        let mut streams = Vec::new();
        let kept = (0..120).filter(|_| {
            let stream = streams.push_mut(ask_and_stay(&broker, path));
            head_of(stream).contains("connection: keep-alive")
        });
        assert!((1..=64).contains(&kept.count()), "{path}");
        assert_eq!(request(&broker, "GET /ready").status, 200);
    }
}

#[test]
fn a_probe_is_answered_while_other_requests_are_refused_for_overload() {
    let broker = broker();
    let topic = broker.create_topic("t", 1, &[]);
    let batch = Batch::new([keyed("k", &"v".repeat(900_000))]);
    (0..12).for_each(|_| _ = broker.connect().append(&topic, 0, &batch));
    // Their replies are more than the sockets hold, and nobody reads them.
    let crowd =
        Vec::from_iter((0..120).map(|_| ask_and_stay(&broker, "/v1/topics/t/messages?key=k")));
    assert_eq!(request(&broker, "GET /ready").status, 200);
    let is_refused = |stream: &TcpStream| {
        let mut status = [0; 12];
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut status).is_ok() && status.ends_with(b"503")
    };
    let refused = wait_for("a refusal", || crowd.iter().find(|it| is_refused(it)));
    refused.set_nonblocking(false).unwrap();
    receive(refused.try_clone().unwrap()).is_refusal(503, "too many HTTP connections");
    assert_eq!(request(&broker, "GET /ready").status, 200);
}

#[test]
fn a_silent_client_does_not_hold_up_a_stop() {
    let mut broker = broker();
    let mut silent = TcpStream::connect(broker.http_address()).unwrap();
    silent.write_all(b"GET /rea").unwrap();
    assert_eq!(request(&broker, "GET /ready").body, json!({"ready": true}));
    broker.stop(Stop::Terminate);
    assert_eq!(silent.read(&mut [0]).unwrap_or(0), 0);
}

#[test]
fn an_address_that_is_taken_or_open_to_anyone_is_refused_in_one_line() {
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = occupant.local_addr().unwrap().to_string();
    for (http, remedy) in [(&*taken, "--http"), ("0.0.0.0:0", "--allow-anonymous")] {
        let dir = temp_dir();
        let mut command = Options::default().command_with_http(dir.path(), "127.0.0.1:0", http);
        let (status, stderr) = run_to_exit(&mut command);
        assert_eq!((status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains(http) && stderr.contains(remedy), "{stderr}");
    }
}

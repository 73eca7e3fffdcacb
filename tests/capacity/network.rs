//! The test of a network, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::common::temp_dir;
use crate::{finish, json_of, start_in};

#[test]
fn both_directions_are_measured_and_the_listener_then_stops() {
    let dir = temp_dir();
    let mut listener = start_in(dir.path(), "--listen 127.0.0.1:0 --wait 1m");
    let mut line = String::new();
    BufReader::new(listener.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let address = line.split(' ').nth(2).unwrap();
    // A client that has the wrong port neither ends the listener nor keeps it from ending.
    TcpStream::connect(address).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _silent = TcpStream::connect(address).unwrap();

    let report = json_of(start_in(dir.path(), &format!("--peer {address} --trial 300ms --json")));
    for direction in ["send", "receive"].map(|name| &report["network"][name]) {
        assert!(direction["bytes_per_s"].as_f64() > Some(0.0), "{report}");
        assert!(direction["round_trip"]["p50_us"].as_u64() > Some(0), "{report}");
    }
    assert!(report["network"]["idle_round_trip"]["p50_us"].as_u64() > Some(0), "{report}");
    let (status, stdout, stderr) = finish(listener);
    assert!(status == 0 && stdout.contains("Served 127.0.0.1"), "{stdout}{stderr}");
}

#[test]
fn a_listener_that_nobody_calls_stops_by_itself() {
    let (status, _, stderr) =
        finish(start_in(temp_dir().path(), "--listen 127.0.0.1:0 --wait 10ms"));
    assert!(status == 1 && stderr.contains("no test finished"), "{stderr}");
}

#[test]
fn another_program_gets_no_load() {
    let (dir, server) = (temp_dir(), TcpListener::bind("127.0.0.1:0").unwrap());
    let peer = start_in(dir.path(), &format!("--peer {}", server.local_addr().unwrap()));
    let (mut socket, mut received) = (server.accept().unwrap().0, Vec::new());
    socket.write_all(b"220 ready").unwrap();
    socket.read_to_end(&mut received).unwrap();
    let (status, _, stderr) = finish(peer);
    assert!(status == 1 && stderr.contains("does not answer as"), "{stderr}");
    assert!(received.len() < 100);
}

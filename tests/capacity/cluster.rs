//! The test of a cluster. Large messages and a target that no rate meets leave the searches few rates to try.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::common::{Broker, Options, keelmq, temp_dir, wait_for};
use crate::{entries, finish, has_warning, json_of, list, start, start_in};

const QUICK: &str = "--shards 1 --size 1000KiB --trial 30ms --p99 1us --json";

/// `keelmq cluster local`, with each node's id, address and process.
struct LocalCluster {
    process: Child,
    nodes: Vec<(i64, String, Pid)>,
}

impl LocalCluster {
    fn start(dir: &std::path::Path) -> Self {
        let mut command = keelmq();
        command.args(["cluster", "local", "--port", "0", "--data-dir"]).arg(dir.join("nodes"));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let nodes = lines.filter_map(|line| {
            let [id, address, pid, _] = Vec::from_iter(line.split_whitespace())[..] else {
                return None;
            };
            Some((id.parse().ok()?, address.to_owned(), Pid::from_raw(pid.parse().ok()?)))
        });
        Self { nodes: nodes.take(3).collect(), process }
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.process.id() as i32), Signal::SIGTERM);
        _ = self.process.wait();
    }
}

fn test_topics(address: &str) -> usize {
    let output = keelmq().args(["topic", "list", "--broker", address]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().matches("keelmq-bench-").count()
}

fn has_acknowledgements(search: &Value) -> bool {
    list(&search["trials"]).iter().any(|trial| trial["p99_us"].is_u64())
}

#[test]
fn a_cluster_of_its_own_is_searched_whole_and_with_a_node_down() {
    let dir = temp_dir();
    let flags = format!("{QUICK} --nodes 3 --node-down --consumers 1 --space 1100MiB");
    let report = json_of(start(keelmq(), dir.path(), &flags));
    assert!(report["cluster"]["nodes"] == 3 && report["cluster"]["replicas"] == 3, "{report}");
    let (whole, degraded) = (&report["searches"][0], &report["node_down"]);
    assert_eq!([whole, degraded].map(|search| list(&search["nodes_down"]).len()), [0, 1]);
    assert!(has_acknowledgements(whole) && has_acknowledgements(degraded), "{report}");
    assert!(has_warning(&report, "shared_machine"));
    assert!(report["peak_space_bytes"].as_u64().unwrap() <= 1100 << 20);
    assert!(entries(dir.path()).is_empty());
}

#[test]
fn a_running_cluster_loses_only_the_node_that_its_operator_stops_and_keeps_no_topics() {
    let dir = temp_dir();
    let cluster = LocalCluster::start(dir.path());
    let ((id, address, pid), survivor) = (&cluster.nodes[0], &cluster.nodes[1].1);
    let flags = format!("{QUICK} --space 512MiB --cold-readers 1 --backlog 1MiB --broker");
    let mut test = start_in(dir.path(), &format!("{flags} {address} --node-down --wait 1m"));
    let mut prompt = String::new();
    BufReader::new(test.stderr.as_mut().unwrap()).read_line(&mut prompt).unwrap();
    assert!(prompt.contains("stop one node now"), "{prompt}");
    // The very node that the test was told of.
    kill(*pid, Signal::SIGKILL).unwrap();

    let report = json_of(test);
    assert_eq!(report["node_down"]["nodes_down"], json!([id]));
    // The generator has shared the nodes' machine.
    assert_eq!(report["verdict"], "inconclusive");
    assert!(has_acknowledgements(&report["searches"][0]), "{report}");
    assert!(has_acknowledgements(&report["node_down"]), "{report}");
    wait_for("the topics to go", || (test_topics(survivor) == 0).then_some(()));

    let (status, _, stderr) =
        finish(start_in(dir.path(), &format!("{flags} {survivor} --node-down")));
    assert!(status == 1 && stderr.contains(&format!("node {id} is down already")), "{stderr}");
    let report = json_of(start_in(dir.path(), &format!("{flags} {survivor}")));
    assert!(has_warning(&report, "node_down") && report["cluster"]["nodes"] == 3, "{report}");
    assert!(cluster.nodes[1..].iter().all(|node| kill(node.2, None).is_ok()));
}

#[test]
fn ctrl_c_deletes_the_topics_on_a_running_broker_and_no_others() {
    let (dir, broker) = (temp_dir(), Broker::spawn(Options::shards(1)));
    broker.create_topic("mine", 1, &[]);
    let address = broker.address().to_string();
    let flags = format!("--broker {address} --shards 1 --cold-readers 1 --backlog 1MiB --trial 2s");
    let test = start_in(dir.path(), &flags);
    wait_for("the backlog and a trial", || (test_topics(&address) == 2).then_some(()));
    kill(Pid::from_raw(test.id() as i32), Signal::SIGINT).unwrap();
    let (status, _, stderr) = finish(test);
    assert_eq!((status, stderr.as_str()), (1, "keelmq: interrupted\n"));
    assert_eq!(test_topics(&address), 0);
    assert_eq!(broker.connect().describe("mine").error_code, 0);

    for (flag, cause) in [("--node-down", "three nodes"), ("--space 1MiB", "must be at least")] {
        let (status, _, stderr) = finish(start_in(dir.path(), &format!("{flags} {flag}")));
        assert!(status == 1 && stderr.contains(cause), "{stderr}");
    }
}

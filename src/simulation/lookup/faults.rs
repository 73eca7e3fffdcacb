//! An index that is damaged or behind is made again, and never passes for "not found" meanwhile.

use std::path::Path;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::scan::{ALWAYS, key};
use super::{files_on, write_keys};
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::io::sim::Crash;
use crate::simulation::broker::{new_world, tiny_limits};
use crate::simulation::ledger::{Ledger, TOPIC};

fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "keys")
}

/// Three compacted files, each with keys 0 to 299.
fn three_files() -> Ledger {
    let mut ledger = Ledger::new(1, &[]);
    for _ in 0..3 {
        write_keys(&mut ledger, 0, 0..300);
        ledger.idle(13);
    }
    assert_eq!(files_on(&ledger, "compacted").len(), 3);
    ledger
}

#[test]
fn any_block_of_any_file_may_be_damaged_cut_off_or_missing() {
    for (nth, block, restarts) in
        (0..3).flat_map(|nth| (0..4).map(move |block| (nth, block, nth != 1 || block == 0)))
    {
        for harm in ["flip", "cut", "delete", "swap"] {
            let mut ledger = three_files();
            let files = ledger.files("keys");
            let mut other = Vec::new();
            let mut state = ledger.world.state();
            state.disk.edit(&files[(nth + 1) % 3], |bytes| other.clone_from(bytes));
            match harm {
                "flip" => {
                    state.disk.edit(&files[nth], |bytes| bytes[block * BLOCK_BYTES + 20] ^= 1)
                }
                "cut" => state.disk.edit(&files[nth], |bytes| bytes.truncate(block * BLOCK_BYTES)),
                "swap" => state.disk.edit(&files[nth], |bytes| *bytes = other),
                _ => state.disk.delete(&files[nth]),
            }
            drop(state);
            if restarts {
                ledger.restart(Crash::Kill);
            }
            assert_eq!(
                ledger.find_all(&key(7), ALWAYS, 9).len(),
                3,
                "{harm} block {block} of {nth}"
            );
            ledger.idle(15);
            assert!(ledger.files("keys").len() == 3 && !ledger.files("keys").contains(&files[nth]));
        }
    }
}

#[test]
fn the_answer_is_incomplete_until_the_index_can_be_made_again() {
    let mut ledger = three_files();
    let lost = ledger.files("keys").remove(1);
    ledger.world.state().disk.delete(&lost);
    ledger.restart(Crash::Kill);
    ledger.world.state().disk.failing =
        Some(Box::new(|verb, path| verb == "read" && path.ends_with("0000000000.segment")));
    let page = ledger.page(key(1000), 9);
    assert!(
        page.messages.is_empty()
            && page.errors[0].starts_with("300 offsets, from 300 in partition 0"),
        "{page:?}"
    );
    assert!(
        ledger
            .page(key(7), 9)
            .errors
            .iter()
            .any(|error| error.contains("offset 607 of partition 0 could not be read"))
    );
    ledger.world.state().disk.failing = None;
    ledger.idle(11);
    assert_eq!(ledger.find_all(&key(7), ALWAYS, 9).len(), 3);
}

#[test]
fn producers_go_on_while_the_index_cannot_be_written() {
    let mut ledger = Ledger::new(1, &[]);
    ledger.world.state().disk.failing =
        Some(Box::new(|verb, path| verb == "write" && is_index(path)));
    write_keys(&mut ledger, 0, 0..5000);
    assert!(!ledger.page(key(9999), 9).errors.is_empty());
    ledger.world.state().disk.failing = None;
    ledger.idle(40);
    assert!(files_on(&ledger, "writing").is_empty());
    assert!((0..5000).step_by(37).all(|it| ledger.find_all(&key(it), ALWAYS, 9).len() == 1));
}

#[test]
fn terms_beyond_the_memory_are_read_from_the_log() {
    let mut ledger = Ledger::on(
        new_world(1),
        Limits { key_bytes: 2048, ..tiny_limits() },
        2,
        &[("partition.groups", "2")],
    );
    let huge = (0..3000).map(|key| ledger.record(key % 500, 1)).collect();
    ledger.write(0, huge);
    write_keys(&mut ledger, 1, 0..500);
    assert!(ledger.check_queries(500, 30, &mut SmallRng::seed_from_u64(1)) > 30);
}

#[test]
fn a_topic_can_be_deleted_at_any_point_of_its_indexing() {
    for pause in 0..60 {
        let mut ledger = Ledger::on(new_world(pause), tiny_limits(), 1, &[]);
        write_keys(&mut ledger, 0, 0..100 * (30 + pause as u32 % 5));
        let until = ledger.world.state().disk_steps + pause / 5;
        let began = ledger.world.state().now;
        _ = ledger.broker.run_until(|it| {
            let state = it.world.state();
            state.disk_steps >= until || (state.now - began).as_secs() > 20
        });
        ledger.client.send_delete(TOPIC);
        ledger.client.reply::<kafka_protocol::messages::DeleteTopicsRequest>(&mut ledger.broker);
        ledger.idle(20);
        assert!(ledger.disk_bytes() == 0 && ledger.world.state().disk.open_files() == 1);
    }
}

#[test]
fn a_start_reads_no_log_after_a_clean_stop_or_for_a_topic_without_keys() {
    let mut ledger = Ledger::new(1, &[]);
    write_keys(&mut ledger, 0, 0..300);
    (0..200).for_each(|_| _ = ledger.client.produce(&mut ledger.broker, TOPIC, &[0; 500]).unwrap());
    ledger.stop();
    ledger.idle(1);
    assert!(ledger.files("keys").len() == 1);
    for crash in [Crash::Kill, Crash::PowerCut] {
        ledger.client.produce(&mut ledger.broker, TOPIC, b"plain").unwrap();
        ledger.restart(crash);
        ledger.world.state().disk.history.clear();
        assert!(ledger.find_all(&key(1000), ALWAYS, 9).is_empty());
        assert!(
            ledger
                .world
                .state()
                .disk
                .history
                .iter()
                .all(|(verb, path)| *verb != "read" || is_index(path))
        );
    }
}

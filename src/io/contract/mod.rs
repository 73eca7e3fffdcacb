//! One test of the [`Io`] contract, which every driver must pass. [`real`] runs it on the real ones.

#[cfg(feature = "server")]
mod bucket;
mod real;

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use super::sim::{LISTENER, World};
use super::*;
use crate::base::budget::Budget;
use crate::base::limits::BLOCK_BYTES;

/// A client that connects, sends its argument, and gives a function that returns all it was sent.
type Connect<'a> = &'a dyn Fn(Vec<u8>) -> Box<dyn FnOnce() -> Vec<u8> + 'a>;

fn keeps_the_contract(io: &mut dyn Io, directory: &Path, listener: Socket, connect: Connect) {
    files_hold_what_was_written(&Blocking::new(io), directory);
    names_can_be_made_listed_and_removed(&Blocking::new(io), directory);
    sockets_carry_whole_messages(io, listener, connect);
    shutting_a_socket_down_ends_its_receive(io, listener, connect);

    let deadline = io.now().moment + Duration::from_millis(2);
    let mut completions = Vec::new();
    while io.now().moment < deadline {
        io.wait(Some(deadline), &mut completions);
    }
    let deadline = io.now().moment + Duration::from_millis(2);
    while io.now().moment < deadline {
        io.sleep(deadline, &mut completions);
    }
    io.waker().wake();
    io.wait(None, &mut completions);
    assert!(completions.is_empty(), "{completions:?}");
}

fn perform(io: &mut dyn Io, op: Op) -> Completion {
    io.submit(Token::Connection(7), op);
    let completion = collect(io, 1).remove(0);
    assert_eq!(completion.token, Token::Connection(7));
    completion
}

fn collect(io: &mut dyn Io, count: usize) -> Vec<Completion> {
    let mut completions = Vec::new();
    while completions.len() < count {
        io.wait(None, &mut completions);
    }
    completions
}

fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|i| (i % 251) as u8).collect()
}

fn files_hold_what_was_written(io: &Blocking, directory: &Path) {
    let block = BLOCK_BYTES as u64;
    io.path(directory, PathOp::MakeDirectory).unwrap();
    assert!(io.open(&directory.join("a")).is_err_and(|error| error.is_not_found()));
    let file = io.open_or_create(&directory.join("a")).unwrap();

    // More parts than one system call takes, after a hole.
    let data = DirectBuffer::padded(&pattern(1100 * BLOCK_BYTES));
    let from = (0..1100).map(|i| data.slice(i * BLOCK_BYTES..(i + 1) * BLOCK_BYTES)).collect();
    file.perform(FileOp::Write { at: block, from }).unwrap();
    file.perform(FileOp::Sync).unwrap();
    let synced = file.perform(FileOp::SyncFileSystem).map_err(|it| it.cause.kind());
    assert!(matches!(synced, Ok(()) | Err(SYNC_EACH_FILE)), "{synced:?}");
    assert!(*file.read(0, 2000 * BLOCK_BYTES).unwrap() == [&[0; BLOCK_BYTES], &*data].concat());

    file.perform(FileOp::Truncate { bytes: 2 * block }).unwrap();
    file.perform(FileOp::Allocate { at: 2 * block, bytes: block }).unwrap();
    let read = |blocks| {
        let into = Region::new(3, BLOCK_BYTES).collect();
        let read = file.perform(ReadAt { at: block, bytes: blocks * BLOCK_BYTES, into }).unwrap();
        read.into.iter().map(|it| it.to_vec()).collect::<Vec<_>>()
    };
    assert_eq!(read(3), [&data[..BLOCK_BYTES], &[0; BLOCK_BYTES], &[]]);
    assert_eq!(read(1), [&data[..BLOCK_BYTES], &[], &[]]);
    let from = vec![data.slice(0..BLOCK_BYTES)];
    file.perform(FileOp::DurableWrite { at: 2 * block, from }).unwrap();
    assert_eq!(read(3), [&data[..BLOCK_BYTES], &data[..BLOCK_BYTES], &[]]);
    assert!(matches!(io.path(directory, MeasureSpace), Ok(1..)));
}

fn names_can_be_made_listed_and_removed(io: &Blocking, directory: &Path) {
    let inner = directory.join("inner");
    let mut script = Script::default();
    script.path(&inner, PathOp::MakeDirectory);
    script.path(&inner, PathOp::MakeDirectory);
    script.write(inner.join("c"), 0, &pattern(5000));
    script.write(inner.join("b"), 0, &pattern(9000));
    script.replace(&inner, "b", b"new");
    io.run(script).unwrap();
    let entry = |name: &str, bytes| DirectoryEntry { name: name.into(), bytes };
    assert_eq!(io.list(&inner).unwrap(), [entry("b", 4096), entry("c", 8192)]);

    io.path(&inner, PathOp::Remove).unwrap();
    io.path(&inner, PathOp::Remove).unwrap();
    let mut script = Script::default();
    script.write(inner.join("c"), 0, b"lost");
    script.path(&inner, PathOp::MakeDirectory);
    assert_eq!(io.run(script).unwrap_err().cause.kind(), ErrorKind::NotFound);
    assert_eq!(io.list(directory).unwrap().len(), 1, "a script stops at its first error");
}

fn accept(io: &mut dyn Io, listener: Socket) -> Socket {
    match perform(io, Op::Socket(listener, SocketOp::Accept)).result {
        Ok(Output::Socket(socket)) => socket,
        other => panic!("{other:?}"),
    }
}

fn sockets_carry_whole_messages(io: &mut dyn Io, listener: Socket, connect: Connect) {
    let request = pattern(200_000);
    let client = connect(request.clone());
    let socket = accept(io, listener);

    // More than the driver's buffers hold, so they must be reused.
    let mut buffer = DirectBuffer::new(request.len());
    while buffer.len() < 100_000 {
        match perform(io, Op::Socket(socket, SocketOp::Receive)).result {
            Ok(Output::Received(bytes)) if !bytes.is_empty() => buffer.append(&bytes),
            other => panic!("{other:?}"),
        }
    }
    for up_to_bytes in [150_001, request.len()] {
        while buffer.len() < up_to_bytes {
            match perform(io, Op::Socket(socket, SocketOp::ReceiveInto { buffer, up_to_bytes })) {
                Completion {
                    op: Op::Socket(_, SocketOp::ReceiveInto { buffer: b, .. }),
                    result: Ok(_),
                    ..
                } => buffer = b,
                other => panic!("{other:?}"),
            }
        }
        assert!(*buffer == request[..up_to_bytes]);
    }

    // More parts than one system call takes, and more bytes than the socket holds.
    let (mut message, mut expected) = (Message::default(), Vec::new());
    for i in 0..1500 {
        message.bytes.push(i as u8);
        message.splice(i + 1, vec![buffer.slice(i..i + 8000)], Budget::new(0).permit());
        expected.push(i as u8);
        expected.extend_from_slice(&request[i..i + 8000]);
    }
    while !message.is_sent() {
        match perform(io, Op::Socket(socket, SocketOp::Send(message))) {
            Completion { op: Op::Socket(_, SocketOp::Send(rest)), result: Ok(_), .. } => {
                message = rest
            }
            other => panic!("{other:?}"),
        }
    }
    perform(io, Op::Socket(socket, SocketOp::Close)).result.unwrap();
    assert!(client() == expected);
}

fn shutting_a_socket_down_ends_its_receive(io: &mut dyn Io, listener: Socket, connect: Connect) {
    let client = connect(Vec::new());
    let socket = accept(io, listener);
    io.submit(Token::Connection(1), Op::Socket(socket, SocketOp::Receive));
    io.submit(Token::Nobody, Op::Socket(socket, SocketOp::Shutdown));
    let completions = collect(io, 2);
    let receive = completions.iter().find(|done| done.token == Token::Connection(1)).unwrap();
    assert!(matches!(&receive.result, Ok(Output::Received(bytes)) if bytes.is_empty()));

    let mut message = Message::default();
    message.bytes.push(1);
    assert!(perform(io, Op::Socket(socket, SocketOp::Send(message))).result.is_err());
    perform(io, Op::Socket(socket, SocketOp::Close)).result.unwrap();
    assert_eq!(client(), b"");
}

#[test]
fn the_simulator_keeps_the_contract() {
    let world = &World::new(1);
    keeps_the_contract(&mut world.solo_driver(), Path::new("/data"), LISTENER, &|request| {
        let socket = world.state().network.connect();
        world.state().network.send(socket, &request);
        Box::new(move || world.state().network.received(socket).clone())
    });
}

//! The contract on the real drivers, with what only real sockets and files can show.

#[path = "../../../tests/common/filter.rs"]
mod filter;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::IntoRawFd;
use std::thread;
use std::time::{Duration, Instant};

use self::filter::{Without, has_io_uring, without};
use super::{accept, collect, keeps_the_contract, pattern, perform};
use crate::base::cpus;
use crate::io::*;

#[test]
fn io_uring_keeps_the_contract() {
    if has_io_uring() {
        check(DriverChoice::Uring, "io_uring, direct I/O");
    }
}

#[test]
fn io_uring_keeps_the_contract_where_o_direct_is_refused() {
    if has_io_uring() {
        without(&[Without::DirectIo], || check(DriverChoice::Uring, "io_uring, buffered I/O"));
    }
}

#[test]
fn epoll_keeps_the_contract_where_io_uring_is_blocked() {
    without(&[Without::IoUring], || check(DriverChoice::Auto, "epoll, direct I/O"));
}

#[test]
fn epoll_keeps_the_contract_where_o_direct_is_refused_too() {
    let taken = [Without::IoUring, Without::DirectIo];
    without(&taken, || check(DriverChoice::Auto, "epoll, buffered I/O"));
}

fn check(choice: DriverChoice, expected: &str) {
    let (blocking_pool, worker) = blocking_pool::channel();
    let background = thread::spawn(|| worker.run_alone());
    // The system's temporary directory may not take direct I/O.
    let scratch = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let backend = Backend::choose(choice, scratch.path(), 1).unwrap();
    assert_eq!(backend.to_string(), expected);
    let [mut io, mut other] = [(); 2].map(|()| {
        backend
            .driver(2, &cpus::allowed(), &Notifier::new().unwrap(), &blocking_pool, None)
            .unwrap()
    });
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    keeps_the_contract(&mut *io, scratch.path(), Socket::of_listener(&listener), &|request| {
        let client = thread::spawn(move || {
            let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), Vec::new());
            stream.write_all(&request).unwrap();
            stream.read_to_end(&mut reply).unwrap();
            reply
        });
        Box::new(|| client.join().unwrap())
    });
    each_listener_has_its_own_accepts(&mut *io, &listener);
    sockets_move_between_drivers_and_their_numbers_are_reused(&mut *io, &mut *other, &listener);
    idle_sockets_hold_no_buffer(&mut *io, &listener);
    a_receive_goes_on_in_small_pieces_while_all_buffers_are_held(&mut *io, &listener);
    the_end_of_a_stream_is_seen_behind_its_last_bytes(&mut *io, &listener);
    a_deadline_is_kept_to_less_than_a_millisecond(&mut *io);
    #[cfg(feature = "server")]
    if backend.caching == Caching::Buffered {
        nothing_stays_in_the_kernels_cache(&mut *io, &scratch.path().join("cached"));
    }

    // Dropping the driver must cancel this, or the test hangs.
    io.submit(Token::Listener, Op::Socket(Socket::of_listener(&listener), SocketOp::Accept));
    assert_nothing_completes(&mut *io);
    drop((io, other, blocking_pool));
    background.join().unwrap();
}

/// A client, and its socket as another thread would have accepted it.
fn connect(listener: &TcpListener, blocks: bool) -> (TcpStream, Socket) {
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    listener.set_nonblocking(false).unwrap();
    let (server, _) = listener.accept().unwrap();
    server.set_nonblocking(!blocks).unwrap();
    (client, Socket(server.into_raw_fd()))
}

#[track_caller]
fn assert_nothing_completes(io: &mut dyn Io) {
    let mut completions = Vec::new();
    (0..3).for_each(|_| io.wait(Some(io.now().moment), &mut completions));
    assert!(completions.is_empty(), "{completions:?}");
}

fn received(completion: Completion) -> Slice {
    match completion.result {
        Ok(Output::Received(bytes)) => bytes,
        other => panic!("{other:?}"),
    }
}

/// The receive has to wait for the bytes.
fn exchange(io: &mut dyn Io, socket: Socket, client: &mut TcpStream, bytes: &[u8]) {
    io.submit(Token::Connection(0), Op::Socket(socket, SocketOp::Receive));
    assert_nothing_completes(io);
    client.write_all(bytes).unwrap();
    assert_eq!(&*received(collect(io, 1).remove(0)), bytes);
}

fn close(io: &mut dyn Io, socket: Socket) {
    perform(io, Op::Socket(socket, SocketOp::Close)).result.unwrap();
}

fn each_listener_has_its_own_accepts(io: &mut dyn Io, first: &TcpListener) {
    let second = TcpListener::bind("127.0.0.1:0").unwrap();
    for _ in 0..2 {
        io.submit(Token::Listener, Op::Socket(Socket::of_listener(&second), SocketOp::Accept));
    }
    assert_nothing_completes(io);
    let _client = TcpStream::connect(first.local_addr().unwrap()).unwrap();
    let socket = accept(io, Socket::of_listener(first));
    close(io, socket);
    let _clients = [(); 2].map(|()| TcpStream::connect(second.local_addr().unwrap()).unwrap());
    for completion in collect(io, 2) {
        let Ok(Output::Socket(socket)) = completion.result else { panic!("{completion:?}") };
        close(io, socket);
    }
}

fn sockets_move_between_drivers_and_their_numbers_are_reused(
    io: &mut dyn Io,
    other: &mut dyn Io,
    listener: &TcpListener,
) {
    for round in 0..8 {
        let (mut client, socket) = connect(listener, round % 2 == 0);
        exchange(io, socket, &mut client, b"here");
        exchange(other, socket, &mut client, b"there");
        exchange(io, socket, &mut client, b"back");
        // In the other rounds the number comes back before the driver has had another turn.
        if round >= 4 {
            assert_nothing_completes(io);
        }
        close(other, socket);
    }
}

fn idle_sockets_hold_no_buffer(io: &mut dyn Io, listener: &TcpListener) {
    let mut pairs = [(); 6].map(|()| connect(listener, true));
    for &(_, socket) in &pairs {
        io.submit(Token::Connection(0), Op::Socket(socket, SocketOp::Receive));
    }
    assert_nothing_completes(io);
    pairs[4..].iter_mut().for_each(|(client, _)| client.write_all(&[1; 2000]).unwrap());
    assert!(collect(io, 2).into_iter().all(|it| received(it).len() == 2000));
    for (client, _) in &pairs[..4] {
        client.shutdown(Shutdown::Write).unwrap();
        assert!(received(collect(io, 1).remove(0)).is_empty());
    }
    pairs.iter().for_each(|&(_, socket)| close(io, socket));
}

fn a_receive_goes_on_in_small_pieces_while_all_buffers_are_held(
    io: &mut dyn Io,
    listener: &TcpListener,
) {
    let (mut client, socket) = connect(listener, true);
    let receive = |io: &mut dyn Io| received(perform(io, Op::Socket(socket, SocketOp::Receive)));
    let bytes = pattern(2000);
    let held = [(); 2].map(|()| {
        client.write_all(&bytes).unwrap();
        receive(io)
    });
    assert!(held.iter().all(|it| **it == bytes));

    client.write_all(&bytes).unwrap();
    let mut pieces = Vec::new();
    while pieces.len() < bytes.len() {
        let piece = receive(io);
        assert!((1..bytes.len()).contains(&piece.len()), "{}", piece.len());
        pieces.extend_from_slice(&piece);
    }
    assert_eq!(pieces, bytes);

    // One that has starved for long with nothing to take still waits, for bytes or for the end.
    let (silent, silent_socket) = connect(listener, true);
    for socket in [socket, silent_socket] {
        io.submit(Token::Connection(0), Op::Socket(socket, SocketOp::Receive));
    }
    let (deadline, mut completions) = (io.now().moment + Duration::from_millis(30), Vec::new());
    while io.now().moment < deadline {
        io.wait(Some(deadline), &mut completions);
    }
    assert!(completions.is_empty(), "{completions:?}");
    client.write_all(b"late").unwrap();
    assert_eq!(&*received(collect(io, 1).remove(0)), b"late");
    drop(silent);
    assert!(received(collect(io, 1).remove(0)).is_empty());

    // Nothing tells the driver when another thread frees the buffers.
    thread::spawn(|| drop(held)).join().unwrap();
    client.write_all(&bytes).unwrap();
    assert!(*receive(io) == bytes);
    [socket, silent_socket].into_iter().for_each(|socket| close(io, socket));
}

fn the_end_of_a_stream_is_seen_behind_its_last_bytes(io: &mut dyn Io, listener: &TcpListener) {
    let (mut client, socket) = connect(listener, true);
    io.submit(Token::Connection(0), Op::Socket(socket, SocketOp::Receive));
    assert_nothing_completes(io);
    client.write_all(b"last").unwrap();
    drop(client);
    assert_eq!(&*received(collect(io, 1).remove(0)), b"last");
    assert!(received(perform(io, Op::Socket(socket, SocketOp::Receive))).is_empty());
    close(io, socket);
}

/// A busy machine makes many waits late, but only a coarse timer makes all of them so.
fn a_deadline_is_kept_to_less_than_a_millisecond(io: &mut dyn Io) {
    // This leaves a later alarm behind.
    io.waker().wake();
    io.wait(Some(io.now().moment + Duration::from_secs(3600)), &mut Vec::new());
    let is_prompt = |_| {
        let (began, mut waits) = (Instant::now(), 0);
        let deadline = io.now().moment + Duration::from_micros(100);
        while io.now().moment < deadline {
            io.wait(Some(deadline), &mut Vec::new());
            waits += 1;
        }
        (1..=2).contains(&waits) && began.elapsed() < Duration::from_millis(1)
    };
    assert!((0..2000).any(is_prompt));
}

/// A page that a failed write-back left there would pass for what the disk has.
#[cfg(feature = "server")]
fn nothing_stays_in_the_kernels_cache(io: &mut dyn Io, path: &std::path::Path) {
    use std::fs;

    let bytes = pattern(1 << 20);
    fs::write(path, &bytes).unwrap();
    let cached_bytes = || bench::cached_bytes(&fs::File::open(path).unwrap()).unwrap() as usize;
    let io = Blocking::new(io);
    let file = io.open(path).unwrap();
    // The kernel may hold on to a few for a moment.
    assert!(cached_bytes() < bytes.len() / 4, "after an open");
    assert!(*file.read(0, bytes.len()).unwrap() == bytes);
    assert!(cached_bytes() < bytes.len() / 4, "after a read");
    file.write(0, DirectBuffer::padded(&bytes).whole()).unwrap();
    assert!(cached_bytes() < bytes.len() / 4, "after a write");
}

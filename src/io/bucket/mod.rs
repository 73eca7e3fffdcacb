//! The real buckets, [`s3`] and a [`directory`], and the thread that performs their operations.
//!
//! TLS and hashing take a core's worth of time, so the thread has a low priority, and is not the one
//! that does the chores that commits wait for.

mod address;
mod directory;
mod s3;
mod s3_error;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{LocalSet, spawn_blocking, spawn_local};

pub use self::address::Address;
use self::directory::Directory;
use self::s3::S3;
use super::chores::{Chore, Chores};
use super::{DirectBuffer, Lease, ObjectOp, Op, has_ended, process};

/// Each has a connection and its buffers.
pub const MAX_AT_ONCE: usize = 16;
const LOOK_AT_LEASES: Duration = Duration::from_millis(100);

enum Store {
    Directory(Directory),
    S3(S3),
}

/// Has the operations on objects that are sent to `chores`, or to later clones, go to `address`.
/// It checks what can be checked without a request. The thread ends with the last clone.
pub fn start(
    address: &Address,
    uses_instance_credentials: bool,
    chores: &mut Chores,
) -> io::Result<()> {
    let store = match address {
        Address::Directory(root) => Store::Directory(Directory::open(root)?),
        Address::S3 { bucket, prefix } => {
            Store::S3(S3::connect(bucket, prefix, uses_instance_credentials)?)
        }
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().thread_name("tier").max_blocking_threads(4).build()?;
    let (sender, receiver) = unbounded_channel();
    chores.objects = Some(sender);
    thread::Builder::new().name("tier".into()).spawn(move || {
        process::lower_priority();
        LocalSet::new().block_on(&runtime, serve(store, receiver));
    })?;
    Ok(())
}

async fn serve(store: Store, mut chores: UnboundedReceiver<Chore>) {
    match store {
        Store::Directory(directory) => {
            let directory = Arc::new(directory);
            while let Some(mut chore) = chores.recv().await {
                let directory = Arc::clone(&directory);
                spawn_blocking(move || {
                    let (key, op, _) = parts(&mut chore);
                    let result = directory.perform(key, op).inspect_err(|_| empty(op));
                    chore.complete(result);
                });
            }
        }
        Store::S3(s3) => {
            let (s3, seats) = (Rc::new(s3), Rc::new(Semaphore::new(MAX_AT_ONCE)));
            while let Some(mut chore) = chores.recv().await {
                let (s3, seats) = (Rc::clone(&s3), Rc::clone(&seats));
                spawn_local(async move {
                    let (key, op, lease) = parts(&mut chore);
                    let result = tokio::select! {
                        result = async { (seats.acquire().await, s3.perform(key, op, lease).await).1 } => result,
                        () = end_of(lease) => Err(io::ErrorKind::Interrupted.into()),
                    };
                    let result = result.inspect_err(|_| empty(op));
                    chore.complete(result);
                });
            }
        }
    }
}

fn parts(chore: &mut Chore) -> (&str, &mut ObjectOp, &Lease) {
    let Op::Object(key, op, lease) = &mut chore.op else {
        unreachable!("only objects are sent here")
    };
    (key, op, lease)
}

async fn end_of(lease: &Lease) {
    while !has_ended(lease) {
        tokio::time::sleep(LOOK_AT_LEASES).await;
    }
}

fn empty(op: &mut ObjectOp) {
    if let ObjectOp::Read { into, .. } = op {
        into.iter_mut().for_each(|buffer| buffer.truncate(0));
    }
}

/// Appends to the first buffers that have room, and leaves out those that it has filled.
fn scatter(mut bytes: &[u8], into: &mut &mut [DirectBuffer]) {
    while let Some(buffer) = into.first_mut().filter(|_| !bytes.is_empty()) {
        buffer.append(bytes.split_off(..bytes.len().min(buffer.room())).expect("it is as long"));
        if buffer.room() == 0 {
            into.split_off_first_mut();
        }
    }
}

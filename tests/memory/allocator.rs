//! The broker's side: an allocator that counts, and a socket that tells its peak.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, thread};

pub const SOCKET_VARIABLE: &str = "PEAK_SOCKET";
/// What the system's allocator adds to each block.
const OVERHEAD_BYTES: usize = 16;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn add(bytes: usize) {
    PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed).wrapping_add(bytes), Relaxed);
}

// SAFETY: every call goes to the system's allocator as it came.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add(layout.size() + OVERHEAD_BYTES);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        add(bytes.wrapping_sub(layout.size()));
        // SAFETY: as above.
        unsafe { System.realloc(start, layout, bytes) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size() + OVERHEAD_BYTES, Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

pub fn serve_peaks() {
    let listener = UnixListener::bind(env::var_os(SOCKET_VARIABLE).unwrap()).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let live = LIVE.load(Relaxed);
            let both = [live, PEAK.swap(live, Relaxed)].map(usize::to_le_bytes);
            stream.unwrap().write_all(both.as_flattened()).unwrap();
        }
    });
}

/// What the broker has allocated now, and the most since the last call.
pub fn live_and_peak_bytes() -> [usize; 2] {
    let mut both = [[0; size_of::<usize>()]; 2];
    let mut stream = UnixStream::connect(env::var_os(SOCKET_VARIABLE).unwrap()).unwrap();
    stream.read_exact(both.as_flattened_mut()).unwrap();
    both.map(usize::from_le_bytes)
}

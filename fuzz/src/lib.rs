//! What each target's program has. The targets themselves are in `src/fuzzing/`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs, process};

use keelmq::fuzzing::Target;

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use keelmq::fuzzing::$name as TARGET;

        libfuzzer_sys::fuzz_target!(
            init: $crate::write_inputs_if_asked(&TARGET),
            |input: &[u8]| {
                TARGET.run(input);
            }
        );

        /// libFuzzer learns of allocations only through this, which is normally a sanitizer's.
        #[unsafe(no_mangle)]
        extern "C" fn __sanitizer_install_malloc_and_free_hooks(
            on_malloc: $crate::Hook,
            _on_free: extern "C" fn(*const u8),
        ) -> i32 {
            $crate::ON_MALLOC.set(on_malloc).is_ok().into()
        }
    };
}

/// With `KEELMQ_FUZZ_INPUTS=DIR`, a program only fills `DIR/seeds` and `DIR/bombs`.
pub fn write_inputs_if_asked(target: &Target) {
    let Some(root) = env::var_os("KEELMQ_FUZZ_INPUTS").map(PathBuf::from) else { return };
    let seeds = target.seeds().map(|(parser, seed)| ("seeds", parser, seed));
    let bombs = target.bombs().map(|bomb| ("bombs", "bomb", bomb));
    for (number, (kind, name, input)) in seeds.chain(bombs).enumerate() {
        let path = root.join(kind).join(format!("{name}-{number}"));
        fs::create_dir_all(root.join(kind))
            .and_then(|()| fs::write(&path, input))
            .unwrap_or_else(|error| panic!("cannot write {path:?}: {error}"));
    }
    process::exit(0);
}

/// Takes an allocation's address, which it only traces, and its size.
pub type Hook = extern "C" fn(*const u8, usize);

pub static ON_MALLOC: OnceLock<Hook> = OnceLock::new();

/// The system's allocator, held to `-malloc_limit_mb`. zstd's C code does not go through it.
struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

fn announce(bytes: usize) {
    ON_MALLOC.get().inspect(|hook| hook(std::ptr::null(), bytes));
}

// SAFETY: every call goes to the system's allocator as it came.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        announce(layout.size());
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        announce(layout.size());
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

//! Activations are large and short-lived. Handing each back to the kernel would have its pages cleared again.

pub use mimalloc::MiMalloc as Allocator;
use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_purge_delay, mi_option_set_default};

const UNUSED_MILLISECONDS: std::ffi::c_long = 10_000;
const RETURNED_AT_ONCE_KIB: std::ffi::c_long = 64 << 10;

/// Has [`Allocator`] keep freed memory from one step to the next. Call it before any thread is started.
pub fn keep_freed_memory() {
    // SAFETY: each only stores a number, which is valid for its option.
    unsafe {
        mi_option_set_default(mi_option_purge_delay, UNUSED_MILLISECONDS);
        mi_option_set_default(mi_option_arena_purge_immediate_size, RETURNED_AT_ONCE_KIB);
    }
}

//! mimalloc, and the ways to make it give up memory that nothing uses.

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;

const LARGE_TABLE_BYTES: usize = 256 << 10;

/// A table that doubles often lands where another has just been, and then the half that it may never use is resident
/// from the start. This allocator gives that half back.
pub struct Allocator;

// SAFETY: every call goes to mimalloc as it came, and only bytes that the caller has yet to initialise are changed.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, new_bytes: usize) -> *mut u8 {
        // SAFETY: the contract is the same.
        let block = unsafe { MiMalloc.realloc(block, old, new_bytes) };
        if old.size() >= LARGE_TABLE_BYTES && new_bytes == 2 * old.size() && !block.is_null() {
            // SAFETY: the second half is in the new block, and is not initialised.
            unsafe { discard(block.add(old.size()), old.size()) };
        }
        block
    }
}

/// Makes the whole pages in a range not resident.
///
/// # Safety
///
/// The caller must own the range, and not need its contents.
#[cold]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
unsafe fn discard(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: the range is rounded inwards. If the call fails, the pages only stay resident.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let skipped = start.addr().next_multiple_of(page_bytes) - start.addr();
        let length = bytes.saturating_sub(skipped) / page_bytes * page_bytes;
        libc::madvise(start.wrapping_add(skipped).cast(), length, libc::MADV_DONTNEED);
    }
}

// SAFETY: this is the signature in `mimalloc.h`. Any thread may call it at any time, and it touches only free memory.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Releases the free memory that all threads share, and that which the calling thread keeps for itself.
pub(crate) fn release_free_memory() {
    mi_collect(true);
}

/// The same, but for what was freed in the last second, which a busy router is about to use again.
pub(crate) fn release_stale_memory() {
    mi_collect(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_doubles_keeps_its_contents() {
        let bytes = LARGE_TABLE_BYTES + 100;
        let layout = |bytes| Layout::array::<u8>(bytes).unwrap();
        // SAFETY: each block is used within its size, and only the half that was written is read.
        unsafe {
            let block = Allocator.alloc(layout(bytes));
            block.write_bytes(7, bytes);
            let block = Allocator.realloc(block, layout(bytes), 2 * bytes);
            assert!(std::slice::from_raw_parts(block, bytes).iter().all(|&byte| byte == 7));
            Allocator.dealloc(block, layout(2 * bytes));
        }
    }
}

//! The mapping shared with the target. What the target can write is only ever seen as atomics.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::{io, slice};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};

use crate::protocol::{Control, SEEN, SIZE};

/// Relaxed loads and stores. They are ordered by the release and acquire operations on the control block's
/// `request` and `answered` fields.
pub(super) trait Word {
    fn get(&self) -> u32;
    fn set(&self, value: u32);
}

impl Word for AtomicU32 {
    fn get(&self) -> u32 {
        self.load(Ordering::Relaxed)
    }

    fn set(&self, value: u32) {
        self.store(value, Ordering::Relaxed);
    }
}

pub(super) struct SharedMemory {
    file: OwnedFd,
    base: NonNull<u8>,
}

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// The mapping is a memfd, so nothing is left behind however cgfuzz and the target end.
    pub fn new() -> io::Result<Self> {
        let file =
            rustix::fs::memfd_create("cgfuzz", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, SIZE as u64)?;
        // A target that shrank the file would turn our next access into SIGBUS.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
        let base =
            unsafe { rustix::mm::mmap(ptr::null_mut(), SIZE, access, MapFlags::SHARED, &file, 0) }?;
        Ok(Self {
            file,
            base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and larger than `Control`, which is all atomics.
        unsafe { self.base.cast().as_ref() }
    }

    pub fn words(&self, offset: usize, count: usize) -> &[AtomicU32] {
        assert!(offset.is_multiple_of(4) && offset + count * 4 <= SEEN);
        // SAFETY: in bounds and aligned as just checked, and atomics may change at any time.
        unsafe { slice::from_raw_parts(self.base.add(offset).cast().as_ptr(), count) }
    }

    pub fn long_words(&self, offset: usize, count: usize) -> &[AtomicU64] {
        assert!(offset.is_multiple_of(8) && offset + count * 8 <= SEEN);
        // SAFETY: as in `words`.
        unsafe { slice::from_raw_parts(self.base.add(offset).cast().as_ptr(), count) }
    }

    pub fn copy(&self, offset: usize, size: usize) -> Vec<u8> {
        let words = self.words(offset, size.div_ceil(4)).iter();
        let words: Vec<_> = words.map(|word| word.get().to_ne_bytes()).collect();
        let mut bytes = words.into_flattened();
        bytes.truncate(size);
        bytes
    }

    /// The part of the mapping that only cgfuzz writes: the seen buckets, the records and the input log.
    pub fn host_area(&self) -> &[u8] {
        // SAFETY: in bounds, and written only through `host_area_mut`, which cannot overlap this borrow.
        unsafe { slice::from_raw_parts(self.base.add(SEEN).as_ptr(), SIZE - SEEN) }
    }

    pub fn host_area_mut(&mut self) -> &mut [u8] {
        // SAFETY: in bounds, and exclusive in this process; the target only reads it.
        unsafe { slice::from_raw_parts_mut(self.base.add(SEEN).as_ptr(), SIZE - SEEN) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and every borrow of it has ended.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), SIZE) };
    }
}

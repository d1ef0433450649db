//! A pack bundles inputs or findings into one object of a remote. It holds a header line, 16 random bytes,
//! and then the items, each prefixed with its size as a little-endian u32.
//!
//! The random bytes give every pack a name of its own. A compaction can therefore delete the packs
//! that it has read, and never one that somebody has written since with the same items.

use super::random;

const FIRST_LINE: &[u8] = b"cgfuzz pack 1\n";
const RANDOM_BYTES: usize = 16;
pub(super) const MAX_PACK_BYTES: usize = 64 << 20;
pub(super) const MAX_ITEM_BYTES: usize = 56 << 20;
const MAX_ITEMS: usize = 1 << 16;
/// A pack takes no more items once it has this size.
const FULL_BYTES: usize = 4 << 20;
const NAME_DIGITS: usize = 32;

pub fn name_of(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..NAME_DIGITS].to_owned()
}

pub(super) fn is_name(name: &str) -> bool {
    name.len() == NAME_DIGITS
        && name
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn frame(into: &mut Vec<u8>, item: &[u8]) {
    into.extend_from_slice(&(item.len() as u32).to_le_bytes());
    into.extend_from_slice(item);
}

/// `None` unless the bytes are whole items, and not too many.
pub(super) fn unframe(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut items = Vec::new();
    while !bytes.is_empty() && items.len() < MAX_ITEMS {
        let (size, rest) = bytes.split_first_chunk()?;
        let (item, rest) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        items.push(item);
        bytes = rest;
    }
    bytes.is_empty().then_some(items)
}

#[derive(Debug)]
pub struct Pack {
    bytes: Vec<u8>,
    count: usize,
}

impl Pack {
    pub(super) fn new() -> Self {
        Self {
            bytes: [FIRST_LINE, &random().to_le_bytes(), &random().to_le_bytes()].concat(),
            count: 0,
        }
    }

    /// `None` if the bytes are not the pack of that name.
    pub fn check(name: &str, bytes: Vec<u8>) -> Option<Self> {
        let count = unframe(bytes.strip_prefix(FIRST_LINE)?.get(RANDOM_BYTES..)?)?.len();
        (name_of(&bytes) == name).then_some(Self { bytes, count })
    }

    /// The caller must ensure that the pack is not full, and that the item is within `MAX_ITEM_BYTES`.
    pub fn push(&mut self, item: &[u8]) {
        frame(&mut self.bytes, item);
        self.count += 1;
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.count >= MAX_ITEMS
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn items(&self) -> Vec<&[u8]> {
        unframe(&self.bytes[FIRST_LINE.len() + RANDOM_BYTES..]).unwrap_or_default()
    }
}

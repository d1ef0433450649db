//! What uninitialized memory holds, and how the heap is laid out. In a process that has run many inputs both
//! are left to chance, and a crash that rests on them does not repeat in a fresh one unless they are set.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Minus one, zero, one, the largest and the smallest signed bytes, text, and a small count.
const FILLS: [u8; 7] = [0xff, 0x00, 0x01, 0x7f, 0x80, 0x41, 0x10];
/// ASan fills only the start of a block. A huge one is left alone, since filling it would make it resident.
const FILLED_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeapLayout {
    /// Blocks lie far apart, so that a stray access misses its neighbours.
    Spread,
    /// A freed block is merged or handed out again at once.
    Reused,
}

/// The default leaves memory as the allocator has it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemorySetup {
    /// The byte that each new heap block is filled with.
    #[serde(skip_serializing_if = "Option::is_none")]
    heap_fill: Option<u8>,
    /// The byte that the stack is filled with before each input.
    #[serde(skip_serializing_if = "Option::is_none")]
    stack_fill: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    layout: Option<HeapLayout>,
}

impl MemorySetup {
    /// Fills both the heap and the stack.
    pub fn filled(byte: u8) -> Self {
        Self {
            heap_fill: Some(byte),
            stack_fill: Some(byte),
            layout: None,
        }
    }

    /// The setups that are worth a try with any program, the likeliest first.
    pub fn usual() -> impl Iterator<Item = Self> {
        let filled = FILLS.map(Self::filled);
        let laid_out = [HeapLayout::Spread, HeapLayout::Reused].map(|layout| Self {
            layout: Some(layout),
            ..Self::default()
        });
        filled.into_iter().chain(laid_out)
    }

    /// The two halves of a setup that fills both the heap and the stack.
    pub fn halves(self) -> Vec<Self> {
        if self.heap_fill.is_none() || self.stack_fill.is_none() {
            return Vec::new();
        }
        let heap = Self {
            stack_fill: None,
            ..self
        };
        let stack = Self {
            heap_fill: None,
            ..self
        };
        vec![heap, stack]
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// The environment variables that give a program this setup, as far as its allocator reads them.
    pub fn variables(self, has_asan: bool) -> Vec<(&'static str, String)> {
        let (name, settings) = if has_asan {
            ("ASAN_OPTIONS", self.asan_options())
        } else {
            ("GLIBC_TUNABLES", self.glibc_tunables())
        };
        let mut variables = Vec::new();
        if !settings.is_empty() {
            variables.push((name, settings.join(":")));
        }
        // glibc's setting cannot express this byte, so cgfuzz's runtime makes the call that can.
        if !has_asan && self.heap_fill == Some(0xff) {
            variables.push(("CGFUZZ_HEAP_FILL", "255".to_owned()));
        }
        variables
    }

    /// The variable that has the fork server fill the stack.
    pub(crate) fn stack_variable(self) -> Option<(&'static str, String)> {
        Some(("CGFUZZ_STACK_FILL", self.stack_fill?.to_string()))
    }

    fn asan_options(self) -> Vec<String> {
        let fill = |byte| format!("malloc_fill_byte={byte}:max_malloc_fill_size={FILLED_BYTES}");
        let layout = |layout| match layout {
            HeapLayout::Spread => "redzone=2048",
            HeapLayout::Reused => "quarantine_size_mb=0:thread_local_quarantine_size_kb=0",
        };
        // That check moves variables off the real stack, where the fill is.
        let real_stack = self.stack_fill.map(|_| "detect_stack_use_after_return=0");
        let others = self.layout.map(layout).into_iter().chain(real_stack);
        let filling = self.heap_fill.map(fill).into_iter();
        filling.chain(others.map(str::to_owned)).collect()
    }

    fn glibc_tunables(self) -> Vec<String> {
        let mut settings = Vec::new();
        // glibc fills a new block with the complement of this value, unless the block is from a thread's cache.
        if let Some(byte) = self.heap_fill.filter(|&byte| byte != 0xff) {
            settings.push(format!("glibc.malloc.perturb={}", !byte));
        }
        if self.heap_fill.is_some() || self.layout.is_some() {
            settings.push("glibc.malloc.tcache_count=0".to_owned());
        }
        settings.extend(self.layout.map(|layout| match layout {
            HeapLayout::Spread => "glibc.malloc.mmap_threshold=0:glibc.malloc.top_pad=0".to_owned(),
            HeapLayout::Reused => "glibc.malloc.mxfast=0".to_owned(),
        }));
        settings
    }

    /// A sentence on what the bug needs, and on how to get that without cgfuzz. `None` for the default.
    pub fn advice(self, has_asan: bool) -> Option<String> {
        if self.is_default() {
            return None;
        }
        let variables = self.variables(has_asan).into_iter();
        let assignments: Vec<_> = variables
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let outside = if self.stack_fill.is_some() {
            "no variable does that outside cgfuzz, but MemorySanitizer and Valgrind report the read"
                .to_owned()
        } else {
            format!("outside cgfuzz, set {}", assignments.join(" "))
        };
        Some(format!("this bug shows with {self}; {outside}"))
    }
}

impl fmt::Display for MemorySetup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fills = [("heap", self.heap_fill), ("stack", self.stack_fill)];
        let fills = fills.into_iter().filter_map(|(memory, byte)| {
            Some(format!(
                "uninitialized {memory} memory filled with {:#04x}",
                byte?
            ))
        });
        let layout = self.layout.map(|layout| match layout {
            HeapLayout::Spread => "heap blocks far apart".to_owned(),
            HeapLayout::Reused => "freed heap blocks reused at once".to_owned(),
        });
        out.write_str(&fills.chain(layout).collect::<Vec<_>>().join(" and "))
    }
}

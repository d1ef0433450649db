//! Gives a breakpoint to each conditional jump whose target has other ways in too, as that of an `if` without `else`.
//!
//! No block tells that such a jump was taken. So one byte of its distance is changed, to lead it to a trap in the
//! padding that compilers leave after a jump or a return. A jump with no padding in its reach goes without.

use std::ops::Range;

use iced_x86::Mnemonic;

use super::function::{Function, is_filler, is_terminator};
use super::{ModuleCode, within};
use crate::binary::program::{Program, is_conditional_jump};

/// The code after padding starts at a multiple of this.
const ALIGNMENT: u64 = 8;
const WIDEST_GAP: u64 = 4096;

pub(super) struct CriticalEdge {
    jump: u64,
    /// The address of the next instruction, from which the distance counts.
    end: u64,
    target: u64,
    /// The distance has one byte, and not four.
    is_short: bool,
}

/// How a conditional jump is led to a trap.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Detour {
    pub jump: u64,
    /// The byte of the jump that is changed.
    pub jump_byte: u64,
    pub trap: u64,
    pub target: u64,
}

pub(super) fn critical_in(function: &Function, program: &Program) -> Vec<CriticalEdge> {
    let reached = function.code.iter().zip(&function.roles);
    let jumps = reached.filter(|(one, role)| role.is_reached && is_conditional_jump(one));
    let edges = jumps.filter_map(|(jump, _)| {
        let target = jump.near_branch64();
        if function.roles[function.index_of(target)?].ways_in < 2 {
            return None;
        }
        let is_short = match program.code.bytes_at(jump.ip(), jump.len() as u64) {
            [.., 0x0f, 0x80..=0x8f, _, _, _, _] => false,
            [.., 0x70..=0x7f, _] if jump.len() < 6 => true,
            _ => return None,
        };
        Some(CriticalEdge {
            jump: jump.ip(),
            end: jump.next_ip(),
            target,
            is_short,
        })
    });
    edges.collect()
}

/// The bytes of a module that have no effect, and that no edge has taken yet.
pub(super) struct Padding {
    start: u64,
    /// 1 for each such byte, from `start` on.
    is_free: Vec<u8>,
}

impl Padding {
    pub fn new(code: Range<u64>) -> Self {
        Self {
            start: code.start,
            is_free: vec![0; (code.end - code.start) as usize],
        }
    }

    fn free(&mut self, bytes: Range<u64>, module: &ModuleCode) {
        let references = &module.references;
        let lists = [&references.entered, &references.taken, &references.read];
        if lists.iter().all(|list| within(list, &bytes).is_empty()) {
            self.is_free[(bytes.start - self.start) as usize..(bytes.end - self.start) as usize]
                .fill(1);
        }
    }

    /// Adds the padding in a function, and in the `gap` between it and the next.
    pub fn add(&mut self, function: &Function, module: &ModuleCode, gap: Range<u64>) {
        let (code, roles) = (&function.code, &function.roles);
        let is_dead_end = |at: usize| roles[at].is_reached && is_terminator(&code[at]);
        // An unknown jump may lead to a `nop`.
        for at in (0..code.len()).filter(|&at| !function.jumps_blindly && is_dead_end(at)) {
            let is_used = |&next: &usize| roles[next].is_reached || !is_filler(&code[next]);
            if let Some(next) = (at + 1..code.len()).find(is_used)
                && roles[next].is_reached
                && code[next].ip().is_multiple_of(ALIGNMENT)
            {
                self.free(code[at].next_ip()..code[next].ip(), module);
            }
        }
        // A long `nop` before a loop does run, but the processor ignores the displacement at its end.
        for (at, nop) in code.iter().enumerate().take(code.len() - 1) {
            if nop.mnemonic() == Mnemonic::Nop && roles[at].is_reached && roles[at + 1].starts_block
            {
                let ignored = u64::from(nop.memory_displ_size().min(4));
                self.free(nop.next_ip() - ignored..nop.next_ip(), module);
            }
        }
        // A call at the very end of a function does not return.
        let last = code.len() - 1;
        let ends = is_dead_end(last) || code[last].mnemonic() == Mnemonic::Call;
        if ends && gap.end - gap.start < WIDEST_GAP {
            let between = module.program.decode(gap.clone());
            let is_whole = between.last().is_some_and(|one| one.next_ip() == gap.end);
            if is_whole && between.iter().all(is_filler) {
                self.free(gap, module);
            }
        }
    }

    /// Takes the first free byte among 256 addresses, `step` apart.
    fn take(&mut self, first: u64, step: usize) -> Option<u64> {
        let skipped = (self.start.saturating_sub(first) as usize).div_ceil(step);
        let from = (first.checked_add((skipped * step) as u64)? - self.start) as usize;
        let count = 256_usize.checked_sub(skipped)?;
        let rest = self.is_free.get(from..)?;
        let found = if step == 1 {
            memchr::memchr(1, &rest[..count.min(rest.len())])
        } else {
            let mut candidates = rest.iter().step_by(step).take(count);
            candidates.position(|&is_free| is_free == 1)
        };
        let at = from + found? * step;
        self.is_free[at] = 0;
        Some(self.start + at as u64)
    }

    /// Short jumps choose first, since they have less in their reach.
    pub fn route(mut self, edges: &[CriticalEdge]) -> Vec<Detour> {
        let (short, long): (Vec<_>, Vec<_>) = edges.iter().partition(|edge| edge.is_short);
        let route = |edge: &CriticalEdge| {
            let distance = edge.target.wrapping_sub(edge.end);
            let (jump_byte, trap) = if edge.is_short {
                (edge.end - 1, self.take(edge.end.checked_sub(128)?, 1)?)
            } else if let Some(trap) = self.take(edge.target.checked_sub(distance & 0xff)?, 1) {
                (edge.end - 4, trap)
            } else {
                // Near the start of a module, some of the addresses would be below zero.
                let lowest = edge.target.checked_sub(distance & 0xff00)?;
                (edge.end - 3, self.take(lowest, 256)?)
            };
            Some(Detour {
                jump: edge.jump,
                jump_byte,
                trap,
                target: edge.target,
            })
        };
        short.into_iter().chain(long).filter_map(route).collect()
    }
}

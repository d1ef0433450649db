//! Random choices on top of LibAFL's generators.

use libafl_bolts::rands::Rand;

/// Random choices that take any bound, zero included.
pub trait RandExt: Rand {
    /// A uniformly random number below `bound`, or zero if `bound` is zero.
    #[inline]
    fn under(&mut self, bound: usize) -> usize {
        ((u128::from(self.next()) * bound as u128) >> 64) as usize
    }

    #[inline]
    fn one_in(&mut self, count: usize) -> bool {
        self.under(count) == 0
    }

    #[inline]
    fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.under(items.len()))
    }

    /// From 1 to `limit`, with each order of magnitude as likely as the next.
    #[inline]
    fn span(&mut self, limit: usize) -> usize {
        let magnitude = self.under((usize::BITS - limit.leading_zeros()) as usize);
        1 + self.under((2 << magnitude).min(limit))
    }
}

impl<R: Rand> RandExt for R {}

//! Reduces a failing input to one bug. A plain minimizer would settle for whichever bug has the smallest input.

use cgfuzz_base::error::Result;

use super::Oracle;
use super::marks::{Edges, Mark};
use super::paths::Path;

/// Each round of minimizing keeps only the mark that the round before has found.
const MAX_ROUNDS: usize = 4;

impl Oracle {
    /// Minimizes and varies a failing input, and keeps it from sliding into a known bug on the way.
    pub(super) fn isolate(&mut self, input: &[u8], edges: Edges) -> Result<Option<Path>> {
        let others = self.marks_outside(&edges);
        let avoids_others = |taken: &Edges| !others.iter().any(|mark| mark.is_in(taken));
        // A bug without a mark cannot be avoided, so then the input has to keep an edge that is suspect.
        let keeps_a_suspect = others.contains(&Mark::None);
        let is_suspect = |&edge: &u32| {
            !self.tracer.passing.takes(edge)
                && !self.tried.contains(&edge)
                && self.tracer.is_under_test(edge)
        };
        let mut suspects: Edges = edges.iter().copied().filter(is_suspect).collect();
        let mut path = Path::unexamined(input.to_vec(), edges);
        if keeps_a_suspect && suspects.is_empty() {
            return Ok(Some(path));
        }
        for round in 0..MAX_ROUNDS {
            let accepts = |taken: &Edges| {
                avoids_others(taken) && !(keeps_a_suspect && taken.is_disjoint(&suspects))
            };
            let Some((smaller, edges)) =
                self.tracer
                    .minimize(&path.input, path.edges.clone(), true, accepts)?
            else {
                return Ok(None);
            };
            if round > 0 && smaller == path.input {
                return Ok(Some(path));
            }
            path = self.tracer.vary(smaller, edges, &others)?;
            // A mark counts only in an input that is as small as that mark allows.
            match self.tracer.mark_of(&path.needed) {
                Mark::Branches(branches) if keeps_a_suspect => {
                    suspects = branches.into_iter().collect();
                }
                _ => return Ok(Some(path)),
            }
        }
        Ok(None)
    }

    /// Minimizes an input that used to pass. A smaller one has no such past, so it must go on lacking edges that
    /// each known bug needs. If the input lacks none, it stays as it is. Filler could spell a known bug too.
    pub(super) fn isolate_regression(&mut self, input: &[u8], edges: Edges) -> Result<Path> {
        let others = self.marks_outside(&edges);
        let lacking: Vec<Edges> = self
            .failing()
            .map(|bug| &bug.paths()[0].needed - &edges)
            .collect();
        let accepts = |taken: &Edges| {
            lacking.iter().all(|lacked| lacked.is_disjoint(taken))
                && !others.iter().any(|mark| mark.is_in(taken))
        };
        let smaller = if lacking.iter().any(Edges::is_empty) {
            None
        } else {
            self.tracer.minimize(input, edges.clone(), false, accepts)?
        };
        let (input, edges) = smaller.unwrap_or((input.to_vec(), edges));
        self.tracer.challenge(&input)?;
        self.tracer.vary(input, edges, &others)
    }
}

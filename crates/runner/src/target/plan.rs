//! How a program is run: what serves the protocol, where inputs enter, how state is reset between
//! them, and what coverage is measured.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunPlan {
    pub server: Server,
    pub entry: Entry,
    pub reset: Reset,
    pub fork_point: ForkPoint,
    pub coverage: Coverage,
}

/// What speaks the batch protocol on the target's side.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    /// The runtime that cgfuzz linked into the program.
    Linked,
    /// The runtime as a preloaded library. It takes the place of libFuzzer's or AFL++'s driver.
    Preloaded,
    /// The keeper, through the program's own AFL fork server.
    Afl,
    /// The keeper alone, for a static program or a script.
    Keeper,
    /// cgfuzz's Python runtime.
    Python,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// A function that takes bytes, such as `LLVMFuzzerTestOneInput`.
    Harness,
    /// The program from its start, with the input on stdin, in a file or in an argument.
    Main,
}

/// What keeps one input from affecting the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    /// Nothing: one process runs many inputs.
    None,
    /// One process runs many inputs, and its state is put back after each. Triage forks all the same.
    InPlace,
    Fork,
    /// The program is started anew.
    Exec,
}

/// Where the linked runtime forks a `main`. What comes before that is start-up, and runs once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForkPoint {
    BeforeMain,
    /// At `__AFL_INIT`.
    Init,
    /// At the first `__AFL_LOOP`, which then takes many inputs in each process.
    Loop,
    /// At a server's first wait for a client.
    Client,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Coverage {
    pub edges: bool,
    /// The edges and the comparisons come from breakpoints, which only a search's sessions plant.
    pub breakpoints: bool,
    /// The operands of comparisons, on request.
    pub comparisons: bool,
    /// gcov's line counters.
    pub lines: bool,
}

impl RunPlan {
    /// Makes a plan with no coverage, and with the reset that is usual for this server and entry.
    pub(crate) fn new(server: Server, entry: Entry) -> Self {
        let reset = match (server, entry) {
            (Server::Keeper, _) => Reset::Exec,
            (Server::Python, _) | (_, Entry::Harness) => Reset::None,
            (_, Entry::Main) => Reset::Fork,
        };
        Self {
            server,
            entry,
            reset,
            fork_point: ForkPoint::BeforeMain,
            coverage: Coverage::default(),
        }
    }

    pub(crate) fn forked_at(self, fork_point: ForkPoint) -> Self {
        let is_loop = fork_point == ForkPoint::Loop;
        Self {
            entry: Entry::Main,
            reset: if is_loop { Reset::None } else { Reset::Fork },
            fork_point,
            ..self
        }
    }

    /// Turns on edge coverage, and also comparison logging unless AFL's fork server runs the inputs.
    pub(crate) fn with_edges(mut self) -> Self {
        self.coverage.edges = true;
        self.coverage.comparisons = self.server != Server::Afl;
        self
    }

    /// Whether each input can be passed as an argument. AFL's fork server fixes the arguments before
    /// there is an input.
    pub(crate) fn can_take_argument(self) -> bool {
        self.entry == Entry::Main && self.server != Server::Afl
    }

    /// Whether a `--coverage` build of the program would write gcov's counters after each input. The linked
    /// runtime ensures that. Otherwise they are written at a normal exit, which AFL's children may skip.
    pub(crate) fn writes_line_counters(self) -> bool {
        self.server == Server::Linked || self.entry == Entry::Main && self.server != Server::Afl
    }
}

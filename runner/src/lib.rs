//! Detects, builds and runs a fuzz target, and returns typed outcomes.

//! The commands that need no fuzzing engine.

pub mod classify;

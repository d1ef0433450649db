//! HTTP for cgfuzz: OpenAPI descriptions, sequences of requests, and the service that they are sent to.
//! It knows nothing of findings or of the search.
//!
//! This crate serves the `cgfuzz` binaries, and changes with them.

pub mod curl;
pub mod links;
pub mod openapi;
pub mod request;
pub mod service;

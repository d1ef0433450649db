//! HTTP for cgfuzz: OpenAPI descriptions, sequences of requests, and the service that they are sent to.
//! It knows nothing of findings or of the search.
//!
//! This crate is only for the `cgfuzz` binaries, and has no stable interface.

pub mod curl;
pub mod links;
pub mod openapi;
pub mod request;
pub mod service;

//! Reads an OpenAPI or Swagger description.

pub mod description;
pub mod document;
pub mod operation;
pub mod schema;

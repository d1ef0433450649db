//! Reads a library's interface from what the user's compiler makes of its headers.
//!
//! Debug information would give exact types, but it has no names for the parameters of a function that is only
//! declared, and those names say which number is a length. So the preprocessor's output is parsed. What the parser
//! does not understand it leaves out, and the compiler has the last word on each draft.

mod declarations;
mod declarator;
mod examples;
mod headers;
mod interface;
mod macros;
mod records;
mod tokens;

pub use examples::Examples;
pub use headers::Headers;
pub use interface::{
    Function, Interface, Kind, Parameter, Signature, Standard, Style, Type, last_part,
};

#[cfg(test)]
pub fn interface_of(text: &str) -> Interface {
    declarations::read(text, true, &|_, _| true)
}

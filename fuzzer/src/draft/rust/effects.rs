//! Finds the functions whose bodies use files, processes or the network.

use std::collections::HashSet;

use syn::visit::{self, Visit};

use super::modules::Modules;
use crate::draft::words::is_among;

/// A path through one of these modules or types leads outside the process.
const OUTSIDE: &str =
    "fs File OpenOptions process TcpStream TcpListener UdpSocket UnixStream UnixListener";
/// These have a namesake in many parsers, so only the function of the standard library counts.
const OUTSIDE_CALLS: [[&str; 2]; 2] = [["Command", "new"], ["env", "set_var"]];

#[derive(Default)]
struct Body {
    acts_outside: bool,
    /// The last name of each path that may be a free function's.
    names: HashSet<String>,
}

impl<'ast> Visit<'ast> for Body {
    fn visit_expr_path(&mut self, expression: &'ast syn::ExprPath) {
        let segments = expression.path.segments.iter();
        let steps: Vec<_> = segments.map(|step| step.ident.to_string()).collect();
        if let Some((last, scopes)) = steps.split_last() {
            self.acts_outside |= scopes.iter().any(|scope| is_among(scope, OUTSIDE))
                || steps
                    .windows(2)
                    .any(|pair| OUTSIDE_CALLS.iter().any(|call| pair == call));
            if !scopes
                .last()
                .is_some_and(|scope| scope.starts_with(char::is_uppercase))
            {
                self.names.insert(last.clone());
            }
        }
        visit::visit_expr_path(self, expression);
    }
}

impl Body {
    fn of(block: &syn::Block) -> Self {
        let mut body = Self::default();
        body.visit_block(block);
        body
    }

    fn leads_outside(&self, effects: &Effects) -> bool {
        self.acts_outside || !self.names.is_disjoint(&effects.0)
    }
}

/// The names of the free functions that act outside the process, by themselves or through each other. Which method
/// a call means only the compiler knows, so methods are not followed.
pub struct Effects(HashSet<String>);

impl Effects {
    pub fn of(modules: &Modules) -> Self {
        let functions = modules.functions.iter();
        let mut bodies: Vec<_> = functions
            .map(|(_, function)| (function.sig.ident.to_string(), Body::of(&function.block)))
            .collect();
        let mut effects = Self(HashSet::new());
        loop {
            let found = bodies.extract_if(.., |(_, body)| body.leads_outside(&effects));
            let found: Vec<_> = found.map(|(name, _)| name).collect();
            if found.is_empty() {
                return effects;
            }
            effects.0.extend(found);
        }
    }

    pub fn are_in(&self, block: &syn::Block) -> bool {
        Body::of(block).leads_outside(self)
    }
}

//! What `replay` shows of the exchange between the client and a server.

use std::fmt::Write;

use anyhow::Result;
use cgfuzz_base::secrets;
use cgfuzz_base::text::plural;
use cgfuzz_runner::Session;
use cgfuzz_runner::session::{Exchange, Purpose, Side, Step};
use serde::Serialize;

use crate::case::Case;
use crate::subject::{AnyTarget, Subject};

/// A message without line breaks is wrapped after this many bytes.
const ROW_BYTES: usize = 96;

#[derive(Serialize)]
pub struct ShownExchange {
    listener: Option<String>,
    steps: Vec<ShownStep>,
    steps_left_out: usize,
}

#[derive(Serialize)]
struct ShownStep {
    from: &'static str,
    /// The first bytes, with C's escapes for all but printable ASCII. `None` if that side closed the connection.
    text: Option<String>,
    size: usize,
    #[serde(skip)]
    rows: Vec<String>,
}

impl ShownExchange {
    /// Runs the case once more. `None` if the target is no server.
    pub fn of(subject: &Subject<AnyTarget>, case: &Case) -> Result<Option<Self>> {
        let target = match &subject.target {
            AnyTarget::Program(target) if target.is_server() => target,
            _ => return Ok(None),
        };
        let mut session = Session::start(target, subject.limits.clone(), Purpose::Triage)?;
        session.set_memory_setup(case.memory);
        Ok(Some(Self::new(&session.log_exchange(&case.input)?)))
    }

    fn new(exchange: &Exchange) -> Self {
        Self {
            listener: exchange.listener.as_ref().map(ToString::to_string),
            steps: exchange.steps.iter().map(ShownStep::new).collect(),
            steps_left_out: exchange.left_out,
        }
    }

    pub fn text(&self) -> String {
        let listener = self.listener.as_deref().unwrap_or("the server");
        let mut text = format!("The exchange with {}:\n", escaped(listener.as_bytes()));
        for step in &self.steps {
            let mut name = step.from;
            for row in &step.rows {
                let _ = writeln!(text, "    {:6} | {row}", std::mem::take(&mut name));
            }
        }
        if self.steps_left_out > 0 {
            let _ = writeln!(text, "    and {} more", plural(self.steps_left_out, "step"));
        }
        text + "\n"
    }
}

impl ShownStep {
    fn new(step: &Step) -> Self {
        let name = |side: &Side| match side {
            Side::Client => "client",
            Side::Server => "server",
        };
        match step {
            Step::Closed { by } => Self {
                from: name(by),
                text: None,
                size: 0,
                rows: vec!["(closes the connection)".to_owned()],
            },
            Step::Sent { by, start, size } => {
                let masked = secrets::known().mask_bytes(start).to_vec();
                let lines = masked.split_inclusive(|&byte| byte == b'\n');
                let rows = lines.flat_map(|line| line.chunks(ROW_BYTES));
                let mut rows: Vec<_> = rows.map(escaped).collect();
                if *size == 0 {
                    rows.push("(an empty datagram)".to_owned());
                } else if *size > start.len() {
                    rows.push(format!("(and {} more)", plural(size - start.len(), "byte")));
                }
                Self {
                    from: name(by),
                    text: Some(escaped(&masked)),
                    size: *size,
                    rows,
                }
            }
        }
    }
}

/// Quotes need no escape here, and JSON is easier to read without.
fn escaped(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\'' => char::from(byte).to_string(),
        _ => byte.escape_ascii().to_string(),
    };
    bytes.iter().map(escape).collect()
}

//! Names one of the sockets on which a server waits for clients.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const KINDS: [&str; 7] = ["tcp", "tcp4", "tcp6", "udp", "udp4", "udp6", "unix"];
const LONGEST_PATH: usize = 108;

/// The value of `--port`, or what the runtime calls a listener, such as `tcp4:21`. An empty part matches any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Port {
    kind: String,
    /// A number, or the path of a Unix socket, or the last parts of that path.
    place: String,
}

impl Port {
    /// The form that `runtime/socket/listeners.c` takes.
    pub(crate) fn pattern(&self) -> String {
        format!("{}:{}", self.kind, self.place)
    }

    /// The same listener in any session, whose scratch folder may be a part of a path.
    #[must_use]
    pub fn without_folder(&self) -> Self {
        let name = self.place.rsplit('/').next().unwrap_or_default();
        Self {
            kind: self.kind.clone(),
            place: name.to_owned(),
        }
    }

    /// Whether the server lets the kernel choose its port.
    pub fn is_arbitrary(&self) -> bool {
        self.kind != "unix" && self.place == "0"
    }
}

impl FromStr for Port {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const ADVICE: &str = "give a number, or tcp:N, udp:N, tcp6:N, udp6:N or unix:PATH";
        let (kind, place) = match text.split_once(':') {
            Some(parts) => parts,
            None if KINDS.contains(&text) => (text, ""),
            None if text.contains('/') => ("unix", text),
            None => ("", text),
        };
        let known = KINDS.into_iter().find(|known| *known == kind);
        let place = match known {
            Some("unix") if place.len() <= LONGEST_PATH && !place.contains(char::is_control) => {
                place.to_owned()
            }
            Some(_) if place.is_empty() => String::new(),
            None if !kind.is_empty() => return Err(ADVICE),
            _ => place.parse::<u16>().map_err(|_| ADVICE)?.to_string(),
        };
        Ok(Self {
            kind: kind.to_owned(),
            place,
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_both = !self.kind.is_empty() && !self.place.is_empty();
        let colon = if has_both { ":" } else { "" };
        write!(out, "{}{colon}{}", self.kind, self.place)
    }
}

impl TryFrom<String> for Port {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Port> for String {
    fn from(port: Port) -> Self {
        port.to_string()
    }
}

#[test]
fn a_port_is_read_back_as_it_is_shown() {
    for (text, pattern) in [
        ("021", ":21"),
        ("udp6:53", "udp6:53"),
        ("tcp", "tcp:"),
        ("run/a.sock", "unix:run/a.sock"),
        ("unix:@a:b", "unix:@a:b"),
    ] {
        let port: Port = text.parse().unwrap();
        assert_eq!(port.pattern(), pattern);
        assert_eq!(port.to_string().parse(), Ok(port));
    }
    for text in [
        "",
        "http",
        "65536",
        "sctp:1",
        "tcp:x",
        "unix:a\n",
        "localhost:80",
    ] {
        assert!(text.parse::<Port>().is_err(), "{text}");
    }
}

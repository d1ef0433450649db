//! The addresses of a service and its agent. Each is resolved and checked once, so that a later DNS
//! answer cannot redirect requests.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use cgfuzz_base::error::{Error, Result};
use ureq::http::Uri;

const CONNECT_TIME: Duration = Duration::from_secs(5);
const MAX_ADDRESSES: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct Address(pub Vec<SocketAddr>);

impl Address {
    /// Without `allow_remote`, a name other than `localhost` is refused before any lookup.
    fn resolve(option: &str, host: &str, port: u16, allow_remote: bool) -> Result<Self> {
        let host = host.trim_matches(['[', ']']);
        let local: Vec<IpAddr> = match host.parse::<IpAddr>() {
            Ok(address) if address.to_canonical().is_loopback() => vec![address],
            Err(_) if host.eq_ignore_ascii_case("localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            _ if allow_remote => {
                let found = (host, port).to_socket_addrs();
                let found = found.map_err(|cause| {
                    Error::Unreachable(format!("cannot find {host}: {cause}; check {option}"))
                })?;
                return Ok(Self(found.take(MAX_ADDRESSES).collect()));
            }
            _ => {
                return Err(Error::Usage(format!(
                    "{option} names {host}, which is not a loopback address; fuzzing changes and deletes data, \
                     so give --allow-remote only for a test service of your own"
                )));
            }
        };
        Ok(Self(
            local
                .into_iter()
                .map(|address| SocketAddr::new(address, port))
                .collect(),
        ))
    }

    pub fn of_url(url: &str, allow_remote: bool) -> Result<Self> {
        let wrong =
            |fix: &str| Error::Usage(format!("--url {fix}, as in http://127.0.0.1:8000/api"));
        let uri: Uri = url.parse().map_err(|_| wrong("must be a URL"))?;
        let (Some(authority), Some(scheme @ ("http" | "https"))) =
            (uri.authority(), uri.scheme_str())
        else {
            return Err(wrong("must start with http:// or https://"));
        };
        if authority.as_str().contains('@') {
            return Err(Error::Usage(
                "--url must not hold a user or a password; use --basic-env".to_owned(),
            ));
        } else if url.contains(['?', '#']) {
            return Err(wrong("must end with its path"));
        } else if authority.port_u16().is_none() && authority.as_str() != authority.host() {
            return Err(wrong("needs a port up to 65535"));
        }
        let port = authority
            .port_u16()
            .unwrap_or(if scheme == "http" { 80 } else { 443 });
        Self::resolve("--url", authority.host(), port, allow_remote)
    }

    pub fn of_agent(text: &str, allow_remote: bool) -> Result<Self> {
        match text
            .rsplit_once(':')
            .map(|(host, port)| (host, port.parse()))
        {
            Some((host, Ok(port))) if !host.is_empty() && !host.contains('/') => {
                Self::resolve("--coverage-host", host, port, allow_remote)
            }
            _ => Err(Error::Usage(
                "write --coverage-host as HOST:PORT, as in 127.0.0.1:3001".to_owned(),
            )),
        }
    }

    pub fn connect(&self) -> std::io::Result<TcpStream> {
        let mut first_error = None;
        for address in &self.0 {
            match TcpStream::connect_timeout(address, CONNECT_TIME) {
                // A socket that tries a free ephemeral port may be given that port, and connect to itself.
                Ok(stream) if stream.local_addr().ok() == Some(*address) => {}
                Ok(stream) => return Ok(stream),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| std::io::ErrorKind::ConnectionRefused.into()))
    }
}

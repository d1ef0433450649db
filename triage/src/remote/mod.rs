//! A corpus and a list of findings that many machines share, in an object store or a directory.
//!
//! ```text
//! format                            the format's version, and this remote's identity
//! findings/packs/HASH               immutable packs, named by their hash
//! findings/log/NUMBER-HASH          empty objects that announce them, in order
//! corpus/TARGET/packs, .../log      the same for each target's inputs
//! machines/TARGET/WRITER            what each run last said of itself
//! ```
//!
//! A pack is a bundle of inputs or findings, and a writer is one cgfuzz process. Nothing here needs a lock, a
//! conditional write or a clock. What is read is untrusted: it is checked against its hash and limited in
//! size, and the only local file names made from it are content hashes.

mod address;
mod arrivals;
mod backend;
mod compact;
mod corpus;
mod feed;
mod findings;
mod ledger;
mod log;
mod machines;
pub mod pack;
mod syncer;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Arc, Mutex};

pub use address::Address;
pub use arrivals::Arrivals;
use backend::{Backend, Listed};
use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::locking::lock;
use cgfuzz_base::secrets;
pub use compact::{Compacted, Compaction};
pub use corpus::CommonCorpus;
pub use findings::{CommonFindings, decode as decode_finding};
pub use machines::{Machine, Progress, SeenMachine};
use serde::{Deserialize, Serialize};
pub use syncer::{SyncReport, Syncer, SyncerSettings, send_findings_within};

const FORMAT: u64 = 1;
/// The size limit for the small JSON objects: `format`, and each run's status.
const MAX_JSON_OBJECT_BYTES: usize = 16 << 10;
/// Object stores list this many keys in one request.
const KEYS_IN_A_PAGE: usize = 1000;
const PARALLEL_REQUESTS: usize = 8;

/// What this process has exchanged.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    pub lists: usize,
    pub reads: usize,
    pub writes: usize,
    pub deletes: usize,
    pub bytes_received: usize,
    pub bytes_sent: usize,
    pub inputs_received: usize,
    pub inputs_sent: usize,
    pub findings_received: usize,
    pub findings_sent: usize,
}

/// Whether a remote that does not exist yet is created, or is reported as an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Create,
    Refuse,
}

#[derive(Serialize, Deserialize)]
struct FormatObject {
    format: u64,
    #[serde(default)]
    identity: String,
}

#[derive(Clone)]
pub struct Remote(Arc<Inner>);

struct Inner {
    url: String,
    backend: Box<dyn Backend>,
    if_missing: IfMissing,
    writer: String,
    /// The random name in the remote's `format`. It is read again after any failure, since the remote
    /// may have been wiped and made anew.
    identity: Mutex<Option<String>>,
    traffic: Mutex<Traffic>,
    warnings: Mutex<Vec<String>>,
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Does requests side by side, and returns their results in order.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(PARALLEL_REQUESTS).max(1));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(&request).collect::<Result<Vec<_>>>()))
            .collect();
        let mut results = Vec::new();
        for thread in threads {
            let joined = thread.join();
            results.extend(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}

impl Remote {
    /// Checks the credentials, and makes no request. From then on no target inherits them.
    pub fn open(
        address: &Address,
        if_missing: IfMissing,
        uses_instance_credentials: bool,
    ) -> Result<Self> {
        secrets::withhold(backend::credential_variables());
        let backend = backend::open(address, uses_instance_credentials)?;
        Ok(Self::over(backend, address.to_string(), if_missing))
    }

    fn over(backend: Box<dyn Backend>, url: String, if_missing: IfMissing) -> Self {
        Self(Arc::new(Inner {
            url,
            backend,
            if_missing,
            writer: format!("{:016x}", random()),
            identity: Mutex::default(),
            traffic: Mutex::default(),
            warnings: Mutex::default(),
        }))
    }

    pub fn url(&self) -> &str {
        &self.0.url
    }

    pub fn traffic(&self) -> Traffic {
        *lock(&self.0.traffic)
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0.warnings))
    }

    /// A random id that tells this process from all others that ever write to the remote.
    fn writer(&self) -> &str {
        &self.0.writer
    }

    fn warn(&self, warning: String) {
        lock(&self.0.warnings).push(warning);
    }

    fn count(&self, change: impl FnOnce(&mut Traffic)) {
        change(&mut lock(&self.0.traffic));
    }

    fn failure(&self, problem: impl Into<String>) -> Error {
        *lock(&self.0.identity) = None;
        Error::Remote {
            url: self.0.url.clone(),
            problem: problem.into(),
        }
    }

    /// The random id that tells this remote from an earlier one at the same address. Also checks the format.
    fn identity(&self) -> Result<String> {
        if let Some(identity) = lock(&self.0.identity).clone() {
            return Ok(identity);
        }
        let label = match self.get("format", MAX_JSON_OBJECT_BYTES)? {
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|_| {
                self.failure(
                    "its object `format` is damaged; delete that, and the next run writes it again",
                )
            })?,
            None if self.0.if_missing == IfMissing::Refuse => {
                return Err(
                    self.failure("nothing was ever sent there; give the URL that the fuzzers use")
                );
            }
            None => {
                self.0
                    .backend
                    .create()
                    .map_err(|cause| self.failure(format!("cannot create it: {cause}")))?;
                let label = FormatObject {
                    format: FORMAT,
                    identity: format!("{:016x}", random()),
                };
                self.put_json("format", &label)?;
                label
            }
        };
        if label.format != FORMAT {
            let found = label.format;
            return Err(self.failure(format!(
                "it is in format {found}, and this cgfuzz reads {FORMAT}; upgrade cgfuzz"
            )));
        }
        *lock(&self.0.identity) = Some(label.identity.clone());
        Ok(label.identity)
    }

    /// An object over the limit is not fetched. It reads as empty, which no valid one is.
    fn get(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        self.count(|traffic| traffic.reads += 1);
        match self.0.backend.get(key, limit) {
            Ok(bytes) => {
                self.count(|traffic| traffic.bytes_received += bytes.len());
                Ok(Some(bytes))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => Ok(Some(Vec::new())),
            Err(cause) => Err(self.failure(format!("cannot read {key}: {cause}"))),
        }
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.count(|traffic| traffic.writes += 1);
        self.0
            .backend
            .put(key, bytes)
            .map_err(|cause| self.failure(format!("cannot write {key}: {cause}")))?;
        self.count(|traffic| traffic.bytes_sent += bytes.len());
        Ok(())
    }

    fn put_json(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.put(
            key,
            &serde_json::to_vec(value).map_err(|cause| self.failure(cause.to_string()))?,
        )
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<Listed>> {
        let listed = self.0.backend.list(folder, after);
        self.count(|traffic| {
            traffic.lists += 1 + listed.as_ref().map_or(0, Vec::len) / KEYS_IN_A_PAGE;
        });
        listed.map_err(|cause| self.failure(format!("cannot list {folder}: {cause}")))
    }

    fn delete_all(&self, keys: impl Iterator<Item = String>) -> Result<()> {
        let delete = |key: &String| {
            self.count(|traffic| traffic.deletes += 1);
            match self.0.backend.delete(key) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    Err(self.failure(format!("cannot delete {key}: {cause}")))
                }
                _ => Ok(()),
            }
        };
        in_parallel(&keys.collect::<Vec<_>>(), delete).map(drop)
    }
}

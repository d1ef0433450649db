//! The storage behind a remote: a directory or a bucket. Keys come from cgfuzz alone, and are split by `/`.

#[cfg(feature = "cloud")]
mod cloud;
#[cfg(any(feature = "cloud", test))]
mod credentials;
mod directory;

use std::io;
use std::time::SystemTime;

use cgfuzz_base::error::Result;

use super::Address;

const CLOUD_PREFIXES: [&str; 3] = ["AWS_", "GOOGLE_", "AZURE_"];
/// Parts of the names of variables that hold a cloud's credentials.
const SECRET_WORDS: [&str; 3] = ["KEY", "SECRET", "TOKEN"];
/// Parts of the names of variables that say where to get credentials.
const SOURCE_WORDS: [&str; 4] = ["CREDENTIALS", "SERVICE_ACCOUNT", "ROLE_ARN", "CLIENT_ID"];

pub(super) struct Listed {
    /// The object's key, relative to the folder that was listed.
    pub name: String,
    /// When it was last written, by the storage's clock rather than this machine's.
    pub modified: SystemTime,
}

pub(super) trait Backend: Send + Sync {
    /// Creates the remote's root directory. A bucket has to exist already.
    fn create(&self) -> io::Result<()> {
        Ok(())
    }

    /// Fails with `NotFound`, or with `FileTooLarge` past `limit` bytes.
    fn get(&self, key: &str, limit: usize) -> io::Result<Vec<u8>>;

    /// The object appears whole or not at all, and every later listing has it.
    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()>;

    /// The objects in a folder whose names sort after `after`, in any order.
    fn list(&self, folder: &str, after: &str) -> io::Result<Vec<Listed>>;

    fn delete(&self, key: &str) -> io::Result<()>;
}

/// The variables of this process with which a program could reach a remote.
pub(super) fn credential_variables() -> Vec<String> {
    let is_credential = |name: &String| {
        CLOUD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && SECRET_WORDS
                .iter()
                .chain(&SOURCE_WORDS)
                .any(|word| name.contains(word))
    };
    std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(is_credential)
        .collect()
}

#[cfg_attr(
    not(feature = "cloud"),
    expect(unused_variables, reason = "only clouds have credentials")
)]
pub(super) fn open(address: &Address, uses_instance_credentials: bool) -> Result<Box<dyn Backend>> {
    match address {
        Address::Directory(root) => Ok(Box::new(directory::Directory(root.clone()))),
        #[cfg(feature = "cloud")]
        Address::Bucket {
            provider,
            bucket,
            prefix,
        } => {
            let variables = std::env::vars_os().filter_map(|(name, value)| {
                Some((name.into_string().ok()?, value.into_string().ok()?))
            });
            let settings = credentials::CloudVariables::choose(
                *provider,
                variables,
                |name| cloud::reads(*provider, name),
                uses_instance_credentials,
            )?;
            Ok(Box::new(cloud::Bucket::open(
                *provider, bucket, prefix, &settings,
            )?))
        }
        #[cfg(not(feature = "cloud"))]
        Address::Bucket { .. } => Err(cgfuzz_base::error::Error::Usage(format!(
            "this cgfuzz was built without the cloud back ends that {address} needs; build it with `cargo install --locked --path fuzzer --features cloud`, or use a shared directory, file:///PATH"
        ))),
    }
}

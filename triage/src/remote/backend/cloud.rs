//! S3, Google Cloud Storage and Azure, through `object_store`.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::time::Duration;

use cgfuzz_base::error::{Error, Result};
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::credentials::CloudVariables;
use super::{Backend, Listed};
use crate::remote::address::Provider;

/// Enough for the largest pack at about half a megabyte a second.
const REQUEST_LIMIT: Duration = Duration::from_mins(2);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// The most retries of a request, and the most time for them. Both are low, as the next sync tries again.
const RETRIES: (usize, Duration) = (3, Duration::from_secs(10));
const MAX_LISTED: usize = 2_000_000;

pub(super) struct Bucket {
    store: Box<dyn ObjectStore>,
    prefix: String,
    runtime: Runtime,
}

impl Bucket {
    pub fn open(
        provider: Provider,
        bucket: &str,
        prefix: &str,
        settings: &CloudVariables,
    ) -> Result<Self> {
        #[allow(
            deprecated,
            reason = "aws-lc adds post-quantum key exchange, and a long C build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default(); // fails if it is done already
        let retry = RetryConfig {
            max_retries: RETRIES.0,
            retry_timeout: RETRIES.1,
            ..RetryConfig::default()
        };
        let client = ClientOptions::new()
            .with_timeout(REQUEST_LIMIT)
            .with_read_timeout(SILENCE_LIMIT);
        // The builders have the same methods, and no trait in common.
        macro_rules! build {
            ($builder:ty, $with_bucket:ident) => {{
                let mut builder = <$builder>::new()
                    .with_client_options(client)
                    .with_retry(retry);
                for (name, value) in settings.pairs() {
                    if let Ok(key) = name.to_ascii_lowercase().parse() {
                        builder = builder.with_config(key, value);
                    }
                }
                builder
                    .$with_bucket(bucket)
                    .build()
                    .map(|store| Box::new(store) as Box<dyn ObjectStore>)
            }};
        }
        let store = match provider {
            Provider::S3 => build!(AmazonS3Builder, with_bucket_name),
            Provider::Google => build!(GoogleCloudStorageBuilder, with_bucket_name),
            Provider::Azure => build!(MicrosoftAzureBuilder, with_container_name),
        };
        let refuse = |cause: String| {
            Error::Usage(format!(
                "cannot set up the remote: {}",
                CloudVariables::redact(&cause)
            ))
        };
        let store = store.map_err(|cause| refuse(cause.to_string()))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(|cause| refuse(cause.to_string()))?;
        Ok(Self {
            store,
            prefix: prefix.to_owned(),
            runtime,
        })
    }

    fn path(&self, key: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{key}", self.prefix)).map_err(io::Error::other)
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(request).map_err(|error| {
            let is_missing = matches!(error, object_store::Error::NotFound { .. });
            let mut message = error.to_string();
            let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
            if let Some(root) = root
                .map(ToString::to_string)
                .filter(|root| !message.contains(root))
            {
                message = format!("{root} ({message})");
            }
            let kind = if is_missing {
                ErrorKind::NotFound
            } else {
                ErrorKind::Other
            };
            io::Error::new(kind, CloudVariables::redact(&message))
        })
    }
}

impl Backend for Bucket {
    fn get(&self, key: &str, limit: usize) -> io::Result<Vec<u8>> {
        let object = self.wait(self.store.get(&self.path(key)?))?;
        let mut fits = object.meta.size <= limit as u64;
        let mut chunks = object.into_stream();
        let mut bytes = Vec::new();
        while fits && let Some(chunk) = self.wait(chunks.try_next())? {
            bytes.extend_from_slice(&chunk);
            fits = bytes.len() <= limit;
        }
        if fits {
            Ok(bytes)
        } else {
            Err(ErrorKind::FileTooLarge.into())
        }
    }

    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        self.wait(self.store.put(&self.path(key)?, bytes.to_vec().into()))
            .map(drop)
    }

    fn list(&self, folder: &str, after: &str) -> io::Result<Vec<Listed>> {
        let path = self.path(folder)?;
        let mut objects = match after {
            "" => self.store.list(Some(&path)),
            _ => self
                .store
                .list_with_offset(Some(&path), &self.path(&format!("{folder}/{after}"))?),
        };
        let start = format!("{path}/");
        let mut listed = Vec::new();
        while let Some(object) = self.wait(objects.try_next())? {
            if listed.len() == MAX_LISTED {
                return Err(io::Error::other(format!(
                    "it holds over {MAX_LISTED} objects"
                )));
            } else if let Some(name) = object.location.as_ref().strip_prefix(&start) {
                listed.push(Listed {
                    name: name.to_owned(),
                    modified: object.last_modified.into(),
                });
            }
        }
        Ok(listed)
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.wait(self.store.delete(&self.path(key)?))
    }
}

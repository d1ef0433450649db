//! S3, Google Cloud Storage and Azure, through `object_store`.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Error, Result};
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::credentials::CloudVariables;
use super::{Backend, Listed};
use crate::remote::address::Provider;

/// How long the store may take to answer, or to send the next part of its answer.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// An object gets the time that it takes at this many bytes a second, besides `SILENCE_LIMIT`.
const SLOWEST_LINK: u64 = 8 << 10;
/// The most retries of a request, and the most time for them. Both are low, as the next sync tries again.
const RETRIES: (usize, Duration) = (3, Duration::from_secs(10));
const MAX_LISTED: usize = 2_000_000;

pub(super) struct Bucket {
    store: Box<dyn ObjectStore>,
    prefix: String,
    runtime: Runtime,
    silence_limit: Duration,
}

/// Whether the provider's client has a setting for this environment variable.
pub(super) fn reads(provider: Provider, variable: &str) -> bool {
    let key = variable.to_ascii_lowercase();
    match provider {
        Provider::S3 => key.parse::<AmazonS3ConfigKey>().is_ok(),
        Provider::Google => key.parse::<GoogleConfigKey>().is_ok(),
        Provider::Azure => key.parse::<AzureConfigKey>().is_ok(),
    }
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
        // The client's own limits are the same for every request, and both count an upload's time. A large
        // pack on a slow link would never arrive, so `wait_for` sets a limit for each request instead.
        let client = ClientOptions::new().with_timeout_disabled();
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
            silence_limit: SILENCE_LIMIT,
        })
    }

    fn path(&self, key: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{key}", self.prefix)).map_err(io::Error::other)
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.wait_for(self.silence_limit, request)
    }

    fn transfer_limit(&self, bytes: u64) -> Duration {
        self.silence_limit + Duration::from_secs(bytes / SLOWEST_LINK)
    }

    fn wait_for<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> io::Result<T> {
        let limited = async { tokio::time::timeout(limit, request).await };
        let answer = self.runtime.block_on(limited);
        answer.map_err(|_| timed_out(limit))?.map_err(|error| {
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

fn timed_out(limit: Duration) -> io::Error {
    let message = format!("the request timed out after {} s", limit.as_secs());
    io::Error::new(ErrorKind::TimedOut, message)
}

impl Backend for Bucket {
    fn get(&self, key: &str, limit: usize) -> io::Result<Vec<u8>> {
        let object = self.wait(self.store.get(&self.path(key)?))?;
        let mut fits = object.meta.size <= limit as u64;
        let allowed = self.transfer_limit(object.meta.size);
        let started = Instant::now();
        let mut chunks = object.into_stream();
        let mut bytes = Vec::new();
        while fits && let Some(chunk) = self.wait(chunks.try_next())? {
            if started.elapsed() > allowed {
                return Err(timed_out(allowed));
            }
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
        let limit = self.transfer_limit(bytes.len() as u64);
        self.wait_for(
            limit,
            self.store.put(&self.path(key)?, bytes.to_vec().into()),
        )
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    use super::*;

    fn choose(provider: Provider, variables: &[(&str, &str)]) -> Result<CloudVariables> {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        let is_read = |name: &str| reads(provider, name);
        CloudVariables::choose(provider, variables.iter().map(owned), is_read, false)
    }

    #[test]
    fn variables_of_other_tools_are_passed_over() {
        let others = [
            ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true"),
            ("AWS_ENDPOINT_URL_DYNAMODB", "http://127.0.0.1:8000"),
            ("GOOGLE_CREDENTIALS", "{\n}"),
            ("AZURE_CREDENTIALS", "{\n}"),
            ("AZURE_OPENAI_ENDPOINT", "models.example"),
        ];
        let keys = [
            ("AWS_ACCESS_KEY_ID", "dummy-id"),
            ("AWS_SECRET_ACCESS_KEY", "dummy-secret"),
            ("GOOGLE_BEARER_TOKEN", "dummy-token"),
            ("AZURE_STORAGE_ACCOUNT_KEY", "dummy-key"),
        ];
        for provider in [Provider::S3, Provider::Google, Provider::Azure] {
            let chosen = choose(provider, &[&others[..], &keys].concat()).unwrap();
            assert!(chosen.pairs().all(|pair| !others.contains(&pair)));
            assert!(chosen.pairs().any(|pair| keys.contains(&pair)));
        }
    }

    #[test]
    fn an_upload_may_take_longer_than_an_answer() {
        const SIZE: usize = 1 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let variables = [
            ("AWS_ACCESS_KEY_ID", "dummy-id"),
            ("AWS_SECRET_ACCESS_KEY", "dummy-secret"),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ENDPOINT_URL", &endpoint),
        ];
        let settings = choose(Provider::S3, &variables).unwrap();
        let mut bucket = Bucket::open(Provider::S3, "fuzz", "team", &settings).unwrap();
        let silence = Duration::from_millis(50);
        bucket.silence_limit = silence;
        let server = std::thread::spawn(move || {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            while !stream.by_ref().lines().next().unwrap().unwrap().is_empty() {}
            std::thread::sleep(4 * silence);
            stream.read_exact(&mut vec![0; SIZE]).unwrap();
            let answer =
                b"HTTP/1.1 200 OK\r\nETag: x\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
            stream.get_mut().write_all(answer).unwrap();
            listener
        });
        bucket.put("pack", &vec![0; SIZE]).unwrap();
        // The port stays open, and nothing answers on it.
        let _listener = server.join().unwrap();
        let error = bucket.get("pack", SIZE).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
}

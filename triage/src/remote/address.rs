//! The URL of a remote: the bucket or directory through which machines share inputs and findings.

use std::fmt;
use std::path::PathBuf;

use cgfuzz_base::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    S3,
    Google,
    Azure,
}

const SCHEMES: [(&str, Provider); 3] = [
    ("s3", Provider::S3),
    ("gs", Provider::Google),
    ("az", Provider::Azure),
];

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    Directory(PathBuf),
    Bucket {
        provider: Provider,
        bucket: String,
        prefix: String,
    },
}

impl Address {
    /// An error never repeats the text, which may hold a secret.
    pub fn parse(url: &str) -> Result<Self> {
        let refuse = |problem: &str| Err(Error::Usage(format!("the URL of the remote {problem}")));
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        if scheme.eq_ignore_ascii_case("file") {
            return match rest.strip_prefix("localhost").unwrap_or(rest) {
                path if path.starts_with('/') => {
                    Ok(Self::Directory(PathBuf::from(path).components().collect()))
                }
                _ => refuse("needs an absolute path, as in file:///mnt/fuzz or file://$PWD/remote"),
            };
        }
        let Some(&(_, provider)) = SCHEMES
            .iter()
            .find(|(name, _)| scheme.eq_ignore_ascii_case(name))
        else {
            return refuse(
                "must start with file:///, s3://, gs:// or az://; the address of an S3 server goes in AWS_ENDPOINT_URL",
            );
        };
        let parts: Vec<_> = rest.trim_end_matches('/').split('/').collect();
        let is_plain = |part: &&str| {
            !part.trim_matches('.').is_empty()
                && part
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-+=".contains(letter))
        };
        if rest.contains(['@', '?', ':']) {
            refuse("may hold no credentials, port or query; those come from environment variables")
        } else if parts.iter().all(is_plain) {
            Ok(Self::Bucket {
                provider,
                bucket: parts[0].to_owned(),
                prefix: parts[1..].join("/"),
            })
        } else {
            refuse(
                "needs a bucket and at most a prefix, in letters, digits and `._-+=`, as in s3://bucket/fuzz",
            )
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => write!(out, "file://{}", path.display()),
            Self::Bucket {
                provider,
                bucket,
                prefix,
            } => {
                let scheme = SCHEMES
                    .iter()
                    .find(|(_, named)| named == provider)
                    .map_or("", |(name, _)| name);
                let slash = if prefix.is_empty() { "" } else { "/" };
                write!(out, "{scheme}://{bucket}{slash}{prefix}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn spellings_of_one_remote_are_equal() {
        for (typed, plain) in [
            ("S3://bucket/a/b/", "s3://bucket/a/b"),
            ("gs://bucket/", "gs://bucket"),
            ("file://localhost/mnt//my fuzz/", "file:///mnt/my fuzz"),
        ] {
            assert_eq!(Address::parse(typed).unwrap().to_string(), plain);
        }
    }

    #[test]
    fn a_refusal_does_not_repeat_the_url() {
        let urls = [
            "s3://id:hush@b",
            "az://c?sig=hush",
            "https://hush",
            "hush",
            "file://hush",
            "s3://b/../hush",
            "s3://",
        ];
        for url in urls {
            assert!(
                !Address::parse(url)
                    .unwrap_err()
                    .to_string()
                    .contains("hush"),
                "{url}"
            );
        }
    }
}

//! Chooses and checks the environment variables that configure a cloud storage client.
//!
//! Without credentials, a client of `object_store` asks the cloud instance's metadata service for some. So no
//! client is built unless the variables give credentials, or the user gave `--instance-credentials`.

use std::collections::BTreeMap;
use std::path::Path;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::{files, secrets};

use super::SECRET_WORDS;
use crate::remote::address::Provider;

/// The variables that make up one kind of credentials and, for Azure, its `AZURE_CREDENTIAL_TYPE`. Of a
/// provider's kinds, the first that is complete is used.
type CredentialKind = (&'static [&'static str], &'static str);

const S3: &[CredentialKind] = &[
    (&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], ""),
    (&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"], ""),
];
const GOOGLE: &[CredentialKind] = &[
    (&["GOOGLE_BEARER_TOKEN"], ""),
    (&["GOOGLE_SERVICE_ACCOUNT_KEY"], ""),
    (&["GOOGLE_SERVICE_ACCOUNT"], ""),
    (&["GOOGLE_SERVICE_ACCOUNT_PATH"], ""),
    (&["GOOGLE_APPLICATION_CREDENTIALS"], ""),
];
const AZURE: &[CredentialKind] = &[
    (&["AZURE_STORAGE_ACCOUNT_KEY"], "access_key"),
    (&["AZURE_STORAGE_SAS_TOKEN"], "sas_token"),
    (
        &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"],
        "client_secret",
    ),
    (
        &[
            "AZURE_CLIENT_ID",
            "AZURE_TENANT_ID",
            "AZURE_FEDERATED_TOKEN_FILE",
        ],
        "workload_identity",
    ),
    (&["AZURE_STORAGE_ACCESS_KEY"], "access_key"),
    (&["AZURE_STORAGE_SAS_KEY"], "sas_token"),
    (&["AZURE_STORAGE_TOKEN"], "bearer_token"),
];
/// Parts of the names of variables that steer a client to the instance's credentials.
const INSTANCE_WORDS: [&str; 6] = [
    "CONTAINER_",
    "METADATA",
    "IMDS",
    "MSI_",
    "IDENTITY_ENDPOINT",
    "CREDENTIAL_TYPE",
];
const ENDPOINTS: [&str; 7] = [
    "AWS_ENDPOINT",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL_STS",
    "AZURE_ENDPOINT",
    "AZURE_STORAGE_ENDPOINT",
    "GOOGLE_BASE_URL",
];
/// What the client takes for "true".
const TRUE_WORDS: [&str; 5] = ["1", "true", "on", "yes", "y"];
const LONGEST_MESSAGE: usize = 400;
const LARGEST_FILE: usize = 1 << 20;

/// To the client `GOOGLE_SERVICE_ACCOUNT` is a key's file, but workflows often keep the account's address in it.
fn is_account_address(name: &str, value: &str) -> bool {
    name == "GOOGLE_SERVICE_ACCOUNT" && value.ends_with(".gserviceaccount.com")
}

/// Maps variables' names to their values. It has no `Debug`, so that no secret is printed by accident.
pub(super) struct CloudVariables(BTreeMap<String, String>);

impl CloudVariables {
    /// `is_read` says whether the client has a setting for a variable. The others belong to other tools,
    /// and may hold anything.
    pub fn choose(
        provider: Provider,
        variables: impl Iterator<Item = (String, String)>,
        is_read: impl Fn(&str) -> bool,
        uses_instance_credentials: bool,
    ) -> Result<Self> {
        let (prefix, sources) = match provider {
            Provider::S3 => ("AWS_", S3),
            Provider::Google => ("GOOGLE_", GOOGLE),
            Provider::Azure => ("AZURE_", AZURE),
        };
        let is_allowed = |name: &str| {
            uses_instance_credentials || !INSTANCE_WORDS.iter().any(|word| name.contains(word))
        };
        // CI services give an unset secret as an empty string, and one from a file often ends in a newline.
        let mut values: BTreeMap<_, _> = variables
            .map(|(name, value)| (name, value.trim().to_owned()))
            .filter(|(name, value)| {
                name.starts_with(prefix) && *name == name.to_uppercase() && !value.is_empty()
            })
            .filter(|(name, _)| is_allowed(name))
            .collect();
        for (name, value) in &values {
            if SECRET_WORDS.iter().any(|word| name.contains(word)) {
                secrets::learn_credential(name, value);
            }
        }
        values.retain(|name, value| is_read(name) && !is_account_address(name, value));
        let is_complete =
            |(names, _): &&CredentialKind| names.iter().all(|name| values.contains_key(*name));
        if let Some((chosen, kind)) = sources.iter().find(is_complete) {
            // The client refuses some mixtures of credentials, and a part of another kind.
            let all = sources.iter().flat_map(|(names, _)| names.iter());
            for name in all.filter(|name| !chosen.contains(name)) {
                values.remove(*name);
            }
            if !kind.is_empty() {
                values.insert("AZURE_CREDENTIAL_TYPE".to_owned(), (*kind).to_owned());
            }
        } else if !uses_instance_credentials {
            let choices: Vec<_> = sources
                .iter()
                .map(|(names, _)| names.join(" and "))
                .collect();
            return Err(Error::Usage(format!(
                "there are no credentials for the remote; set {}; to use those of this cloud instance, give --instance-credentials",
                choices.join(", or ")
            )));
        }
        if values.contains_key("AWS_ENDPOINT_URL_S3") {
            values.remove("AWS_ENDPOINT_URL");
            values.remove("AWS_ENDPOINT");
        }
        if !values.contains_key("AWS_WEB_IDENTITY_TOKEN_FILE") {
            values.remove("AWS_ENDPOINT_URL_STS");
        }
        let settings = Self(values);
        settings.check(prefix)?;
        settings.check_google_file()?;
        Ok(settings)
    }

    fn check(&self, prefix: &str) -> Result<()> {
        let allow_http = format!("{prefix}ALLOW_HTTP");
        let is_true = |value: &String| TRUE_WORDS.contains(&value.to_lowercase().as_str());
        let is_plain_allowed = self.0.get(&allow_http).is_some_and(is_true);
        for (name, value) in self.pairs() {
            let has_lines = name == "GOOGLE_SERVICE_ACCOUNT_KEY" || name.ends_with("_CERTIFICATE");
            let is_plain = value.starts_with("http://");
            let problem = if !has_lines && value.contains(char::is_control) {
                "holds a control character".to_owned()
            } else if !ENDPOINTS.contains(&name) {
                continue;
            } else if !is_plain && !value.starts_with("https://") || value.contains([' ', '@']) {
                "must be a URL without credentials, such as https://store.example:9000".to_owned()
            } else if is_plain && name == "AWS_ENDPOINT_URL_STS" {
                "is not encrypted; use https".to_owned()
            } else if is_plain && !is_plain_allowed {
                format!("is not encrypted; use https, or set {allow_http}=true")
            } else {
                continue;
            };
            return Err(Error::Usage(format!("{name} {problem}")));
        }
        Ok(())
    }

    /// The client reads two types of credentials file, and its message about any other names no way out.
    fn check_google_file(&self) -> Result<()> {
        let name = "GOOGLE_APPLICATION_CREDENTIALS";
        let read = |path: &String| files::read_limited(Path::new(path), LARGEST_FILE).ok();
        let file = self.0.get(name).and_then(read).unwrap_or_default();
        let file: serde_json::Value = serde_json::from_slice(&file).unwrap_or_default();
        match file["type"].as_str() {
            None | Some("service_account" | "authorized_user") => Ok(()),
            Some(other) => Err(Error::Usage(format!(
                "{name} names a file of the type `{other:.40}`, and only `service_account` and `authorized_user` \
                 can be used; with workload identity federation, set GOOGLE_BEARER_TOKEN to what \
                 `gcloud auth print-access-token` prints"
            ))),
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Shortens an error message, and removes secrets and the query strings of URLs, which may hold some.
    pub fn redact(message: &str) -> String {
        let message = secrets::mask(message);
        // What follows the code of an XML error can quote the signed request.
        let message = message.split("</Code>").next().unwrap_or_default();
        let words = message
            .split_whitespace()
            .map(|word| match word.split_once('?') {
                Some((url, _)) if url.contains("://") => url,
                _ => word,
            });
        let message = words.collect::<Vec<_>>().join(" ");
        let message = match (message.split_once("<?xml"), message.rsplit_once("<Code>")) {
            (Some((before, _)), Some((_, code))) => format!("{before}{code}"),
            _ => message,
        };
        message.chars().take(LONGEST_MESSAGE).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(provider: Provider, variables: &str) -> Result<CloudVariables> {
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        CloudVariables::choose(
            provider,
            pairs.map(|(name, value)| (name.to_owned(), value.to_owned())),
            |_| true,
            false,
        )
    }

    #[test]
    fn without_whole_credentials_there_are_no_settings_for_a_client() {
        for (provider, variables) in [
            (Provider::S3, ""),
            (Provider::S3, "AWS_ACCESS_KEY_ID=id"),
            (Provider::S3, "AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY=\n"),
            (
                Provider::S3,
                "AWS_ROLE_ARN=role AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/x",
            ),
            (
                Provider::Google,
                "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=key",
            ),
            (
                Provider::Azure,
                "AZURE_CLIENT_ID=id AZURE_TENANT_ID=t AZURE_CREDENTIAL_TYPE=managed_identity",
            ),
        ] {
            let refusal = choose(provider, variables)
                .err()
                .expect(variables)
                .to_string();
            assert!(refusal.contains("no credentials"), "{refusal}");
        }
    }

    #[test]
    fn no_variable_steers_a_client_away_from_its_keys() {
        let variables = "AZURE_STORAGE_ACCOUNT_KEY=key\n AZURE_CREDENTIAL_TYPE=managed_identity AZURE_MSI_ENDPOINT=x AZURE_credential_type=managed_identity";
        let settings = choose(Provider::Azure, variables).unwrap();
        let expected = [
            ("AZURE_CREDENTIAL_TYPE", "access_key"),
            ("AZURE_STORAGE_ACCOUNT_KEY", "key"),
        ];
        assert_eq!(settings.pairs().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_bad_endpoint_is_named() {
        let keys = "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=key AWS_ENDPOINT_URL";
        for (endpoint, advice) in [
            ("localhost:9", "must be a URL"),
            ("http://localhost:9", "AWS_ALLOW_HTTP"),
            ("http://localhost:9 AWS_ALLOW_HTTP=false", "AWS_ALLOW_HTTP"),
        ] {
            let refusal = choose(Provider::S3, &format!("{keys}={endpoint}"))
                .err()
                .unwrap()
                .to_string();
            assert!(refusal.contains(advice), "{refusal}");
        }
    }

    #[test]
    fn only_what_the_client_will_use_is_checked_and_passed_on() {
        let keys = "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=key";
        for (provider, used, unused) in [
            (
                Provider::S3,
                keys,
                "AWS_ENDPOINT_URL_STS=http://localhost:9 AWS_ROLE_ARN=r",
            ),
            (
                Provider::S3,
                "AWS_ROLE_ARN=r AWS_WEB_IDENTITY_TOKEN_FILE=f",
                "AWS_ACCESS_KEY_ID=id",
            ),
            (
                Provider::S3,
                &format!("{keys} AWS_ENDPOINT_URL_S3=https://localhost:9"),
                "AWS_ENDPOINT_URL=http://localhost:9",
            ),
            (
                Provider::Google,
                "GOOGLE_SERVICE_ACCOUNT_KEY={\n}",
                "GOOGLE_SERVICE_ACCOUNT=f",
            ),
            (
                Provider::Google,
                "GOOGLE_APPLICATION_CREDENTIALS=f GOOGLE_PROXY_CA_CERTIFICATE=a\nb",
                "GOOGLE_SERVICE_ACCOUNT=ci@p.iam.gserviceaccount.com",
            ),
        ] {
            let chosen = choose(provider, &format!("{used} {unused}")).unwrap();
            assert_eq!(chosen.0, choose(provider, used).unwrap().0);
            assert_eq!(chosen.0.len(), used.split(' ').count());
        }
    }

    #[test]
    fn a_file_of_workload_identity_federation_is_refused_with_a_way_out() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, r#"{"type": "external_account"}"#).unwrap();
        let variable = format!("GOOGLE_APPLICATION_CREDENTIALS={}", file.path().display());
        let refusal = choose(Provider::Google, &variable).err().unwrap();
        assert!(refusal.to_string().contains("set GOOGLE_BEARER_TOKEN"));
        assert!(
            choose(
                Provider::Google,
                &format!("{variable} GOOGLE_BEARER_TOKEN=dummy")
            )
            .is_ok()
        );
    }

    #[test]
    fn messages_lose_their_secrets() {
        choose(
            Provider::S3,
            "AWS_ACCESS_KEY_ID=ID123 AWS_SECRET_ACCESS_KEY=hush",
        )
        .unwrap();
        let message = "GET https://h/k?sig=s%20 by ID123: <?xml v?><Error><Code>Denied</Code><Signed>abc</Signed>";
        let redacted = CloudVariables::redact(message);
        assert!(
            redacted.starts_with("GET https://h/k by ${AWS_ACCESS_KEY_ID")
                && redacted.ends_with("}: Denied")
        );
    }
}

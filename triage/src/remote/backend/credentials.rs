//! Chooses and checks the environment variables that configure a cloud storage client.
//!
//! Without credentials, a client of `object_store` asks the cloud instance's metadata service for some. So no
//! client is built unless the variables give credentials, or the user gave `--instance-credentials`.

use std::collections::BTreeMap;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::secrets;

use super::SECRET_WORDS;
use crate::remote::address::Provider;

/// The variables that make up one kind of credentials and, for Azure, its `AZURE_CREDENTIAL_TYPE`.
type CredentialKind = (&'static [&'static str], &'static str);

const S3: &[CredentialKind] = &[
    (&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], ""),
    (&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"], ""),
];
const GOOGLE: &[CredentialKind] = &[
    (&["GOOGLE_APPLICATION_CREDENTIALS"], ""),
    (&["GOOGLE_SERVICE_ACCOUNT"], ""),
    (&["GOOGLE_SERVICE_ACCOUNT_KEY"], ""),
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
const LONGEST_MESSAGE: usize = 400;

/// Maps variables' names to their values. It has no `Debug`, so that no secret is printed by accident.
pub(super) struct CloudVariables(BTreeMap<String, String>);

impl CloudVariables {
    pub fn choose(
        provider: Provider,
        variables: impl Iterator<Item = (String, String)>,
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
        match sources
            .iter()
            .find(|(names, _)| names.iter().all(|name| values.contains_key(*name)))
        {
            Some((_, kind)) if !kind.is_empty() => {
                values.insert("AZURE_CREDENTIAL_TYPE".to_owned(), (*kind).to_owned());
            }
            None if !uses_instance_credentials => {
                let choices: Vec<_> = sources
                    .iter()
                    .map(|(names, _)| names.join(" and "))
                    .collect();
                return Err(Error::Usage(format!(
                    "there are no credentials for the remote; set {}; to use those of this cloud instance, give --instance-credentials",
                    choices.join(", or ")
                )));
            }
            _ => {}
        }
        let settings = Self(values);
        for (name, value) in settings.pairs() {
            if SECRET_WORDS.iter().any(|word| name.contains(word)) {
                secrets::learn_credential(name, value);
            }
        }
        settings.check(prefix)?;
        Ok(settings)
    }

    fn check(&self, prefix: &str) -> Result<()> {
        let allow_http = format!("{prefix}ALLOW_HTTP");
        for (name, value) in self.pairs() {
            let is_endpoint = name.ends_with("_ENDPOINT")
                && !INSTANCE_WORDS.iter().any(|word| name.contains(word))
                || name.contains("_ENDPOINT_URL");
            let is_json = name == "GOOGLE_SERVICE_ACCOUNT_KEY";
            let problem = if !is_json && value.contains(char::is_control) {
                "holds a control character".to_owned()
            } else if !is_endpoint || name.contains("_USE_") {
                continue;
            } else if !value.starts_with("http://") && !value.starts_with("https://")
                || value.contains([' ', '@'])
            {
                "must be a URL without credentials, such as https://store.example:9000".to_owned()
            } else if value.starts_with("http://") && !self.0.contains_key(&allow_http) {
                format!("is not encrypted; use https, or set {allow_http}=true")
            } else {
                continue;
            };
            return Err(Error::Usage(format!("{name} {problem}")));
        }
        Ok(())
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
        ] {
            let refusal = choose(Provider::S3, &format!("{keys}={endpoint}"))
                .err()
                .unwrap()
                .to_string();
            assert!(refusal.contains(advice), "{refusal}");
        }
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

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Secrets, sources};

fn of_variables(variables: &[(&str, &str)]) -> Arc<Secrets> {
    let found = variables
        .iter()
        .flat_map(|(name, value)| sources::in_variable(name, value));
    Arc::<Secrets>::default().with(found.collect())
}

#[test]
fn a_variable_is_a_secret_by_its_name_and_its_value() {
    for name in [
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
        "GH_TOKEN_2",
        "SECRET_KEY_BASE",
        "MYSQL_PWD",
        "apiKey",
    ] {
        assert_eq!(
            of_variables(&[(name, "madeUp0123")]).mask("<madeUp0123>"),
            format!("<${{{name}}}>")
        );
    }
    for (name, value) in [
        ("PWD", "madeUp0123"),
        ("OLDPWD", "madeUp0123"),
        ("MONKEY", "madeUp0123"),
        ("CACHE_KEY", "linux-x86_64"),
        ("TOKEN_NAME", "madeUp0123"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-a1/agent.12"),
        ("SSL_KEY", "/etc/no/such/file.pem"),
        ("USE_TOKEN", "true"),
        ("NEEDS_AUTH", "disabled"),
        ("API_KEY", "size"),
        ("API_KEY", "0000000000000000"),
        ("TOKEN", "overflow"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DATABASE_URL", "postgres://postgres:postgres@db/app"),
        (
            "COMMIT_MESSAGE",
            "Check the password: overflow in token=parse_header",
        ),
    ] {
        assert!(of_variables(&[(name, value)]).is_empty(), "{name}={value}");
    }
}

#[test]
fn a_url_loses_only_its_credentials() {
    let url = "postgres://app:made%2FUp0123@db:5432/shop?sslmode=off&token=other4567x";
    let secrets = of_variables(&[("DB_URL", url)]);
    let masked = "postgres://app:${DB_URL_PASSWORD}@db:5432/shop?sslmode=off&token=${DB_URL_TOKEN}";
    assert_eq!(secrets.mask(url), masked);
    assert_eq!(secrets.mask("made/Up0123"), "${DB_URL_PASSWORD_DECODED}");
}

#[test]
fn a_command_loses_what_it_labels_as_credentials() {
    let conceal = |command: &str| {
        Arc::<Secrets>::default()
            .with_command(command)
            .conceal(command)
    };
    for command in [
        "DB_PASSWORD=VALUE python3 app.py",
        "DB_PASSWORD='VALUE' app",
        "app --api-key VALUE --port 80",
        "app --env=AUTH_TOKEN=VALUE; true",
        "app --db mysql://root:VALUE@db/shop",
        "curl -H 'Authorization: Bearer VALUE' localhost",
        "curl 'https://host/x?a=1&access_token=VALUE&b=2'",
        "git clone https://VALUE@host/x",
        r#"cc -DAPI_KEY=\"VALUE\" x.c"#,
        r#"app --settings '{"secret": "VALUE"}'"#,
    ] {
        let concealed = conceal(&command.replace("VALUE", "madeUp0123"));
        let (before, after) = command.split_once("VALUE").unwrap();
        let name = concealed
            .strip_prefix(before)
            .and_then(|rest| rest.strip_suffix(after));
        assert!(
            name.is_some_and(|name| name.starts_with("${cgfuzz-secret:CGFUZZ_SECRET_")),
            "{concealed}"
        );
        assert_eq!(conceal(&concealed), concealed);
    }
    for command in [
        "API_KEY=$my_api_key app --password \"${PASSWORD}\" --token $(cat token0123)",
        "lexer --token identifier --key server.pem --max-tokens 1000000 --no-auth --verbose",
    ] {
        assert_eq!(conceal(command), command);
    }
}

#[test]
fn an_argument_is_a_secret_to_its_end() {
    let words = [
        "--password",
        "made up&0123",
        "--secret=a;b c,0123",
        "--token",
        "@@",
    ]
    .map(str::to_owned);
    let secrets = Arc::<Secrets>::default().with_arguments(&words);
    let masked = [
        "--password",
        "${CGFUZZ_SECRET_PASSWORD}",
        "--secret=${CGFUZZ_SECRET_SECRET}",
        "--token",
        "@@",
    ];
    assert_eq!(words.map(|word| secrets.mask(&word)), masked);
}

#[test]
fn a_secret_is_masked_however_it_is_quoted() {
    let secrets = of_variables(&[("X_KEY", r#"a/b"é<'c"#), ("PASSWORD", "madeUpSecret0123")]);
    for quoted in [
        r#"a/b"é<'c"#,
        r#"a\/b\"é<'c"#,
        r#"a/b\"\u00e9<'c"#,
        r#"a/b"é<\'c"#,
        "a/b&#34;é&lt;&#39;c",
        "a%2Fb%22%C3%A9%3C%27c",
    ] {
        assert_eq!(
            secrets.mask(&format!("bad key {quoted}.")),
            "bad key ${X_KEY}."
        );
    }
    for user in ["a", "ab", "abc"] {
        let basic = base64::Engine::encode(
            &base64::prelude::BASE64_STANDARD,
            format!("{user}:madeUpSecret0123"),
        );
        assert!(
            secrets.mask(&basic).replace("${PASSWORD}", "").len() < 10,
            "{}",
            secrets.mask(&basic)
        );
    }
}

#[test]
fn a_secret_that_is_cut_short_is_masked_and_its_words_are_not() {
    let secrets = of_variables(&[("PASSWORD", "database-x7Qk29LmZ4pw-0123456789")]);
    assert_eq!(secrets.mask("is database-x7Qk2..."), "is ${PASSWORD}...");
    assert_eq!(
        secrets.mask("...LmZ4pw-0123456789 was"),
        "...${PASSWORD} was"
    );
    assert_eq!(
        secrets.mask("the database at 0x0123456789"),
        "the database at 0x0123456789"
    );
    assert!(secrets.is_in_operand(b"database-x") && !secrets.is_in_operand(b"data"));
}

#[test]
fn a_password_that_is_a_word_leaves_names_and_frames_alone() {
    let secrets = of_variables(&[("PASSWORD", "decode")]);
    assert_eq!(
        secrets.mask("login with 'decode' or decode."),
        "login with '${PASSWORD}' or ${PASSWORD}."
    );
    for text in [
        "  File \"a.py\", line 3, in decode",
        "    #1 0x12 in decode a.c:3",
        "decode.c x.decode decoder",
    ] {
        assert_eq!(secrets.mask(text), text);
    }
    assert_eq!(
        secrets.mask_results("\"function\":\"decode\""),
        "\"function\":\"decode\""
    );
    assert!(!secrets.is_in_input(b"decode"));
}

#[test]
fn what_all_keys_of_a_kind_share_is_no_secret() {
    let line = "x7Qk29LmZ4pwx8Qk30LmZ5pwx9Qk31LmZ6pwy0Qk32LmZ7pw";
    let key = format!("-----BEGIN MADE UP KEY-----\n{line}\n-----END MADE UP KEY-----");
    let secrets = of_variables(&[
        ("TLS_KEY", &key),
        ("JOB_JWT", "eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.madeUp0123456"),
    ]);
    assert_eq!(secrets.mask(&key), "${TLS_KEY}");
    assert!(secrets.is_in_input(&line.as_bytes()[..20]) && secrets.is_in_input(b"madeUp0123456"));
    assert!(
        !secrets.is_in_operand(b"-----BEGIN MADE UP")
            && !secrets.is_in_input(b"eyJhbGciOiJIUzI1NiJ9.e30.x")
    );
}

#[test]
fn text_loses_only_what_it_clearly_labels() {
    let mask = |text: &str| Arc::<Secrets>::default().with_labelled(text).mask(text);
    assert_eq!(
        mask("{'AWS_SECRET': 'madeUp0123'}"),
        "{'AWS_SECRET': '${CGFUZZ_SECRET_AWS_SECRET}'}"
    );
    for text in [
        "unexpected token: abcd12345",
        "next_token=lexer.peek2(x)",
        "hash_key=0x602000000010",
    ] {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn a_missing_secret_is_named() {
    let error = super::reveal("app ${cgfuzz-secret:CGFUZZ_SECRET_UNSET}")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("set the environment variable CGFUZZ_SECRET_UNSET"),
        "{error}"
    );
    assert_eq!(
        super::reveal("app ${HOME} ${cgfuzz-secret:").unwrap(),
        "app ${HOME} ${cgfuzz-secret:"
    );
}

#[test]
fn an_input_cannot_ask_for_what_would_be_stored_in_the_clear() {
    super::learn_credential("CGFUZZ_SECRET_ASKED", "asked0123asked4567asked");
    assert!(super::reveal_input(b"${cgfuzz-secret:CGFUZZ_SECRET_ASKED:plain:2-20}").is_ok());
    assert!(super::reveal_input(b"${cgfuzz-secret:CGFUZZ_SECRET_ASKED:plain:2-6}").is_err());
    assert!(super::reveal_input(b"${cgfuzz-secret:CARGO_MANIFEST_DIR}").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_input_comes_back_as_it_was(
        parts in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..6), 0..super::spelling::SPELLINGS.len(), 0..30_usize), 1..4),
    ) {
        const VALUE: &str = "made/Up \"0123\" é+x7Qk29LmZ4pw";
        super::learn_credential("CGFUZZ_SECRET_PROPERTY", VALUE);
        let mut input = Vec::new();
        for (noise, spelling, cut) in parts {
            let spelled = (super::spelling::SPELLINGS[spelling].spell)(VALUE).into_bytes();
            input.extend(noise);
            input.extend(&spelled[..spelled.len().saturating_sub(cut)]);
        }
        let secrets = super::known();
        let concealed = secrets.conceal_input(&input);
        prop_assert!(memchr::memmem::find(&concealed, &VALUE.as_bytes()[..16]).is_none());
        prop_assert_eq!(&secrets.conceal_input(&concealed), &concealed);
        prop_assert_eq!(super::reveal_input(&concealed).unwrap(), input.clone());
    }

    #[test]
    fn no_text_upsets_the_search(text in r#"(token|password|[=: '"\\$@é{}-]|://|a1B2c3|\$\{cgfuzz-secret:){0,24}"#) {
        let secrets = Arc::<Secrets>::default().with_command(&text).with_arguments(std::slice::from_ref(&text));
        let masked = secrets.with_labelled(&text).mask(&text);
        prop_assert!(masked == text || masked.contains("CGFUZZ_SECRET_"));
    }
}

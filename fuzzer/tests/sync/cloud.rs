//! Remotes in a bucket, against an S3 server on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::common::{Project, Ran, wait_until};
use crate::fleet::converge;
use crate::servers::{Server, names_in};
use crate::{machine, shallow};

const KEY: (&str, &str) = ("dummy-id", "dummy-secret");

fn without_cloud_settings(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if ["AWS_", "GOOGLE_", "AZURE_", "MINIO_"]
            .iter()
            .any(|prefix| upper.starts_with(prefix))
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command
}

/// Makes `s3://` mean this port of loopback, with dummy keys.
fn aim_at(command: &mut Command, port: u16) -> &mut Command {
    without_cloud_settings(command)
        .envs([
            ("AWS_ACCESS_KEY_ID", KEY.0),
            ("AWS_SECRET_ACCESS_KEY", KEY.1),
            ("AWS_ALLOW_HTTP", "true"),
        ])
        .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
}

struct Minio {
    port: u16,
    folder: tempfile::TempDir,
    process: Option<Child>,
}

impl Minio {
    fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut server = Self {
            port,
            folder: tempfile::tempdir().unwrap(),
            process: None,
        };
        fs::create_dir_all(server.folder.path().join("data/fuzz")).unwrap(); // the bucket
        server.resume();
        server
    }

    fn is_ready(&self) -> std::io::Result<bool> {
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", self.port))?, String::new());
        stream.set_read_timeout(Some(std::time::Duration::from_secs(5)))?;
        stream.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        Ok(answer.contains(" 200 "))
    }
}

impl Server for Minio {
    fn url(&self) -> String {
        "s3://fuzz/team".to_owned()
    }

    fn prepare(&self, command: &mut Command) {
        aim_at(command, self.port);
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    fn resume(&mut self) {
        let mut command = Command::new("minio");
        without_cloud_settings(&mut command)
            .args([
                "server",
                "data",
                "--quiet",
                "--address",
                &format!("127.0.0.1:{}", self.port),
            ])
            .envs([("MINIO_ROOT_USER", KEY.0), ("MINIO_ROOT_PASSWORD", KEY.1)])
            .envs([
                ("MINIO_UPDATE", "off"),
                ("MINIO_BROWSER", "off"),
                ("MINIO_CALLHOME_ENABLE", "off"),
            ])
            .env("HOME", self.folder.path())
            .current_dir(self.folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.process = Some(command.spawn().expect("minio is on PATH"));
        wait_until("minio answers", || self.is_ready().unwrap_or(false));
    }

    fn list(&self, folder: &str) -> Vec<String> {
        names_in(&self.folder.path().join("data/fuzz/team").join(folder))
    }

    fn overwrite(&self, key: &str, text: &str) {
        let mut curl = Command::new("curl");
        without_cloud_settings(&mut curl)
            .args([
                "-q",
                "-fsS",
                "--max-time",
                "60",
                "-X",
                "PUT",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "--data-binary",
                text,
            ])
            .args([
                "-H",
                "x-amz-content-sha256: UNSIGNED-PAYLOAD",
                "--user",
                &format!("{}:{}", KEY.0, KEY.1),
            ])
            .arg(format!("http://127.0.0.1:{}/fuzz/team/{key}", self.port));
        assert!(curl.status().expect("curl is on PATH").success());
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
#[ignore = "needs minio-server and curl"]
fn through_an_s3_server() {
    converge(&mut Minio::start());
}

#[test]
fn a_server_that_never_answers_stalls_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let machine = machine(&shallow());
    let mut command = machine.command(
        "run --target t --seed X --iterations 20000 --json --sync s3://fuzz --sync-timeout 1",
    );
    let ran = Ran::of(aim_at(&mut command, silent.local_addr().unwrap().port()));
    let ran = ran.expect(1).says("--sync-timeout").says("not sent: ");
    assert!(ran.json()["executions"].as_u64() >= Some(20_000));
    assert_eq!(ran.json()["sync"]["unsent_findings"], 1);
}

#[test]
#[ignore = "needs minio-server"]
fn refused_keys_are_not_printed() {
    let (server, project) = (Minio::start(), Project::new());
    let mut command = project.command("sync s3://fuzz --json");
    aim_at(&mut command, server.port)
        .env("AWS_ACCESS_KEY_ID", "hush-id")
        .env("AWS_SECRET_ACCESS_KEY", "hush-key");
    let ran = Ran::of(&mut command).expect(2).says("InvalidAccessKeyId");
    assert!(
        !ran.stderr.contains("hush") && !ran.stdout.contains("hush"),
        "{}",
        ran.stderr
    );
}

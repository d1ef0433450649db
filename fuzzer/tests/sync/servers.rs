//! The stores that a fleet is tested against. Nothing here leaves loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::common::wait_until;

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
pub fn aim_at(command: &mut Command, port: u16) -> &mut Command {
    without_cloud_settings(command)
        .envs([
            ("AWS_ACCESS_KEY_ID", KEY.0),
            ("AWS_SECRET_ACCESS_KEY", KEY.1),
            ("AWS_ALLOW_HTTP", "true"),
        ])
        .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
}

pub trait Server {
    fn url(&self) -> String;
    fn prepare(&self, _command: &mut Command) {}
    fn stop(&mut self);
    fn resume(&mut self);
    /// The names of the objects in a folder of the remote.
    fn list(&self, folder: &str) -> Vec<String>;
    fn overwrite(&self, key: &str, text: &str);
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(|name| !name.starts_with('.'))
        .collect()
}

/// A directory on a share that can go away.
pub struct Share(tempfile::TempDir);

impl Share {
    pub fn start() -> Self {
        let share = Self(tempfile::tempdir().unwrap());
        fs::create_dir(share.path("mounted")).unwrap();
        share
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

impl Server for Share {
    fn url(&self) -> String {
        format!("file://{}", self.path("mounted/fuzz").display())
    }

    fn stop(&mut self) {
        fs::rename(self.path("mounted"), self.path("away")).unwrap();
    }

    fn resume(&mut self) {
        fs::rename(self.path("away"), self.path("mounted")).unwrap();
    }

    fn list(&self, folder: &str) -> Vec<String> {
        names_in(&self.path("mounted/fuzz").join(folder))
    }

    fn overwrite(&self, key: &str, text: &str) {
        fs::write(self.path("mounted/fuzz").join(key), text).unwrap();
    }
}

pub struct Minio {
    pub port: u16,
    folder: tempfile::TempDir,
    process: Option<Child>,
}

impl Minio {
    pub fn start() -> Self {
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

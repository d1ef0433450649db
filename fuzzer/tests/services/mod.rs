//! Services for the tests, each on a loopback port of its own.
#![allow(dead_code, reason = "each test file uses a part")]

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::common::{Project, Ran, wait_until};

/// Below the ephemeral range, so that no connection takes the port while a service restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        (10_000 + (std::process::id() * 64 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

pub struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Site {
    pub project: Project,
    pub port: u16,
    app: &'static str,
}

impl Site {
    /// The shop of `native_targets`, served by `app`.
    pub fn shop(app: &'static str) -> Self {
        let project = Project::new();
        ["shop.py", "openapi.yaml", app]
            .iter()
            .for_each(|name| project.copy_example(&format!("services/{name}")));
        Self {
            project,
            port: free_port(),
            app,
        }
    }

    /// `unruly.py`, with a description of these paths.
    pub fn unruly(paths: &Value) -> Self {
        let project = Project::new();
        project.write("unruly.py", include_str!("unruly.py"));
        project.write(
            "openapi.yaml",
            json!({"openapi": "3.1.0", "paths": paths}).to_string(),
        );
        Self {
            project,
            port: free_port(),
            app: "unruly.py",
        }
    }

    pub fn run_as(&self, command: &mut Command) -> Running {
        let child = command
            .args([self.app, &self.port.to_string()])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let running = Running(child);
        wait_until("the service listens", || {
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        running
    }

    pub fn run(&self) -> Running {
        self.run_as(&mut self.project.program("python3"))
    }

    /// `cgfuzz api`, for a service that is running.
    pub fn api(&self, options: &str) -> Command {
        let url = format!("http://127.0.0.1:{}", self.port);
        let patience = if options.contains("--timeout") {
            ""
        } else {
            "--timeout 60"
        };
        self.project.command(&format!(
            "api --spec openapi.yaml --url {url} --rng-seed 1 --json --triage-time 10m {patience} {options}"
        ))
    }

    pub fn fuzz(&self, options: &str) -> Ran {
        Ran::of(&mut self.api(options))
    }

    pub fn start_and_fuzz(&self, options: &str) -> Ran {
        Ran::of(
            self.api(options)
                .args(["--start", &format!("python3 {} {}", self.app, self.port)]),
        )
    }

    /// What `unruly.py` has been sent, without the requests that only ask whether it is up.
    pub fn received(&self) -> Vec<Value> {
        let log = self.project.text("requests.log");
        let requests = log
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        requests
            .filter(|request| request["method"] != "OPTIONS")
            .collect()
    }

    pub fn requests(&self, finding: &Value) -> Vec<Value> {
        let stored: Value =
            serde_json::from_slice(&self.project.read(finding["input"].as_str().unwrap())).unwrap();
        stored["requests"].as_array().unwrap().clone()
    }

    pub fn methods(&self, finding: &Value) -> Vec<String> {
        self.requests(finding)
            .iter()
            .map(|request| request["method"].as_str().unwrap().to_owned())
            .collect()
    }

    /// A shell, ready to run the commands in a finding's report.
    pub fn curl(&self, finding: &Value) -> Command {
        let report = self.project.text(&format!(
            "crashes/crash_{}.txt",
            finding["id"].as_str().unwrap()
        ));
        let mut shell = self.project.program("bash");
        shell
            .args([
                "-ec",
                report
                    .split_once("To reproduce, in bash:")
                    .expect(&report)
                    .1,
            ])
            .env("no_proxy", "*");
        shell
    }

    #[track_caller]
    pub fn assert_curl_gets_500(&self, finding: &Value) {
        let ran = Ran::of(&mut self.curl(finding)).expect(0);
        assert_eq!(
            ran.stdout.split(' ').nth(1),
            Some("500"),
            "{finding}\n{}\n{}",
            ran.stdout,
            ran.stderr
        );
    }
}

/// A POST with one required string.
pub fn post(field: &str) -> Value {
    let schema = json!({"required": [field], "properties": {field: {"type": "string"}}});
    json!({"requestBody": {"content": {"application/json": {"schema": schema}}}})
}

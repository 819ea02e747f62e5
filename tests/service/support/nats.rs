//! A private nats-server with JetStream.

use std::fs::{self, File};
use std::process::{Child, Command};

use super::{free_port, wait_until};

/// It is killed when dropped.
pub struct Nats {
    pub port: u16,
    folder: tempfile::TempDir,
    child: Option<Child>,
}

impl Nats {
    /// `settings` are further lines for its configuration file.
    pub fn start(settings: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let store = folder.path().join("store");
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\njetstream {{ store_dir: {store:?} }}\n{settings}\n"
        );
        fs::write(folder.path().join("nats.conf"), config).unwrap();
        let mut nats = Self {
            port,
            folder,
            child: None,
        };
        nats.revive();
        nats
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it again, on the same port and data. `NATS_SERVER` names another program to run.
    pub fn revive(&mut self) {
        let program = std::env::var_os("NATS_SERVER").unwrap_or("/usr/sbin/nats-server".into());
        let log = self.folder.path().join("log");
        let child = Command::new(program)
            .args(["--config", "nats.conf"])
            .current_dir(&self.folder)
            .stderr(File::create(&log).unwrap())
            .spawn();
        let child = self.child.insert(child.expect("nats-server is installed"));
        wait_until("nats-server is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it ended: {log}");
            log.contains("Server is ready")
        });
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

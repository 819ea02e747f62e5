//! A private PostgreSQL server on loopback.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::certificates::Certificates;
use crate::support::{free_port, signal, wait_until};

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

/// The user `admin` needs no password. Any other needs TLS and SCRAM, and `carrier` a certificate too.
const ACCESS: &str = "host all admin 127.0.0.1/32 trust
hostssl all carrier 127.0.0.1/32 scram-sha-256 clientcert=verify-ca
hostssl all all 127.0.0.1/32 scram-sha-256
";

/// It is stopped when dropped.
pub struct Postgres {
    pub port: u16,
    folder: tempfile::TempDir,
    user: Option<u32>,
    child: Option<Child>,
}

impl Postgres {
    /// Runs `sql` in a new server.
    pub fn with(sql: &str) -> Self {
        Self::start(sql, None)
    }

    pub fn start(sql: &str, tls: Option<&Certificates>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let user = (folder.path().metadata().unwrap().uid() == 0).then_some(NOBODY);
        chown(&folder, user, user).unwrap();
        let mut server = Self {
            port: free_port(),
            folder,
            user,
            child: None,
        };
        let arguments = "--username admin --encoding UTF8 --no-locale --no-sync data";
        let made = server.command("initdb").args(arguments.split(' ')).output();
        let made = made.expect("PostgreSQL is installed");
        assert!(made.status.success(), "{made:?}");

        // A zone that is not UTC shows any time that depends on the server's.
        let mut settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\n\
             timezone = 'Asia/Kolkata'\nshared_buffers = 32MB\ndynamic_shared_memory_type = mmap\n\
             password_encryption = 'scram-sha-256'\n",
            server.port
        );
        if let Some(certificates) = tls {
            for name in ["ca.pem", "server.pem", "server.key"] {
                server.put(name, &fs::read_to_string(certificates.path(name)).unwrap());
            }
            settings += "ssl = on\nssl_ca_file = 'ca.pem'\nssl_cert_file = 'server.pem'\n";
        }
        server.put("postgresql.conf", &settings);
        server.put("pg_hba.conf", ACCESS);
        server.revive();
        server.ask(sql);
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file into `data`.
    pub fn put(&self, name: &str, text: &str) {
        let path = self.path("data").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, self.user, self.user).unwrap();
    }

    /// `POSTGRES_BIN` names the folder of another version's programs.
    fn command(&self, program: &str) -> Command {
        let debian = || {
            let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
            let folders = versions.map(|it| it.unwrap().path().join("bin"));
            folders
                .filter(|it| it.join("initdb").exists())
                .max()
                .unwrap()
        };
        let programs = std::env::var_os("POSTGRES_BIN").map_or_else(debian, PathBuf::from);
        self.owner_command(programs.join(program))
    }

    /// A program that runs in the server's folder, as the user who owns that.
    pub fn owner_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://admin@127.0.0.1:{}/postgres", self.port)
    }

    /// Each of its processes exits at once, with nothing flushed, so the next start is a recovery.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take()
            && child.try_wait().unwrap().is_none()
        {
            signal(&child, "QUIT");
            child.wait().unwrap();
        }
    }

    /// Starts it again, on the same port and data.
    pub fn revive(&mut self) {
        let log = self.path("log");
        let mut command = self.command("postgres");
        command
            .args(["-D", "data"])
            .stderr(File::create(&log).unwrap());
        let child = self.child.insert(command.spawn().unwrap());
        wait_until("PostgreSQL is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it ended: {log}");
            log.contains("ready to accept connections")
        });
    }

    pub fn back_up(&mut self) {
        self.kill();
        let mut copy = self.owner_command("cp");
        let copied = copy.args(["-Rp", "data", "backup"]).status();
        assert!(copied.unwrap().success());
        self.revive();
    }

    /// Goes back to the backup.
    pub fn restore(&mut self) {
        self.kill();
        fs::remove_dir_all(self.path("data")).unwrap();
        fs::rename(self.path("backup"), self.path("data")).unwrap();
        self.revive();
    }

    /// Another server, made from a dump of this one.
    pub fn copy(&self) -> Self {
        let mut dump = self.command("pg_dump");
        let dumped = dump.args(["--inserts", &self.url()]).output().unwrap();
        assert!(dumped.status.success(), "{dumped:?}");
        let script = String::from_utf8(dumped.stdout).unwrap();
        // The other lines are psql's own commands.
        let sql = script.lines().filter(|line| !line.starts_with('\\'));
        Self::with(&Vec::from_iter(sql).join("\n"))
    }

    pub fn session(&self) -> Session {
        let session = Session::open(&self.url());
        session.ask("SET TimeZone = 'UTC'");
        session
    }

    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        self.session().ask(sql)
    }

    #[track_caller]
    pub fn answers(&self, sql: &str, expected: &str) {
        let session = self.session();
        wait_until(&format!("`{sql}` gives {expected}"), || {
            session.ask(sql) == expected
        });
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// One connection, in which a transaction can stay open.
pub struct Session {
    client: Client,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Self {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let connected = runtime.block_on(tokio_postgres::connect(url, NoTls));
        let (client, driver) = connected.unwrap();
        runtime.spawn(driver);
        Self { client, runtime }
    }

    /// The rows of the statements, with `; ` between them and `|` between their values.
    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        let answers = self.runtime.block_on(self.client.simple_query(sql));
        let rows = answers.unwrap().into_iter().filter_map(|answer| {
            let SimpleQueryMessage::Row(row) = answer else {
                return None;
            };
            Some(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("NULL"))).join("|"))
        });
        Vec::from_iter(rows).join("; ")
    }
}

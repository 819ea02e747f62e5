//! `gatherer run` as several workers, each a process with a state directory and a console.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use gatherer::operator::{Controls, Status};
use gatherer::service::Client;
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::nats::{free_port, wait_until};
use crate::servers::{CLUSTER, SUBJECT};

pub const PARTITIONS: u32 = 5;

pub struct Fleet {
    workers: BTreeMap<String, Process>,
    folder: TempDir,
    runtime: Runtime,
}

struct Process {
    child: Child,
    console: u16,
}

impl Fleet {
    /// Starts the workers `a`, `b` and `c` on these steps, and waits until they share the work.
    pub fn start(urls: &str, steps: &str) -> Self {
        let mut fleet = Self::of(&format!("{}lease = '3s'\n{steps}", table(urls)));
        fleet.join(&["a", "b", "c"]);
        fleet
    }

    /// It has no workers yet.
    pub fn of(flow: &str) -> Self {
        let fleet = Self {
            workers: BTreeMap::new(),
            folder: tempfile::tempdir().unwrap(),
            runtime: Runtime::new().unwrap(),
        };
        fs::write(fleet.path("flow.toml"), flow).unwrap();
        fleet
    }

    /// Starts its first workers, and waits until they share the work.
    pub fn join(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.add(name));
        self.await_sharing(names);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatherer"));
        command.args(arguments.split(' ')).current_dir(&self.folder);
        command.env_remove("GATHERER_TOKEN");
        command
    }

    pub fn add(&mut self, name: &str) {
        let console = free_port();
        let file = |ending| File::create(self.path(&format!("{name}.{ending}"))).unwrap();
        let child = self
            .command(&format!(
                "run flow.toml --worker {name} --state {name} --console {console}"
            ))
            .env("GATHERER_LOG", "warn,gatherer::cluster=info")
            .stdout(file("out"))
            .stderr(file("log"))
            .spawn()
            .unwrap();
        self.workers.insert(name.into(), Process { child, console });
    }

    pub fn signal(&self, name: &str, signal: &str) {
        let kill = format!("kill -{signal} {}", self.workers[name].child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Kills it, and deletes its disk.
    pub fn destroy(&mut self, name: &str) {
        self.signal(name, "KILL");
        self.await_exit(name);
        fs::remove_dir_all(self.path(name)).unwrap();
    }

    pub fn await_exit(&mut self, name: &str) -> Option<i32> {
        let child = &mut self.workers.get_mut(name).unwrap().child;
        wait_until("it has ended", || child.try_wait().unwrap().is_some());
        child.wait().unwrap().code()
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://127.0.0.1:{}", self.workers[name].console)
    }

    /// It counts the worker's own partitions.
    pub fn status(&self, name: &str) -> Option<Status> {
        let client = Client::new(&self.url(name), None).unwrap();
        self.runtime.block_on(client.local_status()).ok()
    }

    /// Waits until each of these workers sees every partition running, and spread evenly over them.
    pub fn await_sharing(&self, names: &[&str]) {
        let is_shared = |status: Status| {
            let share = status.partitions.len() / names.len();
            let running = status.partitions.iter().filter(|it| it.lag.is_some());
            let owners = Vec::from_iter(running.filter_map(|it| it.owner.as_deref()));
            let held = |name: &&str| owners.iter().filter(|owner| *owner == name).count();
            names.iter().map(held).sum::<usize>() == status.partitions.len()
                && names
                    .iter()
                    .all(|name| (share..=share + 1).contains(&held(name)))
        };
        wait_until(&format!("{names:?} share the partitions"), || {
            (names.iter()).all(|name| self.status(name).is_some_and(is_shared))
        });
    }

    pub fn owner_of(&self, partition: usize) -> String {
        let mut owner = None;
        wait_until("the partition has an owner", || {
            owner = self
                .status("a")
                .and_then(|it| it.partitions[partition].owner.clone());
            owner.is_some()
        });
        owner.unwrap()
    }

    /// Its standard output so far, less a line that is unfinished.
    pub fn printed_by(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(&format!("{name}.out"))).unwrap();
        let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        lines.map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    /// What all the workers have printed, with each record once however often it was delivered.
    pub fn records(&self) -> Vec<Value> {
        let mut records = BTreeMap::new();
        for record in self.workers.keys().flat_map(|name| self.printed_by(name)) {
            let id = ["step", "outlet", "id"].map(|it| record[it].to_string());
            let first = records.entry(id).or_insert_with(|| record.clone());
            assert_eq!(*first, record, "one id has two contents");
        }
        records.into_values().collect()
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.path(&format!("{name}.log"))).unwrap()
    }
}

/// The start of a flow, which further keys of `[cluster]` may follow.
pub fn table(urls: &str) -> String {
    format!(
        "[cluster]\nname = '{CLUSTER}'\nnats = '{urls}'\nsubject = '{SUBJECT}'\n\
         partitions = {PARTITIONS}\nsnapshot_after = 20_000\n"
    )
}

/// The workers that are left without this one.
pub fn others(name: &str) -> Vec<&'static str> {
    let mut all = BTreeSet::from(["a", "b", "c"]);
    all.remove(name);
    Vec::from_iter(all)
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for Process { child, .. } in self.workers.values_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        for name in self.workers.keys() {
            println!("--- {name}\n{}", self.log(name));
        }
    }
}

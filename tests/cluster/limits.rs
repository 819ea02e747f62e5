//! The limits of a JetStream account, and of a worker.

use async_nats::jetstream::stream;

use crate::command::{ORDERS, open_groups, publish};
use crate::fleet::{Fleet, PARTITIONS, others, table};
use crate::nats::wait_until;
use crate::servers::Servers;

const ACCOUNT: &str = "accounts { shop { users: [{ user: shop, password: shop }]
    jetstream { max_file: 1GB, max_mem: 0, max_bytes_required: true } } }
    no_auth_user: shop";

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_cluster_fits_an_account_that_requires_max_bytes_with_no_setting_of_its_own() {
    let servers = Servers::three(ACCOUNT);
    let unbounded = stream::Config {
        name: "unbounded".into(),
        ..stream::Config::default()
    };
    wait_until("the account refuses a stream without a limit", || {
        let making = async {
            async_nats::jetstream::new(servers.client.nats())
                .create_stream(unbounded.clone())
                .await
        };
        (servers.client.run(making)).is_err_and(|it| it.to_string().contains("max bytes"))
    });
    let mut fleet = Fleet::start(&servers.urls(), ORDERS);
    publish(&servers, 0..40);
    wait_until("all are open", || {
        open_groups(&fleet, &["a", "b", "c"]) == 40
    });
    fleet.destroy("a");
    publish(&servers, 0..40);
    wait_until("all are complete", || fleet.records().len() == 40);
    assert!(fleet.records().iter().all(|it| it["outlet"] == "done"));
    fleet.await_sharing(&others("a"));
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_worker_says_that_the_workers_are_too_few() {
    let servers = Servers::start();
    let table = table(&servers.urls());
    let table = table.replace(&format!("partitions = {PARTITIONS}"), "partitions = 64");
    let mut fleet = Fleet::of(&format!("{table}{ORDERS}"));
    fleet.add("a");
    wait_until("it says why it waits", || {
        fleet.log("a").contains("so it takes 2 workers")
    });
}

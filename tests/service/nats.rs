//! JetStream as the input and as an output.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::brokers;
use crate::command::Folder;
use crate::support::broker::{Broker, Letter, block_on};
use crate::support::certificates::Certificates;
use crate::support::http::get;
use crate::support::nats::Nats;
use crate::support::running::{PASS, Running, SECRET, run_over};
use crate::support::wait_until;

#[test]
#[ignore = "needs nats-server"]
fn nothing_is_lost_when_either_is_killed() {
    brokers::nothing_is_lost_when_either_is_killed(&mut Nats::start(""));
}

#[test]
#[ignore = "needs nats-server"]
fn a_redelivery_counts_once_by_its_place_in_the_stream() {
    let alike = Letter {
        body: "1".into(),
        ..Letter::default()
    };
    brokers::a_redelivery_counts_once(&mut Nats::start(""), &vec![alike; 10]);
}

#[test]
#[ignore = "needs nats-server"]
fn messages_come_and_go_within_the_server_s_limits() {
    let nats = Nats::start("max_payload: 32768");
    brokers::ids_become_ours(&nats);
    brokers::different_copies_of_a_message_have_different_keys(&nats);
    brokers::a_body_is_read_as_its_sender_says(&nats);
    brokers::a_group_larger_than_the_prefetch_completes(&nats);
    brokers::an_oversized_release_is_a_dead_letter_and_holds_up_no_other(&nats);
}

#[test]
#[ignore = "needs nats-server"]
fn a_value_stays_one_token_of_a_subject() {
    let nats = Nats::start("");
    nats.declare("shops");
    let folder = brokers::sending(&nats.output("shops").replace(".all", ".{{ body }}"));
    run_over(&folder, r#""a.> *\r\nb""#).expect(0, "");
    assert_eq!(
        nats.take_all("shops")[0].address,
        "shops.a%2E%3E%20%2A%0D%0Ab"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn the_run_is_ready_only_while_it_is_connected() {
    let mut nats = Nats::start("");
    let folder = Folder::with(&format!("[input]\n{}\n{PASS}", nats.input("late")));
    Running::start(&folder, "")
        .finish()
        .expect(1, "stream `late`");
    nats.declare("late");
    nats.kill();

    let mut run = Running::start(&folder, "--console 0");
    let console = run.console();
    let ask = || get(&console, "/readyz");
    let status = || ask().status();
    run.says("trying again");
    assert_eq!(status(), 503);
    nats.revive();
    wait_until("it is ready", || status() == 200);
    nats.kill();
    wait_until("it is not ready", || status() == 503);
    assert_eq!(ask().body, "the input is not connected\n");
    run.stop().expect(0, "");
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn tls_and_a_password_carry_messages() {
    let certificates = Certificates::new();
    let path = |name| certificates.path(name);
    let nats = Nats::start(&format!(
        "authorization {{ user: shop, password: {SECRET:?} }}\n\
         tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true, timeout: 60 }}",
        path("server.pem"),
        path("server.key"),
        path("ca.pem")
    ));
    block_on(async {
        let options =
            async_nats::ConnectOptions::with_user_and_password("shop".into(), SECRET.into())
                .add_root_certificates(path("ca.pem").into())
                .add_client_certificate(path("client.pem").into(), path("client.key").into());
        let context = async_nats::jetstream::new(options.connect(nats.url()).await.unwrap());
        context.create_stream("safe").await.unwrap();
    });
    let url = nats.url().replace("nats:", "tls:");
    brokers::tls_and_a_password_carry_messages(
        &format!("nats = '{url}'\nuser = 'shop'\npassword = {{ env = 'SECRET' }}"),
        &certificates.setting(),
        ["stream = 'safe'\nconsumer = 'c'", "subject = 'safe'"],
    );
}

#[test]
#[ignore = "needs nats-server"]
fn malformed_headers_are_mended_and_hold_up_nothing() {
    let nats = Nats::start("");
    nats.declare("odd");
    let mut producer = TcpStream::connect(("127.0.0.1", nats.port)).unwrap();
    producer
        .write_all(b"CONNECT {\"headers\":true,\"verbose\":false}\r\n")
        .unwrap();
    let headers: [&[u8]; 4] = [b"A: b", b"Customer Name: Jo", b"A: \xff", b"A: c"];
    for (body, header) in headers.into_iter().enumerate() {
        let block = [b"NATS/1.0\r\n", header, b"\r\n\r\n"].concat();
        let head = format!("HPUB odd.all {} {}\r\n", block.len(), block.len() + 1);
        let body = format!("{body}\r\n");
        producer
            .write_all(&[head.as_bytes(), &block, body.as_bytes()].concat())
            .unwrap();
    }
    producer.write_all(b"PING\r\n").unwrap();
    assert!(
        BufReader::new(&producer)
            .lines()
            .any(|it| it.unwrap() == "PONG")
    );

    let folder = Folder::with(&format!("[input]\n{}\n{PASS}", nats.input("odd")));
    let mut run = Running::start(&folder, "");
    run.writes(4);
    nats.publish("odd", &[Letter::new("later", 4)]);
    run.writes(5);
    wait_until("all are acknowledged", || {
        nats.consumer("odd")
            .is_some_and(|it| it.num_ack_pending == 0)
    });
    let ended = run.stop();
    assert_eq!(ended.bodies(), "0 1 2 3 4");
    assert_eq!(ended.at("/headers/Customer_Name"), r#""Jo""#);
    assert_eq!(ended.at("/headers/A"), "\"b\" \"ÿ\" \"c\"");
}

/// Makes the consumer `gatherer` of a new stream. False if the server is too old for `settings`.
fn has_consumer_with(nats: &Nats, stream: &str, settings: Value) -> bool {
    nats.declare(stream);
    let mut config = json!({"durable_name": "gatherer", "ack_policy": "explicit"});
    let settings = settings.as_object().unwrap();
    config.as_object_mut().unwrap().extend(settings.clone());
    let made: Value = nats.with_stream(async |context| {
        let request = json!({"stream_name": stream, "config": config});
        let subject = format!("CONSUMER.DURABLE.CREATE.{stream}.gatherer");
        context.request(subject, &request).await.unwrap()
    });
    assert_eq!(made["error"], Value::Null);
    settings
        .keys()
        .all(|name| made["config"].get(name).is_some())
}

#[test]
#[ignore = "needs nats-server"]
fn a_consumer_that_exists_is_used_only_if_it_loses_nothing() {
    let nats = Nats::start("");
    let flow =
        |stream, rest| Folder::with(&format!("[input]\n{}\n{rest}\n{PASS}", nats.input(stream)));
    assert!(has_consumer_with(
        &nats,
        "bare",
        json!({"headers_only": true})
    ));
    nats.publish("bare", &[Letter::new("a", 1)]);
    (Running::start(&flow("bare", ""), "").finish()).expect(1, "`headers_only`");
    assert_eq!(nats.consumer("bare").unwrap().num_pending, 1);

    // These need 2.10 and 2.11.
    if has_consumer_with(&nats, "one", json!({"filter_subjects": ["one.all"]})) {
        nats.publish("one", &[Letter::new("a", 1)]);
        (Running::start(&flow("one", "subject = 'one.other'"), "").finish())
            .expect(1, "other subjects");
        let folder = flow("one", "subject = 'one.all'");
        Running::start(&folder, "").writes(1);
    }
    let groups = json!({"priority_groups": ["a"], "priority_policy": "overflow"});
    if has_consumer_with(&nats, "ranked", groups) {
        (Running::start(&flow("ranked", ""), "").finish()).expect(1, "priority groups");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_forbidden_subject_costs_only_its_own_records() {
    let nats = Nats::start(
        "no_auth_user: shop\nauthorization { users = [\
         { user: shop, password: x, permissions: { publish: { deny: shops.us } } }] }",
    );
    nats.declare("shops");
    let output = nats.output("shops").replace(".all", ".{{ body.shop }}");
    brokers::a_forbidden_address_costs_only_its_own_records(
        &nats,
        "shops",
        &output,
        "Permissions Violation",
    );
}

#[test]
#[ignore = "needs nats-server"]
fn deadlines_wait_for_what_is_in_the_stream() {
    let nats = Nats::start("");
    nats.declare("lines");
    brokers::deadlines_wait_for_what_is_in_the_broker(&nats, "lines");
}

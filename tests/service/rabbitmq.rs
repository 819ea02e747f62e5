//! RabbitMQ as the input and as an output. A server is slow to start, so each serves several cases.

use serde_json::json;

use crate::brokers;
use crate::command::{self, Folder};
use crate::support::amqp::{CORRELATION_ID, HEADERS, Publisher, long, short};
use crate::support::broker::{Broker, Letter};
use crate::support::certificates::Certificates;
use crate::support::free_port;
use crate::support::rabbitmq::RabbitMq;
use crate::support::running::{PASS, Running, SECRET, records, run_over};

#[test]
#[ignore = "needs rabbitmq-server"]
fn nothing_is_lost_or_counted_twice_when_either_is_killed() {
    let mut rabbitmq = RabbitMq::start("");
    brokers::nothing_is_lost_when_either_is_killed(&mut rabbitmq);
    // The first has an id only in its body.
    let mut letters = Vec::from_iter((0..10).map(|id| Letter::new(id, 1)));
    (letters[0].id, letters[0].body) = (None, r#"{"id":"a"}"#.into());
    brokers::a_redelivery_counts_once(&mut rabbitmq, &letters);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn messages_come_and_go_within_the_server_s_limits() {
    let rabbitmq = RabbitMq::start("max_message_size = 32768");
    brokers::ids_become_ours(&rabbitmq);
    brokers::different_copies_of_a_message_have_different_keys(&rabbitmq);
    brokers::a_body_is_read_as_its_sender_says(&rabbitmq);
    brokers::a_group_larger_than_the_prefetch_completes(&rabbitmq);
    assert!(
        rabbitmq.has_sent_all("large"),
        "a clean stop acknowledges all that it took"
    );
    brokers::an_oversized_release_is_a_dead_letter_and_holds_up_no_other(&rabbitmq);
    only_what_a_queue_takes_is_delivered(&rabbitmq);

    let absent = Folder::with(&format!("[input]\n{}\n{PASS}", rabbitmq.input("absent")));
    Running::start(&absent, "")
        .finish()
        .expect(1, "queue `absent`");
}

/// A value stays one word of the routing key, so `eu.x` matches no more than `us` does.
fn only_what_a_queue_takes_is_delivered(rabbitmq: &RabbitMq) {
    rabbitmq.declare("eu");
    rabbitmq.with_channel(async |channel| {
        let (options, arguments) = Default::default();
        let key = "shops.eu.#".into();
        (channel.queue_bind("eu".into(), "amq.topic".into(), key, options, arguments)).await
    });
    let output = rabbitmq.output("shops.{{ body }}");
    let folder = brokers::sending(&format!("{output}\nexchange = 'amq.topic'\nattempts = 2"));
    let ended = run_over(&folder, &"\"us\"\n\"eu\"\n\"eu.x\"\n".repeat(20));
    ended
        .expect(1, "40 dead letters")
        .expect(1, "no queue takes");
    let keys: Vec<_> = rabbitmq
        .take_all("eu")
        .into_iter()
        .map(|it| it.address)
        .collect();
    assert_eq!(keys, ["shops.eu"; 20]);
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn every_kind_of_queue_and_message_is_read() {
    let rabbitmq = RabbitMq::start("");
    no_message_ends_the_connection(&rabbitmq);
    a_stream_is_read_from_where_the_last_run_stopped(&rabbitmq);
}

fn numbers(range: std::ops::Range<usize>) -> Vec<Letter> {
    let letter = |number: usize| Letter {
        body: number.to_string(),
        ..Letter::default()
    };
    range.map(letter).collect()
}

/// A quorum queue deletes what a consumer has been sent too often, the good along with the bad.
fn no_message_ends_the_connection(rabbitmq: &RabbitMq) {
    rabbitmq.declare_as("quorum", "odd");
    rabbitmq.with_channel(async |channel| {
        let (options, arguments) = Default::default();
        (channel.queue_bind(
            "odd".into(),
            "amq.fanout".into(),
            "".into(),
            options,
            arguments,
        ))
        .await
    });
    let table = |name: &[u8], value: &[u8]| long(&[&short(name), value].concat());
    let nested = |depth| (0..depth).fold(b"V".to_vec(), |it, _| [b"A", &*long(&it)].concat());
    let decimal = [&b"D\x02"[..], &(-1250_i32).to_be_bytes()].concat();
    let large = [b"S", &*long(&[b'x'; 20_000])].concat();
    let mut publisher = Publisher::connect(rabbitmq.port);
    for (key, flags, properties) in [
        (&b"k"[..], CORRELATION_ID, short(b"\xff\x01")),
        (b"k", CORRELATION_ID, short(&[0xff; 255])),
        (
            b"\xfe",
            HEADERS,
            table(b"\xfd", &[b"F", &*table(b"\xfc", b"t\x01")].concat()),
        ),
        (b"k", HEADERS, table(b"price", &decimal)),
        (b"k", HEADERS, table(b"deep", &nested(63))),
        (b"k", HEADERS, table(b"deep", &nested(64))),
        (b"k", HEADERS, table(b"large", &large)),
    ] {
        publisher.publish([b"amq.fanout", key], flags, &properties, "0");
    }
    rabbitmq.publish("odd", &numbers(0..500));

    let input = format!(
        "rabbitmq = '{}/%2f?frame_max=16384'\nqueue = 'odd'",
        rabbitmq.url()
    );
    let folder = Folder::with(&format!("[input]\n{input}\n{PASS}"));
    let mut run = Running::start(&folder, "");
    run.writes(507);
    let ended = run.stop();
    ended.expect(0, "correlation_id is not UTF-8");
    assert!(!ended.stderr.contains("trying again"), "{}", ended.stderr);
    let records = records(&ended.stdout);
    assert_eq!(records.len(), 507);
    assert_eq!(records[0]["correlation_id"], "hex:ff01");
    assert!(
        records[1]["correlation_id"]
            .as_str()
            .unwrap()
            .starts_with("sha256:")
    );
    assert_eq!(records[2]["headers"]["routing_key"], "hex:fe");
    assert_eq!(records[2]["headers"]["hex:fd"], json!({"hex:fc": true}));
    assert_eq!(records[3]["headers"]["price"], -12.5);
    let causes = ended.at("/error/message");
    assert_eq!(ended.at("/error/code"), r#""BAD_INPUT" "BAD_INPUT""#);
    assert!(causes.contains("nested over 64") && causes.contains("headers pass the limit"));
}

fn a_stream_is_read_from_where_the_last_run_stopped(rabbitmq: &RabbitMq) {
    let flow = |rest| {
        format!(
            "[input]\n{}\nprefetch = 7\n{rest}\n{PASS}",
            rabbitmq.input("log")
        )
    };
    let folder = Folder::with(&flow(""));
    let make_again = |range| {
        let delete =
            async |it: &lapin::Channel| it.queue_delete("log".into(), Default::default()).await;
        rabbitmq.with_channel(delete);
        rabbitmq.declare_as("stream", "log");
        rabbitmq.publish("log", &numbers(range));
    };
    make_again(0..100);
    Running::start(&folder, "").writes(30);
    rabbitmq.publish("log", &numbers(100..150));
    Running::start(&folder, "").writes(150);

    make_again(150..400);
    let mut run = Running::start(&folder, "");
    run.writes(400);
    run.stop().expect(0, "made again");

    make_again(400..410);
    Running::start(&folder, "").says("set `since`");
    folder.write("flow.toml", flow("since = '2020-01-01T00:00:00Z'"));
    let mut run = Running::start(&folder, "");
    run.writes(410);
    let expected = Vec::from_iter((0..410).map(|it| it.to_string()));
    assert_eq!(run.stop().bodies(), expected.join(" "));
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn a_broker_s_refusals_repeat_no_record() {
    let rabbitmq = RabbitMq::start("heartbeat = 2");
    an_alarm_is_waited_out_on_one_connection(&rabbitmq);

    rabbitmq.declare("shops");
    rabbitmq.with_channel(async |channel| {
        let (options, arguments) = Default::default();
        (channel.queue_bind(
            "shops".into(),
            "amq.topic".into(),
            "#".into(),
            options,
            arguments,
        ))
        .await
    });
    rabbitmq.control("set_topic_permissions guest amq.topic eu$ .*");
    let output = rabbitmq.output("shops.{{ body.shop }}") + "\nexchange = 'amq.topic'";
    let words = "access to topic 'shops.us'";
    brokers::a_forbidden_address_costs_only_its_own_records(&rabbitmq, "shops", &output, words);
}

fn an_alarm_is_waited_out_on_one_connection(rabbitmq: &RabbitMq) {
    rabbitmq.declare("alarm");
    let settings = "format = 'body'\ntimeout = '500ms'\nmax_backoff = '100ms'";
    let folder = brokers::sending(&format!("{}\n{settings}", rabbitmq.output("alarm")));
    folder.write("in", command::numbers(3));
    rabbitmq.control("set_vm_memory_high_watermark 0.0000001");
    let mut run = Running::start(&folder, "in");
    run.says("low on memory");
    // That is many timeouts, and several heartbeats.
    std::thread::sleep(std::time::Duration::from_secs(8));
    let connections = rabbitmq.control("list_connections --silent state");
    assert_eq!(connections.matches("block").count(), 1, "{connections}");
    rabbitmq.control("set_vm_memory_high_watermark 0.9");
    run.finish().expect(0, "");
    assert_eq!(rabbitmq.take_all("alarm").len(), 3);
}

#[test]
#[ignore = "needs rabbitmq-server and openssl"]
fn tls_and_a_password_carry_messages() {
    let (certificates, port) = (Certificates::new(), free_port());
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|it| certificates.path(it));
    let mut rabbitmq = RabbitMq::start(&format!(
        "default_pass = {SECRET}\nlisteners.ssl.1 = 127.0.0.1:{port}\nssl_handshake_timeout = 60000\n\
         ssl_options.cacertfile = {ca}\nssl_options.certfile = {certificate}\n\
         ssl_options.keyfile = {key}\nssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = true"
    ));
    rabbitmq.password = SECRET;
    rabbitmq.declare("safe");
    brokers::tls_and_a_password_carry_messages(
        &format!(
            "rabbitmq = 'amqps://127.0.0.1:{port}'\nuser = 'guest'\npassword = {{ env = 'SECRET' }}"
        ),
        &certificates.setting(),
        ["queue = 'safe'", "routing_key = 'safe'"],
    );
}

#[test]
#[ignore = "needs rabbitmq-server"]
fn deadlines_wait_for_what_is_in_the_queue() {
    let rabbitmq = &RabbitMq::start("");
    std::thread::scope(|scope| {
        for kind in ["classic", "quorum", "stream"] {
            rabbitmq.declare_as(kind, kind);
            scope.spawn(move || brokers::deadlines_wait_for_what_is_in_the_broker(rabbitmq, kind));
        }
    });
}

//! RabbitMQ as the input and as an output. A server is slow to start, so each serves several cases.

use crate::brokers;
use crate::command::Folder;
use crate::support::broker::{Broker, Letter};
use crate::support::certificates::Certificates;
use crate::support::free_port;
use crate::support::rabbitmq::RabbitMq;
use crate::support::running::{PASS, Running, SECRET, run_over};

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

//! TLS, logins and rights.

use super::*;
use crate::support::certificates::Certificates;
use crate::support::free_port;
use crate::support::running::{SECRET, state_holds};

/// The rights that docs/kafka.md asks for.
fn allow(kafka: &Kafka, user: &str) {
    for (kind, prefix, operation) in [
        ("TOPIC", "in", "READ"),
        ("GROUP", "gatherer", "READ"),
        ("TOPIC", "out", "WRITE"),
        ("TOPIC", "out", "READ"),
        ("TRANSACTIONAL_ID", "gatherer-", "WRITE"),
    ] {
        kafka.ask(&json!({"do": "allow", "name": user, "kind": kind, "prefix": prefix, "operation": operation}));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn tls_and_each_login_work_and_each_refusal_is_named() {
    let certificates = Certificates::new();
    let pem = ["server.key", "server.pem"]
        .map(|it| std::fs::read_to_string(certificates.path(it)).unwrap());
    std::fs::write(certificates.path("store.pem"), pem.concat()).unwrap();
    let [mutual, secure, clear] = [(); 3].map(|()| free_port());
    let kafka = Kafka::start(|own| {
        let modules = "org.apache.kafka.common.security";
        let mut settings = vec![
            format!(
                "listeners={own},SSL://127.0.0.1:{mutual},SASL_SSL://127.0.0.1:{secure},SASL_PLAINTEXT://127.0.0.1:{clear}"
            ),
            format!("ssl.keystore.location={}", certificates.path("store.pem")),
            format!("ssl.truststore.location={}", certificates.path("ca.pem")),
        ];
        settings.extend(
            [
                "ssl.keystore.type=PEM",
                "ssl.truststore.type=PEM",
                "listener.name.ssl.ssl.client.auth=required",
                "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
                "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users=User:ANONYMOUS",
            ]
            .map(String::from),
        );
        for listener in ["listener.name.sasl_ssl", "listener.name.sasl_plaintext"] {
            settings.extend([
                format!("{listener}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_pat=\"{SECRET}\" user_nobody=\"{SECRET}\";"),
                format!("{listener}.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;"),
                format!("{listener}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;"),
            ]);
        }
        settings
    });
    for (name, mechanism) in [("ann", "SCRAM-SHA-256"), ("bo=b", "SCRAM-SHA-512")] {
        kafka.ask(&json!({"do": "user", "name": name, "mechanism": mechanism, "password": SECRET}));
    }
    ["CN=client", "pat", "ann", "bo=b"]
        .iter()
        .for_each(|user| allow(&kafka, user));
    ["in", "out"]
        .iter()
        .for_each(|topic| kafka.create(topic, 1));
    kafka.send("in", [value(1)]);

    let trust = format!("tls = {{ ca = '{}' }}", certificates.path("ca.pem"));
    let login = |user: &str| format!("user = '{user}'\npassword = {{ env = 'SECRET' }}");
    let at = |port: u16, keys: &str| format!("kafka = '127.0.0.1:{port}'\n{keys}");
    let ways = [
        at(mutual, &certificates.setting()),
        at(secure, &format!("{trust}\n{}", login("pat"))),
        at(
            secure,
            &format!("{trust}\n{}\nsasl = 'SCRAM-SHA-512'", login("bo=b")),
        ),
        at(clear, &format!("{}\nsasl = 'PLAIN'", login("pat"))),
        format!("kafka = 'ann:{SECRET}@127.0.0.1:{clear}'"),
    ];
    for (done, way) in ways.iter().enumerate() {
        let folder = Folder::with(&format!(
            "[input]\n{way}\ntopics = ['in']\n{PASS}route = {{ done = 'far' }}\n[output.far]\n{way}\ntopic = 'out'"
        ));
        let run = Running::traced(&folder, "");
        kafka.read_at_least("out", done + 1);
        run.stop().expect(0, "");
        assert!(!state_holds(&folder, SECRET));
    }

    for (way, words) in [
        (format!("kafka = 'tls://127.0.0.1:{secure}'"), "certificate"),
        (at(mutual, &trust), "ertificate"),
        (at(secure, ""), "needs TLS"),
        (
            at(clear, "user = 'ann'\npassword = 'wrong'"),
            "refused the user or the password",
        ),
        // PLAIN would work, and would send the password in the clear.
        (at(clear, &login("pat")), "refused the user or the password"),
        (at(kafka.brokers[0].port, &login("ann")), "takes no login"),
        (
            at(clear, &format!("{}\nsasl = 'PLAIN'", login("nobody"))),
            "TopicAuthorizationFailed",
        ),
    ] {
        let folder = Folder::with(&format!("[input]\n{way}\ntopics = ['in']\n{PASS}"));
        Running::start(&folder, "").finish().expect(1, words);
    }
    let folder = Folder::with(&format!(
        "[input]\n{}\ntopics = ['in']\n{PASS}",
        at(clear, "")
    ));
    Running::start(&folder, "").says("expects a login");
}

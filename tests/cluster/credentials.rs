//! Workers on a server that wants to know who they are.

use async_nats::ConnectOptions;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::command::{ORDERS, ask, open_groups, publish, run};
use crate::fleet::{Fleet, table};
use crate::nats::wait_until;
use crate::servers::{Client, SUBJECT, Servers};

const SECRET: &str = "correct-horse";
const WRONG: &str = "battery-staple";

fn fleet_with(servers: &Servers, login: &str) -> Fleet {
    let table = table(&servers.urls());
    Fleet::of(&format!(
        "{table}replicas = 1\nlease = '3s'\n{login}\n{ORDERS}"
    ))
}

fn with_open_orders(servers: &Servers, login: &str) -> Fleet {
    let mut fleet = fleet_with(servers, login);
    fleet.join(&["a", "b"]);
    publish(servers, 0..20);
    wait_until("all are open", || open_groups(&fleet, &["a", "b"]) == 20);
    fleet
}

/// Each login is keys of `[cluster]`, and the secret in them.
fn only_the_right_login_works(mut servers: Servers, right: (&str, &str), wrong: (&str, &str)) {
    for login in ["", wrong.0] {
        let (status, text) = run(fleet_with(&servers, login).command("run flow.toml"));
        assert!(
            status == Some(1) && text.contains("authorization violation"),
            "{text}"
        );
        assert!(!text.contains(wrong.1), "{text}");
    }
    let fleet = with_open_orders(&servers, right.0);
    // Each of a worker's connections has to log in again.
    servers.each[0].kill();
    servers.each[0].revive();
    wait_until("each lists the other's groups", || {
        let listed = |call| run(fleet.command(call)).1.matches("\"orders\"").count();
        listed("groups a --json") == 20 && listed("groups b --json") == 20
    });
    publish(&servers, 0..20);
    wait_until("all are complete", || fleet.records().len() == 20);
    assert!(!(fleet.log("a") + &fleet.log("b")).contains(right.1));
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_token() {
    let settings = format!("authorization {{ token: {SECRET:?} }}");
    let servers = Servers::one(&settings, ConnectOptions::with_token(SECRET.into()));
    let login = |token| format!("token = '{token}'");
    only_the_right_login_works(servers, (&login(SECRET), SECRET), (&login(WRONG), WRONG));
}

fn as_user(name: &str) -> ConnectOptions {
    ConnectOptions::with_user_and_password(name.into(), SECRET.into())
}

/// The users `admin`, `producer` and `worker`. A worker has the permissions that the manual gives.
fn server_with_users() -> Servers {
    let manual = include_str!("../../docs/operations.md").replace('\r', "");
    let worker = manual
        .split("```")
        .find_map(|it| it.strip_prefix("text\npermissions"));
    let user = |name, rest: &str| format!("{{ user: {name}, password: {SECRET:?}\n{rest} }}");
    let producer = format!("permissions {{ publish: {SUBJECT:?}, subscribe: \"_INBOX.>\" }}");
    let users = [
        user("admin", ""),
        user("producer", &producer),
        user("worker", &format!("permissions{}", worker.unwrap())),
    ];
    let settings = format!("authorization {{ users: [{}] }}", users.join(", "));
    Servers::one(&settings, as_user("admin"))
}

fn worker_login(password: &str) -> String {
    format!("user = 'worker'\npassword = '{password}'")
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_user_and_password_with_the_manuals_permissions() {
    let (right, wrong) = (worker_login(SECRET), worker_login(WRONG));
    only_the_right_login_works(server_with_users(), (&right, SECRET), (&wrong, WRONG));
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_producer_has_none_of_an_operators_powers() {
    let servers = server_with_users();
    let fleet = with_open_orders(&servers, &worker_login(SECRET));
    let (admin, producer) = (
        &*servers.client,
        &Client::connect(&servers.urls(), as_user("producer")),
    );
    let keys: Vec<String> = admin.retry(async |it| {
        let keys = it.get_key_value("gatherer_shop").await?.keys().await?;
        Ok::<_, async_nats::Error>(keys.try_collect().await?)
    });
    let discard = json!({ "Act": { "action": "discard_groups", "step": "orders" } });
    let request = json!({ "partitions": [0, 1, 2, 3, 4, 5], "question": discard }).to_string();
    let send = |client: &Client, reply: &str| {
        for id in keys.iter().filter_map(|it| it.strip_prefix("worker.")) {
            let (nats, to) = (client.nats(), format!("gatherer.shop.question.{id}"));
            let sent = nats.publish_with_reply(to, reply.to_owned(), request.clone().into());
            client.run(sent).unwrap();
        }
        // Once this is acknowledged, the server has dealt with what came before.
        client.retry(async |it| it.publish(SUBJECT, "\n".into()).await?.await);
    };
    let answers = format!("gatherer.shop.answer.{}", uuid::Uuid::new_v4());
    let mut overheard = producer
        .run(producer.nats().subscribe("_INBOX.mine"))
        .unwrap();

    send(producer, &answers);
    // Nor does a worker answer to a subject that a producer can listen to.
    send(admin, "_INBOX.mine");
    assert_eq!(ask(&fleet, "groups a").len(), 20);
    assert_eq!(ask(&fleet, "groups b").len(), 20);
    assert!(overheard.next().now_or_never().is_none());

    // The request itself is sound.
    send(admin, &answers);
    wait_until("all are gone", || ask(&fleet, "groups a").is_empty());
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let (iss, sub) = (issuer.public_key(), subject.public_key());
    let body = json!({ "jti": sub, "iat": 1, "iss": iss, "sub": sub, "nats": claims });
    let signed = [header, body]
        .map(|it| BASE64.encode(it.to_string()))
        .join(".");
    let signature = BASE64.encode(issuer.sign(signed.as_bytes()).unwrap());
    format!("{signed}.{signature}")
}

/// A `.creds` file for a new user of the account, and the seed in it.
fn credentials(account: &KeyPair) -> (String, String) {
    let user = KeyPair::new_user();
    let claims = json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 });
    let (jwt, seed) = (jwt(account, &user, claims), user.seed().unwrap());
    let part =
        |name, text: &str| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    (
        part("NATS USER JWT", &jwt) + &part("USER NKEY SEED", &seed),
        seed,
    )
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_credentials_file() {
    let operator = KeyPair::new_operator();
    let [system, shop, stranger] = [(); 3].map(|()| KeyPair::new_account());
    let account = |key: &KeyPair, storage: i64| {
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true,
            "mem_storage": storage, "disk_storage": storage, "streams": storage, "consumer": storage,
        });
        let jwt = jwt(
            &operator,
            key,
            json!({ "type": "account", "limits": limits }),
        );
        format!("{}: {jwt:?}", key.public_key())
    };
    let settings = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {}, {} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        account(&system, 0),
        account(&shop, -1),
    );
    let (right, wrong) = (credentials(&shop), credentials(&stranger));
    let servers = Servers::one(
        &settings,
        ConnectOptions::with_credentials(&right.0).unwrap(),
    );
    let login = |file| format!("credentials = '''\n{file}'''");
    only_the_right_login_works(
        servers,
        (&login(&right.0), &right.1),
        (&login(&wrong.0), &wrong.1),
    );
}

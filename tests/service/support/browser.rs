//! Headless Chromium, through ChromeDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::http::{Exchange, request};
use super::{free_port, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --no-proxy-server \
    --disable-dev-shm-usage --window-size=1280,1200";
const JSON: &str = "Content-Type: application/json";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Child,
    address: String,
    session: String,
    profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let mut driver = Command::new("chromedriver");
        // Left to choose, it takes a port that is free for IPv6, and exits if IPv4 has that in use.
        driver.arg(format!("--port={}", free_port()));
        let driver = driver.stdout(Stdio::piped()).spawn();
        let mut browser = Self {
            driver: driver.expect("chromedriver is on the PATH"),
            address: String::new(),
            session: String::new(),
            profile: tempfile::tempdir().unwrap(),
        };
        let port = BufReader::new(browser.driver.stdout.as_mut().unwrap())
            .lines()
            .find_map(|line| {
                let line = line.unwrap();
                Some(line.split_once("successfully on port ")?.1.replace('.', ""))
            });
        browser.address = format!("127.0.0.1:{}", port.unwrap());

        let mut flags = Vec::from_iter(FLAGS.split(' ').map(String::from));
        flags.push(format!(
            "--user-data-dir={}",
            browser.profile.path().display()
        ));
        // Its sandbox refuses to run as root.
        if browser.profile.path().metadata().unwrap().uid() == 0 {
            flags.push("--no-sandbox".into());
        }
        let wanted = json!({ "goog:chromeOptions": { "args": flags } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        let id = &session.json()["value"]["sessionId"];
        browser.session = format!("/{}", id.as_str().unwrap());
        browser.visit(url);
        browser
    }

    fn post(&self, path: &str, body: Value) -> Exchange {
        let line = format!("POST /session{}{path}", self.session);
        request(&self.address, &line, &[JSON], &body.to_string()).unwrap()
    }

    pub fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url })).json();
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let call = json!({ "script": format!("return {expression}"), "args": [] });
        self.post("/execute/sync", call).json()["value"].take()
    }

    /// Waits until what `selector` finds is visible, and has these words.
    #[track_caller]
    pub fn sees(&self, selector: &str, words: &str) {
        let texts = format!(
            "[...document.querySelectorAll({selector:?})].filter((it) => it.checkVisibility())\
            .map((it) => it.innerText).join(' ').replace(/\\s+/g, ' ')"
        );
        wait_until(&format!("{selector} has {words:?}"), || {
            self.evaluate(&texts).as_str().unwrap().contains(words)
        });
    }

    /// Tries until the element is there and within a user's reach.
    #[track_caller]
    fn reach(&self, selector: &str, deed: &str, body: Value) {
        wait_until(&format!("{selector} takes a {deed}"), || {
            let query = json!({ "using": "css selector", "value": selector });
            let found = self.post("/element", query);
            found.status() == 200 && {
                let element = &found.json()["value"][ELEMENT];
                let path = format!("/element/{}/{deed}", element.as_str().unwrap());
                self.post(&path, body.clone()).status() == 200
            }
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.reach(selector, "click", json!({}));
    }

    /// Clicks twice at one point, whatever has come to be there by the second time.
    #[track_caller]
    pub fn click_twice(&self, selector: &str, pause_in_millis: u32) {
        let query = json!({ "using": "css selector", "value": selector });
        let element = self.post("/element", query).json()["value"].take();
        let [down, up] = ["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 }));
        let steps = json!([
            { "type": "pointerMove", "origin": element, "x": 0, "y": 0 },
            down, up, { "type": "pause", "duration": pause_in_millis }, down, up,
        ]);
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": steps });
        self.post("/actions", json!({ "actions": [mouse] })).json();
    }

    /// Gives the page a screen of this size.
    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": size });
        self.post("/goog/cdp/execute", command).json();
    }

    /// Presses keys in a field.
    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.reach(selector, "value", json!({ "text": keys }));
    }

    /// Replaces a field's text, and presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        self.reach(selector, "clear", json!({}));
        self.press(selector, &format!("{text}\u{E007}"));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if !self.session.is_empty() {
            let _ = request(
                &self.address,
                &format!("DELETE /session{}", self.session),
                &[],
                "",
            );
        }
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}

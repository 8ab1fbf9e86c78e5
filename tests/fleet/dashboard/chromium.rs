//! Headless Chromium, driven over its DevTools pipe.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, geteuid},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    time::timeout,
};

use crate::{
    private::{Folder, find_program},
    support::{DEADLINE, Value, eventually, json},
};

const PROGRAMS: [&str; 5] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
];

/// One tab. It says yes to every question.
pub struct Chromium {
    child: Child,
    orders: ChildStdin,
    answers: BufReader<ChildStdout>,
    sent: u64,
    session: Option<Value>,
    /// Uncaught exceptions, and what the content security policy refused.
    pub faults: Vec<Value>,
    _profile: Folder,
}

impl Chromium {
    pub async fn start() -> Self {
        let program = PROGRAMS.into_iter().find_map(find_program).expect("install Chromium");
        let profile = Folder::new("chromium").unwrap();
        // It reads descriptor 3 and writes 4, and ends when they close.
        let mut child = std::process::Command::new("sh")
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#])
            .arg(program)
            .args(FLAGS)
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .env("TMPDIR", profile.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut browser = Self {
            orders: ChildStdin::from_std(child.stdin.take().unwrap()).unwrap(),
            answers: BufReader::new(ChildStdout::from_std(child.stdout.take().unwrap()).unwrap()),
            child,
            sent: 0,
            session: None,
            faults: Vec::new(),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" })).await;
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session =
            Some(browser.call("Target.attachToTarget", attach).await["sessionId"].take());
        for domain in ["Page.enable", "Runtime.enable", "Log.enable"] {
            browser.call(domain, json!({})).await;
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true })).await;
        browser
    }

    async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.sent += 1;
        let mut order = json!({ "id": self.sent, "method": method, "params": params });
        if let Some(session) = &self.session {
            order["sessionId"] = session.clone();
        }
        self.orders.write_all(format!("{order}\0").as_bytes()).await.unwrap();
        self.sent
    }

    /// Null if it was refused, as a call during a navigation can be.
    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        loop {
            let mut bytes = Vec::new();
            timeout(DEADLINE, self.answers.read_until(0, &mut bytes)).await.expect(method).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == id {
                return message["result"].take();
            } else if message["method"] == "Page.javascriptDialogOpening" {
                self.send("Page.handleJavaScriptDialog", json!({ "accept": true })).await;
            } else if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.faults.push(message);
            }
        }
    }

    /// Null if it throws.
    pub async fn eval(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.call("Runtime.evaluate", params).await["result"]["value"].take()
    }

    /// Waits for the expression to be true in a page that has loaded.
    pub async fn until(&mut self, expression: &str) {
        let check = format!("document.readyState === 'complete' && Boolean({expression})");
        eventually(expression, async || match self.eval(&check).await {
            Value::Bool(true) => Ok(()),
            _ => Err(self.eval("location.href + '\\n' + document.body.innerText").await),
        })
        .await;
    }

    pub async fn until_it_says(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        self.until(&format!("document.querySelector({selector}).textContent.includes({text})"))
            .await;
    }

    pub async fn open(&mut self, url: &str) {
        self.eval("window.left = true").await;
        self.call("Page.navigate", json!({ "url": url })).await;
        self.until("!window.left").await;
    }

    /// Clicks with the mouse on the first match of `selector` that has `text` in it.
    pub async fn click(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        let element = format!(
            "[...document.querySelectorAll({selector})].find(it => it.textContent.includes({text}))"
        );
        self.until(&format!("!document.documentElement.ariaBusy && {element}")).await;
        let centre = format!(
            "{element}.scrollIntoView({{ block: 'center' }});
             (box => [box.x + box.width / 2, box.y + box.height / 2])({element}.getBoundingClientRect())"
        );
        let at = self.eval(&centre).await;
        for step in ["mousePressed", "mouseReleased"] {
            let event =
                json!({ "type": step, "x": at[0], "y": at[1], "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event).await;
        }
    }

    /// Types into whatever has the focus.
    pub async fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text })).await;
    }

    pub async fn press_enter(&mut self) {
        for step in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": step, "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13 });
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

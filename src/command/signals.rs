//! SIGINT, SIGTERM and SIGHUP ask for a clean stop. After one, SIGINT or SIGTERM exits at once.

use std::io;

use tokio::sync::watch;

use super::terminal::Terminal;

#[derive(Clone)]
pub struct Signals(watch::Receiver<bool>);

impl Signals {
    pub fn listen(terminal: &Terminal) -> io::Result<Self> {
        let mut next = subscribe()?;
        let hangup = hangup()?;
        let (stop, stopped) = watch::channel(false);
        let terminal = terminal.clone();
        tokio::task::spawn_local(async move {
            // A closing terminal can send SIGHUP twice, so that one is never a second signal.
            tokio::select! {
                _ = next() => {}
                () = hangup => {}
            }
            stop.send_replace(true);
            terminal.say("stopping; a second signal exits at once");
            let number = next().await;
            terminal.hide_bar();
            std::process::exit(128 + number);
        });
        Ok(Self(stopped))
    }

    pub fn have_come(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn first(&self) {
        let _ = self.0.clone().wait_for(|stopped| *stopped).await;
    }

    pub async fn first_and(&self, pause: std::time::Duration) {
        self.first().await;
        tokio::time::sleep(pause).await;
    }
}

/// Gives a function that waits for the next signal, and returns its number.
#[cfg(unix)]
fn subscribe() -> io::Result<impl AsyncFnMut() -> i32 + 'static> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt().as_raw_value(),
            _ = terminate.recv() => SignalKind::terminate().as_raw_value(),
        }
    })
}

/// Ends at SIGHUP, unless the process was started with that ignored, as by `nohup`.
#[cfg(unix)]
fn hangup() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let is_ignored = match std::fs::read_to_string("/proc/self/status") {
        Ok(status) => (status.lines())
            .filter_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok())
            .any(|mask| mask >> (SignalKind::hangup().as_raw_value() - 1) & 1 == 1),
        // Without `/proc` it takes unsafe code to ask. Under `nohup`, standard error is no terminal.
        Err(_) => !io::IsTerminal::is_terminal(&io::stderr()),
    };
    let hangups = (!is_ignored)
        .then(|| signal(SignalKind::hangup()))
        .transpose()?;
    Ok(async {
        match hangups {
            Some(mut hangups) => _ = hangups.recv().await,
            None => std::future::pending().await,
        }
    })
}

#[cfg(windows)]
fn hangup() -> io::Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}

#[cfg(windows)]
fn subscribe() -> io::Result<impl AsyncFnMut() -> i32 + 'static> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || interrupt.recv().await.map_or(2, |()| 2))
}

//! SIGINT and SIGTERM: the first asks for a clean stop, and the second exits at once.

use std::io;

use tokio::sync::watch;

use super::Terminal;

#[derive(Clone)]
pub struct Signals(watch::Receiver<bool>);

impl Signals {
    pub fn listen(terminal: &Terminal) -> io::Result<Self> {
        let mut next = subscribe()?;
        let (stop, stopped) = watch::channel(false);
        let terminal = terminal.clone();
        tokio::task::spawn_local(async move {
            next().await;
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

#[cfg(windows)]
fn subscribe() -> io::Result<impl AsyncFnMut() -> i32 + 'static> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || interrupt.recv().await.map_or(2, |()| 2))
}

//! Standard error: logs, messages, and a progress bar that makes way for them.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use console::Term;
use gatherer::Time;
use gatherer::flow::Report;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use super::arguments::{LogFormat, Run};
use super::screen::Screen;

/// Without a warning for each retry of a failed output, whose cause ends the run anyway, and with
/// what operators do.
const RUN_LOG: &str = "warn,gatherer_actors::listener=error,gatherer::service=info";
/// A subcommand says what it did, so the engine need not.
const OTHER_LOG: &str = "warn,gatherer_actors=error";
const KNOWN_LENGTH: &str = "{wide_bar} {bytes}/{total_bytes}, {eta} left · {msg}";
const UNKNOWN_LENGTH: &str = "{spinner} {bytes} in {elapsed} · {msg}";

#[derive(Clone)]
pub struct Terminal {
    bar: ProgressBar,
    colored: bool,
    format: LogFormat,
}

impl Terminal {
    /// Sends the logs here.
    pub fn start(run: Option<&Run>) -> Self {
        let (format, default_log) = match run {
            Some(arguments) => (arguments.log_format, RUN_LOG),
            None => (LogFormat::Text, OTHER_LOG),
        };
        let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let terminal = Self {
            bar: ProgressBar::hidden(),
            colored: io::stderr().is_terminal() && !no_color && format == LogFormat::Text,
            format,
        };
        let filter = EnvFilter::try_from_env("GATHERER_LOG").unwrap_or_else(|_| default_log.into());
        let writer = terminal.clone();
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_target(false)
            .with_ansi(terminal.colored)
            .with_writer(move || writer.clone())
            .log_internal_errors(false);
        // The brokers' clients log what they send, passwords included.
        let own = filter_fn(|event| event.target().starts_with("gatherer"));
        match format {
            LogFormat::Text => logs.finish().with(own).init(),
            LogFormat::Json => logs
                .json()
                .flatten_event(true)
                .with_current_span(false)
                .finish()
                .with(own)
                .init(),
        }
        terminal
    }

    pub fn say(&self, line: impl Display) {
        self.tell(Level::INFO, "", line);
    }

    pub fn error(&self, cause: impl Display) {
        self.tell(Level::ERROR, "error: ", cause);
    }

    /// What the command says is not subject to the log's filter, but has the log's form.
    fn tell(&self, level: Level, prefix: &str, text: impl Display) {
        let line = match self.format {
            LogFormat::Text => format!("{prefix}{text}"),
            LogFormat::Json => serde_json::json!({
                "timestamp": Time::from(chrono::Utc::now()).to_string(),
                "level": level.as_str(),
                "message": text.to_string(),
            })
            .to_string(),
        };
        // There is nowhere to report that standard error is closed, and it must not stop the run.
        let _ = self.clone().write_all(format!("{line}\n").as_bytes());
    }

    pub fn report(&self, level: Level, report: &Report) {
        if report.is_empty() {
            return;
        }
        if self.colored {
            self.tell(level, "", report.colored());
        } else {
            self.tell(level, "", report);
        }
    }

    /// Runs something that writes to the screen.
    pub fn without_bar<R>(&self, write: impl FnOnce() -> R) -> R {
        self.bar.suspend(write)
    }

    pub fn show_bar(&self, length: Option<u64>) {
        let template = length.map_or(UNKNOWN_LENGTH, |_| KNOWN_LENGTH);
        let screen = Term::buffered_stderr();
        if screen.is_term()
            && !console::is_dumb()
            && self.format == LogFormat::Text
            && let Ok(style) = ProgressStyle::with_template(template)
        {
            self.bar.set_style(style);
            self.bar.set_length(length.unwrap_or_default());
            self.show_progress(0, 0);
            self.bar
                .set_draw_target(ProgressDrawTarget::term_like_with_hz(
                    Box::new(Screen(screen)),
                    20,
                ));
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
    }

    pub fn show_progress(&self, bytes: u64, messages: u64) {
        self.bar.set_position(bytes);
        self.show_status(counted(messages, "message"));
    }

    pub fn show_status(&self, status: String) {
        self.bar.set_message(status);
    }

    pub fn hide_bar(&self) {
        self.bar.finish_and_clear();
    }
}

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.without_bar(|| io::stderr().write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// As in `1 message` and `2,000 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count))
}

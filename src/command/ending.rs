//! What becomes of open groups once the input has ended.

use std::time::Duration;

use gatherer::Engine;

use super::arguments::{AtEnd, Run};
use super::failure::Failure;
use super::running::Running;
use super::signals::Signals;
use super::terminal::Terminal;

/// The system's clock can be set while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// For a deadline that has passed, and waits for a call or a queue.
const SHORTEST_SLEEP: Duration = Duration::from_millis(10);

pub struct Ending<'a> {
    pub arguments: &'a Run,
    pub engine: &'a Engine,
    pub running: &'a Running,
    /// How many `call` steps the flow has.
    pub calls: usize,
    /// Whether a window waits for the end of the input.
    pub awaits_end: bool,
    pub signals: &'a Signals,
    pub terminal: &'a Terminal,
}

impl Ending<'_> {
    pub async fn as_asked(&self) -> Result<(), Failure> {
        if self.signals.have_come() {
            return self.by_default().await;
        }
        if let Some(until) = self.arguments.until {
            self.running.advance_to(until).await?;
        }
        match self.arguments.at_end {
            Some(AtEnd::Keep) => return self.end_input().await,
            Some(AtEnd::Flush) => return Ok(self.running.flush().await?),
            Some(AtEnd::Wait) => tokio::select! {
                waited = self.wait_out() => waited?,
                () = self.signals.first() => {}
            },
            None if self.arguments.state.is_some() => self.end_input().await?,
            None => {}
        }
        self.by_default().await
    }

    pub async fn by_default(&self) -> Result<(), Failure> {
        if self.arguments.state.is_none() {
            self.running.flush().await?;
        }
        Ok(())
    }

    /// A flush does this too, once the earlier steps have given up what they hold.
    async fn end_input(&self) -> Result<(), Failure> {
        if self.awaits_end {
            self.running.end_input().await?;
        }
        Ok(())
    }

    /// Timers can give items to windows, and windows can start timers.
    async fn wait_out(&self) -> Result<(), Failure> {
        self.wait_for_timers().await?;
        self.end_input().await?;
        self.wait_for_timers().await
    }

    /// A timer can start a call, and its reply a timer, but only for a later step.
    async fn wait_for_timers(&self) -> Result<(), Failure> {
        if self.arguments.replay {
            return Ok(self.running.advance_past_deadlines().await?);
        }
        for _ in 0..self.calls {
            self.run_timers_out().await?;
            self.running.await_calls().await?;
        }
        self.run_timers_out().await
    }

    async fn run_timers_out(&self) -> Result<(), Failure> {
        while let Some(deadline) = self.running.next_deadline().await? {
            (self.terminal).show_status(format!("waiting for a timer at {deadline}"));
            let left = deadline.since(self.engine.now());
            tokio::time::sleep(left.clamp(SHORTEST_SLEEP, LONGEST_SLEEP)).await;
        }
        Ok(())
    }
}

//! `gatherer run`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use gatherer::connectors::Source;
use gatherer::flow::{Flow, Tally};
use gatherer::{Engine, Stats, operator};
use tracing::Level;

use super::arguments::Run;
use super::ending::Ending;
use super::failure::Failure;
use super::inflow::Inflow;
use super::intake::IN_FLIGHT;
use super::outputs::Outputs;
use super::running::{Running, runtime};
use super::signals::Signals;
use super::summary::{self, DeadLetters};
use super::terminal::{Terminal, counted};

/// The state belongs to the directory, whatever the flow file is called.
const CHAIN: &str = "flow";
/// A slow reader is waited for. Only a second signal gives up on it.
const GRACE: Duration = Duration::MAX;
/// A flow that uses the network has been drained before the shutdown, or its `--grace` is over.
const GRACE_AFTER_DRAINING: Duration = Duration::from_secs(1);

pub fn run(arguments: &Run, terminal: &Terminal) -> Result<(), Failure> {
    let mut flow = Flow::load(&arguments.flow).map_err(Failure::Flow)?;
    terminal.report(Level::WARN, &flow.run_warnings());
    if arguments.replay {
        flow = flow.replayed();
    }
    summary::check_fail_on(&arguments.fail_on, &flow)?;
    let calls = flow.open_calls().map_err(Failure::call)?;
    #[cfg(feature = "cluster")]
    if flow.cluster().is_some() || arguments.worker.is_some() {
        return super::worker::run(arguments, flow, terminal);
    }
    if calls > 0 && arguments.replay {
        return Err(Failure::call(
            "--replay cannot run a `call` step, whose replies take real time",
        ));
    }
    let mut inflow = Inflow::open(&flow, arguments)?;
    inflow.awaits_end =
        !arguments.follow && super::files::are_named(&inflow.sources) && flow.read_whole_files();
    let outputs = Outputs::open(&flow, arguments, &inflow.sources, terminal)?;
    let runtime = runtime()?;
    let work = work(arguments, (&flow, calls), inflow, outputs, terminal);
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    terminal.hide_bar();
    outcome
}

async fn start(
    arguments: &Run,
    flow: &Flow,
    inflow: &Inflow,
    outputs: &mut Outputs,
    grace: Duration,
) -> Result<(Engine, Running, Tally), Failure> {
    let builder = arguments.engine().shutdown_grace(grace);
    let engine = match &arguments.state {
        Some(directory) => builder.open(directory)?,
        None => builder.in_memory(),
    };
    let (chain, tally) = flow.chain(CHAIN);
    let chain = match flow.input().connector() {
        Some(_) => chain,
        None => chain.in_flight_bytes(usize::MAX),
    };
    let chain = chain.in_flight(IN_FLIGHT).keep_at_shutdown();
    let mut chain = outputs.attach(chain);
    for step in &arguments.abandon {
        chain = chain.abandon(step);
    }
    let chain = chain.wait_for(&inflow.progress);
    let running = chain.start(&engine).await?;
    running.complete_groups_when_full(flow.destinations());
    operator::remember(&engine, CHAIN, flow).await?;
    Ok((engine, running, tally))
}

async fn work(
    arguments: &Run,
    (flow, calls): (&Flow, usize),
    mut inflow: Inflow,
    mut outputs: Outputs,
    terminal: &Terminal,
) -> Result<(), Failure> {
    let signals = &Signals::listen(terminal).map_err(Failure::running)?;
    #[cfg(feature = "http")]
    let mut console = super::serving::Console::listen(arguments, terminal)?;
    tokio::select! {
        biased;
        verified = super::outputs::verify(flow) => verified?,
        () = signals.first() => return Ok(()),
    }
    let is_remote = calls > 0 || outputs.has_remote();
    let grace = if is_remote {
        GRACE_AFTER_DRAINING
    } else {
        GRACE
    };
    let (engine, running, tally) = &start(arguments, flow, &inflow, &mut outputs, grace).await?;
    #[cfg(feature = "http")]
    {
        let input = inflow.readiness();
        let controls = operator::Operator::of_flow(flow, running, tally).with_input(input.clone());
        let is_connected = move || input.as_ref().is_none_or(|it| it.is_ready());
        console.attach(arguments, controls, signals, is_connected)?;
    }
    let sources = &inflow.sources;
    // Only input with a known end is sure to reach the closing tally.
    if arguments.follow || sources.is_empty() || sources.iter().any(|it| it.length().is_none()) {
        tokio::spawn(summary::warn_of_absent_paths(tally.clone()));
        outputs.warn_of_absent_columns();
    }
    let is_typed = io::stdin().is_terminal() && sources.iter().any(|it| it.path().is_none());
    if !is_typed && !sources.is_empty() {
        let length: Option<_> = sources.iter().map(Source::length).sum();
        terminal.show_bar(length.filter(|_| !arguments.follow));
    }
    let ending = Ending {
        arguments,
        engine,
        running,
        calls,
        awaits_end: inflow.awaits_end,
        signals,
        terminal,
    };

    let durable = arguments.state.is_some();
    let mut letters = DeadLetters::default();
    let steps = async {
        if let Some(earlier) = letters.news(running).await? {
            tracing::warn!("the state holds what earlier runs left: {earlier}");
        }
        outputs.recover(running).await?;
        let taken = inflow
            .run(arguments, (engine, running, &outputs), signals, terminal)
            .await;
        let ended = match taken {
            Ok(()) => ending.as_asked().await,
            // Groups in memory would otherwise be lost along with the rest of the input.
            Err(_) => ending.by_default().await,
        };
        // A shutdown would leave records in the store if their output were pausing to retry.
        taken.and(ended).and(outputs.drain(running).await)?;
        if outputs.has_remote() {
            // A record leaves the backlog before its dead letter is stored, and so can be reported.
            engine.settle().await?;
        }
        Ok(())
    };
    let worked = tokio::select! {
        worked = steps => worked,
        () = outputs.failure() => outputs.check(),
        () = signals.first_and(drain_time(arguments)), if is_remote => {
            let left = left_over(&running.stats().await?, durable);
            if durable {
                tracing::warn!("--grace is over; this waits for the next run: {left}");
                Ok(())
            } else {
                Err(Failure::Running(format!("--grace is over; without --state, this is lost: {left}")))
            }
        }
    };
    let stats = async {
        worked?;
        match letters.news(running).await? {
            // Stored dead letters can be replayed, so they do not fail a run that was told to stop.
            Some(letters) if durable && signals.have_come() => tracing::warn!("{letters}"),
            Some(letters) => return Err(Failure::Running(letters)),
            None => {}
        }
        Ok(running.stats().await?)
    };
    let stats = stats.await;

    inflow.stop().await;
    let closed = engine.shutdown().await.map_err(Failure::from);
    let messages = inflow.outcome().await;
    terminal.hide_bar();
    // After a failure the counts may include what was never committed or written.
    let (messages, stats) = (messages?, stats?);
    outputs.check().and(closed)?;
    terminal.say(summary::tally(
        messages,
        tally,
        &stats,
        durable.then_some(flow),
    ));
    outputs.absent_columns().for_each(|it| terminal.say(it));
    outputs.check_fit()?;
    summary::fail_on(&arguments.fail_on, tally)
}

/// The end of `--grace` is kept for the engine's shutdown.
fn drain_time(arguments: &Run) -> Duration {
    let grace = arguments.grace();
    grace.saturating_sub(GRACE_AFTER_DRAINING).max(grace / 2)
}

/// What the outputs and calls have not finished, and the groups that end with the process.
fn left_over(stats: &Stats, durable: bool) -> String {
    let records = (stats.listeners.iter().filter(|it| it.backlog > 0))
        .map(|it| format!("{} for `{}`", counted(it.backlog as u64, "record"), it.name));
    let messages = (stats
        .steps
        .iter()
        .filter(|it| !durable && it.open_items + it.queued > 0))
    .map(|it| {
        format!(
            "{} in `{}`",
            counted(it.open_items + it.queued, "message"),
            it.name
        )
    });
    let left = Vec::from_iter(records.chain(messages));
    if left.is_empty() {
        return "no record".into();
    }
    left.join(", ")
}

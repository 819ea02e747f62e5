//! `gatherer run`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use gatherer::connectors::Source;
use gatherer::flow::{Addressed, Flow, Intake, Tally};
use gatherer::{Engine, EngineBuilder, Handle, Stats, operator};

use super::arguments::Run;
use super::ending::Ending;
use super::intake::{IN_FLIGHT, Pump};
use super::outputs::Outputs;
use super::reading::{Job, Reading};
use super::signals::Signals;
use super::summary::{self, DeadLetters};
use super::{Failure, Terminal, files};

/// The state belongs to the directory, whatever the flow file is called.
const CHAIN: &str = "flow";
/// A slow reader is waited for. Only a second signal gives up on it.
const GRACE: Duration = Duration::MAX;

pub type Running = Handle<Intake, Addressed>;

pub fn run(arguments: &Run, terminal: &Terminal) -> Result<(), Failure> {
    let flow = super::load(&arguments.flow, terminal)?;
    summary::check_fail_on(&arguments.fail_on, &flow)?;
    let sources = files::sources(&arguments.inputs)?;
    let outputs = Outputs::open(&flow, arguments, &sources, terminal)?;
    let runtime = super::runtime()?;
    let work = work(arguments, &flow, sources, outputs, terminal);
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    terminal.hide_bar();
    outcome
}

async fn start(
    arguments: &Run,
    flow: &Flow,
    outputs: &mut Outputs,
) -> Result<(Engine, Running, Tally), Failure> {
    let builder = Engine::builder().shutdown_grace(GRACE);
    let builder = (arguments.max_store_size.into_iter()).fold(builder, EngineBuilder::store_limit);
    let engine = match &arguments.state {
        Some(directory) => builder.open(directory)?,
        None => builder.in_memory(),
    };
    let (chain, tally) = flow.chain(CHAIN);
    let mut chain = outputs.attach(chain.in_flight(IN_FLIGHT).keep_at_shutdown());
    for step in &arguments.abandon {
        chain = chain.abandon(step);
    }
    if arguments.replay {
        chain = chain.replay(Intake::time);
    }
    let running = chain.start(&engine).await?;
    operator::remember(&engine, CHAIN, flow).await?;
    Ok((engine, running, tally))
}

async fn work(
    arguments: &Run,
    flow: &Flow,
    sources: Vec<Source>,
    mut outputs: Outputs,
    terminal: &Terminal,
) -> Result<(), Failure> {
    let signals = &Signals::listen(terminal).map_err(Failure::running)?;
    #[cfg(feature = "http")]
    let mut console = super::serving::Console::listen(arguments, terminal)?;
    let (engine, running, tally) = &start(arguments, flow, &mut outputs).await?;
    #[cfg(feature = "http")]
    console.attach(arguments, (flow, running, tally), signals)?;
    let is_typed = io::stdin().is_terminal() && sources.iter().any(|it| it.path().is_none());
    if !is_typed {
        terminal.show_bar(sources.iter().map(Source::length).sum());
    }
    let ending = Ending {
        arguments,
        engine,
        running,
        signals,
        terminal,
    };

    // These outlive the steps, which are cancelled when an output fails.
    let (mut pump, mut stats) = (None, Stats::default());
    let steps = async {
        let mut letters = DeadLetters::default();
        if let Some(earlier) = letters.news(running).await? {
            tracing::warn!("the state holds what earlier runs left: {earlier}");
        }
        outputs.recover(running).await?;
        let jobs = Job::plan(sources, running).await?;
        let reading = Reading::start(jobs, flow.input().clone(), arguments.max_message_size);
        let reading = reading.map_err(Failure::running)?;
        let pump = pump.insert(Pump::new(reading, running, terminal));
        pump.run(running, &outputs, signals).await?;
        if let Err(failure) = pump.outcome() {
            // Groups in memory would otherwise be lost along with the rest of the input.
            let _ = ending.by_default().await;
            return Err(failure);
        }
        ending.as_asked().await?;
        // A shutdown would leave them in the store if their sink were pausing to retry.
        outputs.catch_up(running).await?;
        stats = running.stats().await?;
        let letters = letters.news(running).await?;
        letters.map_or(Ok(()), |letters| Err(Failure::Running(letters)))
    };
    let worked = tokio::select! {
        worked = steps => worked,
        () = outputs.failure() => outputs.check(),
    };

    if let Some(pump) = &mut pump {
        pump.stop().await;
    }
    let closed = engine.shutdown().await.map_err(Failure::from);
    let (mut taken, mut messages) = (Ok(()), 0);
    if let Some(pump) = &mut pump {
        pump.await_answers().await;
        (taken, messages) = (pump.outcome(), pump.messages);
    }
    terminal.hide_bar();
    // After a failure the counts may include what was never committed or written.
    taken.and(worked).and(outputs.check()).and(closed)?;
    let durable = arguments.state.is_some();
    terminal.say(summary::tally(messages, tally, &stats, durable));
    summary::fail_on(&arguments.fail_on, tally)
}

//! `--console`: the run's metrics, health, API and page.

use gatherer::connectors::{Secret, Tls};
use gatherer::operator::Controls;
use gatherer::service::Service;

use super::arguments::{Run, TOKEN};
use super::failure::Failure;
use super::signals::Signals;
use super::terminal::Terminal;

pub fn token() -> Option<Secret> {
    std::env::var_os(TOKEN).map(|_| Secret::env(TOKEN))
}

pub struct Console<C>(Option<Service<C>>);

impl<C: Controls + 'static> Console<C> {
    /// Listens before the state is loaded, so that a long recovery is not taken for a dead process.
    pub fn listen(arguments: &Run, terminal: &Terminal) -> Result<Self, Failure> {
        let Some(address) = arguments.console else {
            return Ok(Self(None));
        };
        // Anywhere but on loopback, the variable is needed.
        let needed = (!address.ip().is_loopback()).then(|| Secret::env(TOKEN));
        let mut tls = Tls::default();
        tls.identity = (arguments.console_certificate.clone()).zip(arguments.console_key.clone());
        let service = Service::listen_with_tls(address, needed.or_else(token), &tls);
        let service = service.map_err(|cause| Failure::Call(format!("--console: {cause}")))?;
        terminal.say(format_args!("console at {}", service.url()));
        Ok(Self(Some(service)))
    }

    pub fn attach(
        &mut self,
        arguments: &Run,
        controls: C,
        signals: &Signals,
        is_connected: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<(), Failure> {
        let Some(service) = &mut self.0 else {
            return Ok(());
        };
        if let Some(directory) = &arguments.state {
            service.announce(directory).map_err(Failure::running)?;
        }
        let signals = signals.clone();
        service.ready_while(move || !signals.have_come());
        service.connected_while(is_connected);
        service.attach(controls);
        Ok(())
    }
}

//! Random flows under random batches, clock jumps, restarts, store failures and failing listeners.

use fastrand::Rng;
use proptest::prelude::{ProptestConfig, Strategy, any};
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::disk::{Disk, Fault};
use crate::support::plan::{Event, Plan};
use crate::support::seeds;
use crate::support::trial::Trial;

#[test]
fn every_input_leaves_once_and_where_the_model_says() {
    let mut runner = TestRunner::new(ProptestConfig {
        cases: seeds(40).count() as u32,
        rng_seed: RngSeed::Fixed(seeds(40).start),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // A failure shrinks to the fewest steps and inputs that still show it.
    let cases = (any::<u64>().no_shrink(), 1..=6usize, 1..200u32);
    let result = runner.run(&cases, |(seed, steps, inputs)| {
        let mut random = Rng::with_seed(seed);
        let disk = (seed % 4 > 0).then(Disk::default);
        let faults = [
            Fault::Error,
            Fault::PowerCutBeforeSync,
            Fault::PowerCutAfterSync,
        ];
        if let Some(disk) = &disk {
            disk.fail_at(random.usize(..400), random.choice(faults).unwrap());
        }
        let mut plan = Plan::random(&mut random);
        plan.steps.truncate(steps);
        let trial = Trial {
            plan,
            events: Event::schedule(&mut random, inputs),
            disk,
            restarts: 0.2,
            nacks: 0.2,
            seed,
        };
        runtime.block_on(trial.check(&format!("seed {seed}")));
        Ok(())
    });
    result.unwrap();
}

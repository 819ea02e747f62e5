//! Random flows under random batches, clock jumps, restarts, store failures and failing listeners.

use fastrand::Rng;

use crate::support::disk::{Disk, Fault};
use crate::support::plan::{Event, Plan};
use crate::support::seeds;
use crate::support::trial::Trial;

#[tokio::test]
async fn every_input_leaves_once_and_where_the_model_says() {
    for seed in seeds(40) {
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
        let trial = Trial {
            plan: Plan::random(&mut random),
            events: Event::schedule(&mut random, 100),
            disk,
            restarts: 0.2,
            nacks: 0.2,
            seed,
        };
        trial.check(&format!("seed {seed}")).await;
    }
}

//! Stops without a shutdown in the middle of a group, and finishes the group in the next run.

use std::path::Path;

use gatherer::{Aggregator, Engine, Error, Handle, Release};

type Words = Handle<String, Release<(), Vec<String>>>;

async fn start(state: &Path) -> Result<(Engine, Words), Error> {
    let engine = Engine::open(state)?;
    let words = Aggregator::batches("words")
        .max_size(3)
        .on_complete(|words| async move { Ok::<_, Error>(words.body.join(" ")) })
        .start(&engine)
        .await?;
    Ok((engine, words))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = tempfile::tempdir()?;

    let (engine, words) = start(state.path()).await?;
    words.send("nothing".into()).await?;
    words.send("is".into()).await?;
    drop((engine, words));
    println!("stopped with two of three words");

    let (engine, words) = start(state.path()).await?;
    let sentence: String = words.send("lost".into()).await?.route().await?;
    println!("after the restart: {sentence}");
    assert_eq!(sentence, "nothing is lost");

    Ok(engine.shutdown().await?)
}

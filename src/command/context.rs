//! What the thread that reads the inputs works with.

use gatherer::Engine;
use gatherer::flow::Input;

use super::bookmarks::Bookmarks;

pub struct Context {
    pub input: Input,
    pub limit: usize,
    pub engine: Engine,
    pub bookmarks: Bookmarks,
}

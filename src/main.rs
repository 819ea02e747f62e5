//! The `gatherer` command.

mod command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Keep full pages with their thread. Most blocks are freed by another thread than the one that
    // allocated them, and that is slow on a page that mimalloc has abandoned.
    mimalloc::option_set(mimalloc::sys::mi_option_page_full_retain, -1);
    command::main()
}

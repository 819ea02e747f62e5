//! The `gatherer` command.

mod command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Most blocks are freed by another thread than made them, which is slow on an abandoned page.
    mimalloc::option_set(mimalloc::sys::mi_option_page_full_retain, -1);
    command::main()
}

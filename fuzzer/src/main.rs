//! The `cgfuzz` binary. Its modules are declared in `lib.rs`.

fn main() -> std::process::ExitCode {
    cgfuzz::main()
}

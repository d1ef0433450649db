//! `cgfuzz run`: fuzzes a target, and triages what is found.

use anyhow::Result;
use cgfuzz_triage::cli::sync::SyncOptions;
use cgfuzz_triage::cli::{print, print_json};
use cgfuzz_triage::gate::Exit;

use super::fuzz::{OutputOptions, fuzz};
use crate::front::flags::ProgramFlags;

/// Fuzz a target, and triage what is found
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz run --target parser.c --time 10m                   build a harness or a main, and fuzz it
  cgfuzz run --target ./tool --seeds samples -- --check @@  @@ stands for the input file
  cgfuzz run --target ./fuzz --time 1h --workers auto --fail-on new --json")]
pub struct Args {
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    pub(super) program: ProgramFlags,
    #[command(flatten)]
    sync: SyncOptions,
}

pub fn run(args: Args) -> Result<Exit> {
    let (program, search) = args.program.into_options();
    fuzz(
        search,
        args.sync,
        &args.output,
        |search, console| program.open(search, console),
        |_, judged, _| {
            if args.output.json {
                print_json(&judged.json())
            } else {
                print(&format!("{}\n\n{}", judged.statistics, judged.table()))
            }
        },
    )
}

#[test]
fn every_option_of_run_is_a_key_of_the_configuration() {
    use clap::Args as _;
    let run = Args::augment_args(clap::Command::new("run"));
    let keys = crate::front::toml::keys::Keys::<ProgramFlags>::new();
    let options = run.get_arguments().filter_map(clap::Arg::get_long);
    let of_the_job: Vec<_> = options.filter(|option| !keys.has(option)).collect();
    assert_eq!(
        of_the_job.join(" "),
        "crashes stats json sync instance-credentials sync-interval sync-timeout machine"
    );
}

//! `cgfuzz man`: prints the manual page, which holds every command.

use std::io::Write;

use anyhow::Result;
use cgfuzz_triage::cli::{print, print_json};
use clap::CommandFactory;
use clap_mangen::Man;

/// Print the manual page
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz man | man -l -
  cgfuzz man > ~/.local/share/man/man1/cgfuzz.1")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Escapes text for roff, so that its lines and columns stay as they are.
fn verbatim(text: &str) -> String {
    let lines = text.lines().map(|line| {
        format!(
            "\\&{}\n",
            line.replace('\\', "\\e")
                .replace('-', "\\-")
                .replace('\'', "\\(aq")
        )
    });
    format!(".PP\n.nf\n{}.fi\n", lines.collect::<Vec<_>>().concat())
}

fn page() -> Result<String> {
    let mut command = super::Command::command().disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    let start = command.get_after_help().map(ToString::to_string);
    let description = verbatim(&start.unwrap_or_default());
    write!(page, ".SH DESCRIPTION\n{description}")?;
    for subcommand in command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
    {
        writeln!(
            page,
            ".SH \"CGFUZZ {}\"",
            subcommand.get_name().to_uppercase()
        )?;
        // A command without options of its own, such as `cc`, has a help text that says it all.
        if subcommand
            .get_arguments()
            .all(|option| option.get_id() == "help")
        {
            page.extend(verbatim(&subcommand.clone().render_long_help().to_string()).bytes());
            continue;
        }
        let man = Man::new(subcommand.clone());
        let mut parts = Vec::new();
        man.render_description_section(&mut parts)?;
        man.render_options_section(&mut parts)?;
        let parts = String::from_utf8(parts)?.replace(".SH DESCRIPTION\n", "");
        page.extend(parts.replace("\n.SH ", "\n.SS ").bytes());
        if let Some(examples) = subcommand.get_after_help() {
            page.extend(verbatim(&examples.to_string()).bytes());
        }
    }
    Ok(String::from_utf8(page)?)
}

pub fn run(args: &Args) -> Result<()> {
    let page = page()?;
    if args.json {
        print_json(&serde_json::json!({"format": 1, "page": page}))
    } else {
        print(&page)
    }
}

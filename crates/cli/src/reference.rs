//! Holds `docs/cli.md` to what `--help` says.

use clap::{Arg, Command, CommandFactory};

/// One argument, as a row of a table.
fn row(arg: &Arg) -> String {
    let mut name: Vec<String> =
        arg.get_long().map(|long| format!("--{long}")).into_iter().collect();
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        name.extend(arg.get_value_names().unwrap_or_default().iter().map(ToString::to_string));
        let choices: Vec<String> = arg
            .get_possible_values()
            .iter()
            .map(|value| format!("`{}`", value.get_name()))
            .collect();
        if !choices.is_empty() {
            help += &format!(" ({})", choices.join(", "));
        }
        if let Some(value) = arg.get_default_values().first() {
            help += &format!(" [default: {}]", value.display());
        }
        if let Some(variable) = arg.get_env() {
            help += &format!(" [variable: {}]", variable.display());
        }
    }
    format!("| `{}` | {help} |\n", name.join(" "))
}

/// The commands that can be run, with their full names, such as `bench comm`.
fn commands() -> Vec<(String, Command)> {
    let mut root =
        crate::args::Cli::command().disable_help_subcommand(true).disable_help_flag(true);
    // This gives each command the global flags.
    root.build();
    let mut commands = Vec::new();
    for command in root.get_subcommands() {
        if !command.has_subcommands() {
            commands.push((command.get_name().to_owned(), command.clone()));
        }
        for inner in command.get_subcommands() {
            commands.push((format!("{} {}", command.get_name(), inner.get_name()), inner.clone()));
        }
    }
    commands
}

/// A list of the commands, and then a section for each that has all its flags.
fn reference() -> String {
    let mut list = String::from(
        "# Commands and flags\n\nThis is what `--help` says.\n\n| Command | Purpose |\n| --- | --- |\n",
    );
    let mut sections = String::new();
    for (name, command) in commands() {
        let (anchor, about) = (name.replace(' ', "-"), command.get_about().unwrap());
        list += &format!("| [`overhand {name}`](#{anchor}) | {about} |\n");
        sections += &format!("\n## {name}\n\n| Argument | Meaning |\n| --- | --- |\n");
        sections.extend(command.get_arguments().filter(|arg| !arg.is_hide_set()).map(row));
    }
    list + &sections
}

#[test]
fn the_reference_says_what_help_does() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/cli.md");
    if std::env::var_os("OVERHAND_WRITE_DOCS").is_some() {
        std::fs::write(path, reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == reference(),
        "run this test with OVERHAND_WRITE_DOCS=1"
    );
}

#[test]
fn the_examples_in_help_are_accepted() {
    let root = crate::args::Cli::command();
    let texts = Vec::from_iter(
        root.get_subcommands()
            .chain([&root])
            .filter_map(|command| Some(command.get_after_help()?.to_string())),
    );
    let examples = texts
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| line.starts_with("  overhand ") && !line.contains(" help "));
    let parsed = examples.map(|line| {
        root.clone()
            .try_get_matches_from(line.split_whitespace())
            .unwrap_or_else(|error| panic!("{line}: {error}"))
    });
    assert!(parsed.count() > 10);
}

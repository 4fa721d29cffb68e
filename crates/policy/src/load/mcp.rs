//! The `mcp` backend.

use regex::{Regex, RegexSet};
use serde_json::Value;

use super::Sources;
use crate::backend::{Access, Backend};
use crate::mcp::{McpSettings, Pins};
use crate::source::{Fields, Kind, Mistake, Node, Report};

pub(super) fn settings(fields: &Fields, sources: &Sources<'_>, report: &mut Report) -> McpSettings {
    let (own, other) = if fields.get("command").is_some() {
        ("command", ["url", "headers"])
    } else {
        ("url", ["command", "env"])
    };
    if fields.get(own).is_none() {
        report.error(Mistake::new(&fields.span, "an `mcp` backend needs a `command` or a `url`"));
    }
    for (key, node) in other.iter().filter_map(|key| Some((key, fields.get(key)?))) {
        report.error(node.mistake(format!("a server with a `{own}` has no `{key}`")));
    }
    let folder = sources.folder();
    let errors = fields.section("errors", &["failed", "missing"], report);
    McpSettings {
        command: fields.read("command", report, command).unwrap_or_default(),
        folder: folder.into(),
        pins: fields.read("pins", report, |node| {
            let file = folder.join(node.words()?);
            let help = "`checkrein pins accept --all` writes it";
            let text = (sources.files)(&file)
                .map_err(|error| node.mistake(format!("this file cannot be read: {error}")).help(help))?;
            Pins::read(file, &text)
                .map_err(|error| node.mistake(format!("this is not a file of pins: {error}")))
        }),
        failed: errors.read("failed", report, patterns).unwrap_or_default(),
        missing: errors.read("missing", report, patterns).unwrap_or_default(),
    }
}

fn command(node: &Node) -> Result<Vec<String>, Mistake> {
    let is_one_string = matches!(node.kind, Kind::Scalar { .. }) && node.written().contains(' ');
    if is_one_string || node.one_or_many().is_empty() {
        return Err(node
            .mistake("a command is a list of the program and its arguments")
            .help("as in `[python3, server.py]`"));
    }
    node.one_or_many().iter().map(|word| word.text().map(String::from)).collect()
}

fn patterns(node: &Node) -> Result<RegexSet, Mistake> {
    let invalid = |node: &Node, error| node.mistake(format!("not a valid regular expression: {error}"));
    let each = node.one_or_many().iter().map(|item| {
        item.words()?;
        let text = item.text()?;
        Regex::new(text).map(|_| text).map_err(|error| invalid(item, error))
    });
    RegexSet::new(each.collect::<Result<Vec<_>, _>>()?).map_err(|error| invalid(node, error))
}

pub(super) fn overlay(fields: &Fields, access: &mut Access, report: &mut Report) {
    for (key, value) in fields.named("env", report) {
        if key.name().is_empty() || key.name().contains(['=', '\0']) {
            report.error(key.mistake("this is not a variable's name"));
        }
        access.env.extend(report.keep(value.text()).map(|text| (key.name().to_owned(), text.to_owned())));
    }
}

/// The accepted definition of the tool that `call` names, if its backend has pins.
pub(super) fn pinned<'b>(backend: &'b Backend, call: &Node) -> Result<Option<&'b Value>, Mistake> {
    let Some(pins) = backend.access.mcp().and_then(|settings| settings.pins.as_ref()) else {
        return Ok(None);
    };
    let name = call.text()?;
    pins.definitions.get(name).map(Some).ok_or_else(|| {
        let unknown = Mistake::unknown(
            &call.span,
            "pinned tool",
            call.written(),
            pins.definitions.keys().map(String::as_str),
        );
        let help = format!(
            "{}; `checkrein pins accept` pins a new one",
            unknown.help.as_deref().unwrap_or_default()
        );
        unknown.help(help)
    })
}

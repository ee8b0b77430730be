//! One field of a form, and its value as the API has it.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::dashboard::text;
use crate::values::Time;

pub(in crate::dashboard) struct Field {
    /// As in the API. A dot leads into an object.
    pub(super) name: &'static str,
    pub(super) label: &'static str,
    pub(super) kind: Kind,
    pub(super) hint: String,
    pub(super) example: &'static str,
    pub(super) is_required: bool,
    /// Values with their labels.
    pub(super) choices: Vec<(String, String)>,
    /// What it holds now.
    pub(super) text: String,
    /// In an edit: what is stored.
    pub(super) stored: Option<String>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(in crate::dashboard) enum Kind {
    Text,
    Url,
    Lines,
    Secret,
    Number,
    /// Texts with commas between them.
    List,
    Lifetime,
    Time,
    Check,
    File,
}

impl Field {
    pub(in crate::dashboard) fn new(name: &'static str, label: &'static str, kind: Kind) -> Self {
        let (hint, text, choices) = Default::default();
        Self { name, label, kind, hint, example: "", is_required: false, choices, text, stored: None }
    }

    pub(in crate::dashboard) fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub(in crate::dashboard) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub(in crate::dashboard) fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    pub(in crate::dashboard) fn holding(self, text: &str) -> Self {
        Self { text: text.to_owned(), ..self }
    }

    pub(in crate::dashboard) fn choices<T: Into<String>>(
        self,
        choices: impl IntoIterator<Item = (T, T)>,
    ) -> Self {
        Self {
            choices: choices.into_iter().map(|(value, label)| (value.into(), label.into())).collect(),
            ..self
        }
    }

    /// What was typed, as JSON. A fault continues a sentence that starts with the field's name.
    pub(super) fn value(&self, zone: &TimeZone) -> Result<Value, &'static str> {
        Ok(match (self.kind, self.text.trim()) {
            (Kind::Check, text) => json!(!text.is_empty()),
            (_, "") if self.is_required => return Err("is required"),
            (_, "") => Value::Null,
            (Kind::Number, text) => {
                json!(text.replace([',', ' '], "").parse::<u32>().map_err(|_| "must be a whole number")?)
            }
            (Kind::List, text) => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
            (Kind::Time, text) => {
                let time = text.parse::<DateTime>().and_then(|time| zone.to_timestamp(time));
                json!(time.ok().and_then(Time::checked).ok_or("must be a date with a time, from 1970 on")?)
            }
            (_, text) => json!(text),
        })
    }

    pub(super) fn shown(&self, value: &Value, zone: &TimeZone) -> String {
        match (self.kind, value) {
            (_, Value::Null | Value::Bool(false)) => String::new(),
            (Kind::Time, Value::String(text)) => {
                let time =
                    text.parse().map(|time| zone.to_datetime(time).strftime("%Y-%m-%dT%H:%M").to_string());
                time.unwrap_or_default()
            }
            (Kind::Lifetime, value) => value.as_i64().map(text::lifetime).unwrap_or_default(),
            (_, Value::Array(items)) => Vec::from_iter(items.iter().filter_map(Value::as_str)).join(", "),
            (_, Value::String(text)) => text.clone(),
            (_, other) => other.to_string(),
        }
    }

    pub(super) fn is_wide(&self) -> bool {
        matches!(self.kind, Kind::Url | Kind::Lines | Kind::Check | Kind::File)
    }

    pub(super) fn input_type(&self) -> &'static str {
        match self.kind {
            Kind::Secret => "password",
            Kind::Time => "datetime-local",
            Kind::File => "file",
            // Not `url`, which would refuse a bare `example.com`.
            _ => "text",
        }
    }
}

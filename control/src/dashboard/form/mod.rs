//! Forms. What is typed becomes a request of the API, and its problem comes back to the field that it names.

mod field;

use askama::Template;
use axum::http::StatusCode;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::text;
use super::viewer::{Viewer, encode};
use crate::Problem;
use crate::extract::{Body, parse_form, parse_object};
use crate::stats::question::zone;
pub(super) use field::{Field, Kind};

#[derive(Template)]
#[template(path = "form.html")]
pub(super) struct Form {
    submit: String,
    fields: Vec<Field>,
    /// How many of the fields are in sight. The others are shown on demand.
    in_sight: usize,
    /// What the script asks before it is sent.
    question: String,
    cancel: String,
    is_dangerous: bool,
    token: String,
    /// The one that its times are in.
    zone: TimeZone,
    is_sent: bool,
    problem: Option<Problem>,
}

impl Viewer {
    /// A form that holds what was typed into it, if it is being sent.
    pub(super) fn form(&self, submit: impl Into<String>, fields: impl IntoIterator<Item = Field>) -> Form {
        self.form_with_more(submit, fields, [])
    }

    pub(super) fn form_with_more(
        &self,
        submit: impl Into<String>,
        fields: impl IntoIterator<Item = Field>,
        more: impl IntoIterator<Item = Field>,
    ) -> Form {
        let mut form =
            Form { token: self.token.clone(), zone: self.zone.clone(), ..Form::new(submit, fields) };
        form.fields.extend(more);
        if let Some(typed) = &self.typed {
            form.is_sent = true;
            form.zone = typed.get("zone").and_then(|name| zone(name).ok()).unwrap_or(form.zone);
            form.fields
                .iter_mut()
                .for_each(|field| field.text = typed.get(field.name).cloned().unwrap_or_default());
        }
        form
    }

    /// A form that only asks whether to go on.
    pub(super) fn confirmation(&self, submit: impl Into<String>) -> Form {
        self.form(submit, []).dangerous()
    }
}

impl Form {
    pub(super) fn new(submit: impl Into<String>, fields: impl IntoIterator<Item = Field>) -> Self {
        let (fields, [question, cancel, token]) = (Vec::from_iter(fields), Default::default());
        Self {
            submit: submit.into(),
            in_sight: fields.len(),
            fields,
            question,
            cancel,
            is_dangerous: false,
            token,
            zone: TimeZone::UTC,
            is_sent: false,
            problem: None,
        }
    }

    /// Makes it an edit of something that the API showed.
    pub(super) fn editing(mut self, thing: &impl Serialize) -> Self {
        let thing = json!(thing);
        for field in &mut self.fields {
            let stored =
                field.shown(field.name.split('.').fold(&thing, |value, name| &value[name]), &self.zone);
            if !self.is_sent {
                field.text = stored.clone();
            }
            field.stored = Some(stored);
        }
        self
    }

    pub(super) fn dangerous(self) -> Self {
        Self { is_dangerous: true, ..self }
    }

    pub(super) fn asking(self, question: &str) -> Self {
        Self { question: question.to_owned(), ..self }
    }

    pub(super) fn cancel(self, back: &str) -> Self {
        Self { cancel: back.to_owned(), ..self }
    }

    pub(super) fn is_sent(&self) -> bool {
        self.is_sent
    }

    /// The body for a handler, if the form is being sent and can be read.
    pub(super) fn wish<T: DeserializeOwned>(&mut self) -> Option<Body<T>> {
        let wish = self.is_sent.then(|| parse_object(self.json()?.to_string().as_bytes()))?;
        self.accept(wish).map(Body)
    }

    /// The same for a handler that takes its options after `?`.
    pub(super) fn options<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let json = self.json()?;
        let pairs = json.as_object().into_iter().flatten().flat_map(|(name, value)| {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            values
                .iter()
                .map(|one| (name.as_str(), one.as_str().map_or_else(|| one.to_string(), String::from)))
        });
        parse_form(encode(pairs).as_bytes())
    }

    /// Keeps a problem, to show it.
    pub(super) fn accept<T>(&mut self, outcome: Result<T, Problem>) -> Option<T> {
        outcome.map_err(|problem| self.problem = Some(self.reworded(problem))).ok()
    }

    /// With this form's labels in place of the API's names.
    pub(super) fn reworded(&self, mut problem: Problem) -> Problem {
        for field in &self.fields {
            if problem.field.as_deref() == Some(field.name) {
                problem.detail = problem.detail.replacen(field.name, field.label, 1);
            } else if field.name.contains('_') {
                problem.detail = problem.detail.replace(field.name, &format!("“{}”", field.label));
            }
        }
        problem.detail = text::sentence(&problem.detail);
        problem
    }

    pub(super) fn status(&self) -> Option<StatusCode> {
        StatusCode::from_u16(self.problem.as_ref()?.status).ok()
    }

    /// A creation leaves out what is empty. An edit leaves out what is unchanged, since a form shows times only to the minute.
    fn json(&self) -> Result<Value, Problem> {
        let mut json = json!({});
        for field in self.fields.iter().filter(|field| field.kind != Kind::File) {
            let value = field.value(&self.zone).map_err(|fault| Problem::invalid(field.name, fault))?;
            match (field.name.split_once('.'), &field.stored) {
                (Some((object, name)), _) => json[object][name] = value,
                (None, Some(stored)) if *stored == field.text => {}
                (None, None) if value.is_null() => {}
                (None, _) => json[field.name] = value,
            }
        }
        Ok(json)
    }

    fn is_upload(&self) -> bool {
        self.fields.iter().any(|field| field.kind == Kind::File)
    }

    fn fault_of(&self, field: &Field) -> Option<&str> {
        let problem = self.problem.as_ref().filter(|problem| problem.field.as_deref() == Some(field.name));
        problem.map(|problem| &*problem.detail)
    }

    /// The problem, unless it stands beside a field.
    fn general_fault(&self) -> Option<&str> {
        let problem =
            self.problem.as_ref().filter(|_| self.fields.iter().all(|field| self.fault_of(field).is_none()));
        problem.map(|problem| &*problem.detail)
    }

    fn shows_more(&self) -> bool {
        let is_used = |field: &Field| !field.text.is_empty() && field.choices.is_empty();
        self.fields[self.in_sight..].iter().any(|field| is_used(field) || self.fault_of(field).is_some())
    }

    fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }
}

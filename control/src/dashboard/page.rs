//! The frame of every page: its heading, its buttons and its parts.

use askama::Template;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use super::form::Form;
use super::viewer::Viewer;
use super::{Answer, text};
use crate::Problem;

#[derive(Default, Template)]
#[template(path = "page.html")]
pub(super) struct Page<'a> {
    viewer: Option<&'a Viewer>,
    status: StatusCode,
    title: String,
    badge: String,
    /// The page above this one.
    back: Option<Button>,
    intro: String,
    /// A text for the clipboard.
    copy: String,
    buttons: Vec<Button>,
    is_narrow: bool,
    parts: Vec<Part>,
}

pub(super) struct Button {
    pub(super) label: String,
    pub(super) href: String,
    pub(super) class: &'static str,
}

struct Part {
    heading: String,
    /// Only templates make it, and they escape what they are given.
    html: String,
}

/// Names, each with its value. Those with none are left out.
#[derive(Template)]
#[template(path = "facts.html")]
pub(super) struct Facts(pub(super) Vec<(&'static str, String)>);

/// Each with the starts of the paths that belong to it.
const SECTIONS: [(&str, &str, &[&str]); 8] = [
    ("Links", "/links", &["/link"]),
    ("Campaigns", "/campaigns", &["/campaign"]),
    ("Clicks", "/clicks", &["/clicks"]),
    ("Account", "/account", &["/account/", "/key/"]),
    ("Accounts", "/accounts", &["/accounts"]),
    ("Domains", "/domains", &["/domain", "/certificate"]),
    ("Blocklist", "/blocklist", &["/blocklist"]),
    ("Nodes", "/nodes", &["/nodes"]),
];
const SECTIONS_FOR_ALL: usize = 4;

impl Viewer {
    pub(super) fn page(&self, title: impl Into<String>) -> Page<'_> {
        Page { viewer: Some(self), title: title.into(), ..Page::default() }
    }

    /// A page that is one form, with a way back.
    pub(super) fn ask(&self, title: impl Into<String>, intro: &str, form: Form, back: &str) -> Answer {
        self.page(title).narrow().intro(intro).form("", &form.cancel(back)).answer()
    }
}

impl Page<'_> {
    /// For someone who is not signed in.
    pub(super) fn outside(title: &str) -> Self {
        Self { title: title.to_owned(), is_narrow: true, ..Self::default() }
    }

    pub(super) fn narrow(self) -> Self {
        Self { is_narrow: true, ..self }
    }

    pub(super) fn badge(self, badge: impl Into<String>) -> Self {
        Self { badge: badge.into(), ..self }
    }

    pub(super) fn back(self, label: impl Into<String>, href: impl Into<String>) -> Self {
        Self { back: Some(Button::new(label, href)), ..self }
    }

    pub(super) fn intro(self, intro: impl Into<String>) -> Self {
        Self { intro: intro.into(), ..self }
    }

    pub(super) fn copy(self, text: &str) -> Self {
        Self { copy: text.to_owned(), ..self }
    }

    pub(super) fn button(mut self, is_shown: bool, button: Button) -> Self {
        self.buttons.extend(is_shown.then_some(button));
        self
    }

    pub(super) fn part(mut self, heading: impl Into<String>, part: &impl Template) -> Self {
        self.parts.push(Part { heading: heading.into(), html: part.to_string() });
        self
    }

    pub(super) fn part_if(self, is_shown: bool, heading: &str, part: &impl Template) -> Self {
        if is_shown { self.part(heading, part) } else { self }
    }

    /// A form that was refused gives the page its status.
    pub(super) fn form(self, heading: &str, form: &Form) -> Self {
        Self { status: form.status().unwrap_or(self.status), ..self }.part(heading, form)
    }

    pub(super) fn form_if(self, is_shown: bool, heading: &str, form: &Form) -> Self {
        if is_shown { self.form(heading, form) } else { self }
    }

    pub(super) fn answer(self) -> Answer {
        Ok((self.status, Html(self.to_string())).into_response())
    }

    /// Each with whether this page is in it.
    fn sections(viewer: &Viewer) -> Vec<(&'static str, &'static str, bool)> {
        let shown = if viewer.is_operator() { &SECTIONS[..] } else { &SECTIONS[..SECTIONS_FOR_ALL] };
        let is_here = |starts: &[&str]| starts.iter().any(|start| viewer.path.starts_with(start));
        shown.iter().map(|(label, href, starts)| (*label, *href, is_here(starts))).collect()
    }
}

impl Button {
    pub(super) fn new(label: impl Into<String>, href: impl Into<String>) -> Self {
        Self { label: label.into(), href: href.into(), class: "" }
    }

    pub(super) fn primary(self) -> Self {
        Self { class: "primary", ..self }
    }

    pub(super) fn danger(self) -> Self {
        Self { class: "danger", ..self }
    }
}

pub(super) fn in_place_of_problem(response: Response, viewer: Option<&Viewer>) -> Response {
    let Some(problem) = response.extensions().get::<Problem>() else { return response };
    let title = response.status().canonical_reason().unwrap_or("Error");
    let page = Page { viewer, status: response.status(), ..Page::outside(title) };
    let page =
        page.intro(text::sentence(&problem.detail)).button(true, Button::new("Go to the links", "/links"));
    let mut answer = page.answer().into_response();
    answer
        .headers_mut()
        .extend(response.headers().get(header::RETRY_AFTER).map(|wait| (header::RETRY_AFTER, wait.clone())));
    answer
}

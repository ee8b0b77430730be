//! Tables of text. On a phone, each row becomes a card.

use askama::Template;

use super::text;
use super::viewer::Viewer;

#[derive(Default, Template)]
#[template(path = "table.html")]
pub(super) struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Cell>>,
    /// What to do first, while there is no row.
    empty: String,
    note: String,
    pager: Pager,
    /// The script keeps it fresh. A page can have one such.
    is_live: bool,
}

#[derive(Default)]
pub(super) struct Cell {
    text: String,
    href: String,
    class: &'static str,
}

#[derive(Default, Template)]
#[template(path = "pager.html")]
pub(super) struct Pager {
    first: Option<String>,
    next: Option<String>,
}

/// How many rows a page asks for.
pub(super) const PAGE: (&str, &str) = ("limit", "50");

impl Table {
    pub(super) fn new<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Self {
        Self::of(columns.map(String::from).into(), rows.into_iter().map(Vec::from).collect())
    }

    pub(super) fn of(columns: Vec<String>, rows: Vec<Vec<Cell>>) -> Self {
        Self { columns, rows, ..Self::default() }
    }

    pub(super) fn empty(self, text: &str) -> Self {
        Self { empty: text.to_owned(), ..self }
    }

    pub(super) fn note(self, text: &str) -> Self {
        Self { note: text.to_owned(), ..self }
    }

    pub(super) fn paged(self, viewer: &Viewer, next_cursor: Option<String>) -> Self {
        Self { pager: Pager::new(viewer, next_cursor), ..self }
    }

    pub(super) fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl Cell {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(super) fn maybe(text: Option<impl Into<String>>) -> Self {
        text.map(Self::text).unwrap_or_default()
    }

    pub(super) fn number(value: impl ToString) -> Self {
        Self::text(text::number(value)).class("number")
    }

    /// A state in one word, which picks its colour.
    pub(super) fn badge(word: impl Into<String>) -> Self {
        Self::text(word).class("state")
    }

    /// It leads to a page that does something to the row.
    pub(super) fn action(label: &str, href: String) -> Self {
        Self::text(label).to(href).class("action")
    }

    pub(super) fn to(self, href: impl Into<String>) -> Self {
        Self { href: href.into(), ..self }
    }

    pub(super) fn class(self, class: &'static str) -> Self {
        Self { class, ..self }
    }
}

impl Pager {
    pub(super) fn new(viewer: &Viewer, next_cursor: Option<String>) -> Self {
        Self {
            first: viewer.asked("cursor").map(|_| viewer.here_with(&[("cursor", None)])),
            next: next_cursor.map(|cursor| viewer.here_with(&[("cursor", Some(&cursor))])),
        }
    }
}

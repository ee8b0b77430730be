//! Importing and exporting links, and the report that every upload ends with.

use askama::Template;
use axum::Router;
use axum::extract::Request;
use axum::response::{Html, IntoResponse};
use axum::routing::get;

use super::form::{Field, Kind};
use super::page::Button;
use super::table::{Cell, Table};
use super::text::{count, number, sentence};
use super::viewer::Viewer;
use super::{Answer, account, both, links};
use crate::App;
use crate::auth::Writer;
use crate::problem::LineErrors;
use crate::transfer::{export, import};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/links/import", both(import)).route("/links/export", get(export))
}

/// The script puts it below the form.
#[derive(Default, Template)]
#[template(path = "report.html")]
pub(super) struct Report {
    pub(super) heading: String,
    /// Labels and figures.
    pub(super) tiles: Vec<(&'static str, u64)>,
    pub(super) warnings: Vec<String>,
    pub(super) sample: Table,
    pub(super) errors: Table,
    /// After a preview: the label of the button that sends the file again, to be stored.
    pub(super) commit: Option<String>,
    /// The name of the file that came with this report.
    pub(super) download: Option<String>,
    pub(super) next: Option<Button>,
}

const ERRORS_SHOWN: usize = 100;

pub(super) fn is_commit(viewer: &Viewer) -> bool {
    viewer.asked("commit").is_some()
}

pub(super) fn errors(errors: LineErrors) -> Table {
    let rows = errors.errors.into_iter().take(ERRORS_SHOWN);
    let table = Table::new(
        ["Line", "Fault"],
        rows.map(|row| [Cell::text(row.line.to_string()), Cell::text(sentence(&row.message))]),
    );
    if errors.failed > ERRORS_SHOWN as u64 {
        table.note(&format!("These are the first {ERRORS_SHOWN} of {}.", number(errors.failed)))
    } else {
        table
    }
}

async fn import(viewer: Viewer, request: Request) -> Answer {
    let caller: Writer = viewer.scoped()?;
    let domains = account::domains_of(&viewer, viewer.account.id.0).await?;
    let hosts = domains.iter().filter(|domain| !domain.retired).map(|domain| (&*domain.host, &*domain.host));
    let fields = [
        Field::new("file", "File", Kind::File)
            .required()
            .hint("CSV or xlsx. A list with one address a line works too."),
        Field::new("domain", "Domain", Kind::Text)
            .choices([("", "Registered hosts only")].into_iter().chain(hosts))
            .hint("For links whose host, such as bit.ly, is not one of yours."),
    ];
    let orders = [("", "Ask me"), ("dmy", "Day first: 3 April"), ("mdy", "Month first: March 4")];
    let more = [
        Field::new("on_conflict", "Links that exist", Kind::Text)
            .choices([("fail", "Leave them"), ("update", "Update them")]),
        Field::new("date_order", "Dates like 03/04/2026", Kind::Text).choices(orders),
        Field::new("tz", "Zone of the file's times", Kind::Text)
            .example("UTC")
            .hint("Such as Europe/Berlin."),
        Field::new("skip_host", "Hosts to leave out", Kind::List).example("bit.ly"),
        Field::new("map_host", "Hosts to move", Kind::List).example("old.example:new.example"),
    ];
    let form = viewer.form_with_more("Preview", fields, more);
    if !form.is_sent() {
        let intro = "From Bitly, Shlink, Dub, YOURLS, Rebrandly or a list of your own. Codes, titles, tags and click totals are kept. \
                     Nothing is stored until you have seen the preview.";
        return viewer.page("Import links").back("Links", "/links").intro(intro).form("", &form).answer();
    }
    let (is_commit, upload) =
        (is_commit(&viewer), viewer.api.uploads.receive(caller.account.id, request).await);
    let run = async {
        let options = import::Options { dry_run: !is_commit, ..form.options()? };
        import::run(&viewer.api, &caller, &options, upload?).await
    };
    let done = run.await.map_err(|problem| form.reworded(problem))?;
    let sample = done.sample.into_iter().map(|link| {
        let name = link.short_url.map_or("a new code".to_owned(), |url| links::name(&url));
        [
            Cell::text(link.line.to_string()),
            Cell::text(name),
            Cell::text(link.original_url),
            Cell::maybe(link.title),
        ]
    });
    let changes = done.created + done.updated;
    let report = Report {
        heading: if is_commit {
            format!("Imported {}", count(changes, "link"))
        } else {
            "Preview".to_owned()
        },
        tiles: vec![
            ("New", done.created),
            ("Updated", done.updated),
            ("Unchanged", done.unchanged),
            ("Left out", done.skipped),
            ("Refused", done.errors.failed),
        ],
        warnings: done.warnings.iter().map(|warning| sentence(warning)).collect(),
        sample: Table::new(["Line", "Link", "Destination", "Title"], sample),
        errors: errors(done.errors),
        commit: (!is_commit && changes > 0).then(|| format!("Import {}", count(changes, "link"))),
        download: None,
        next: is_commit.then(|| Button::new("Go to the links", "/links")),
    };
    Ok(Html(report.to_string()).into_response())
}

async fn export(viewer: Viewer) -> Answer {
    export::export_links(viewer.state(), viewer.scoped()?, viewer.query(&["account"], &[])?).await
}

//! The list of links, and a link's page.

mod edit;
pub(super) mod fields;

use askama::Template;
use axum::Router;
use axum::routing::get;

use super::clicks::Figures;
use super::page::{Button, Facts};
use super::table::{PAGE, Pager};
use super::text::{count, segment, word};
use super::viewer::{Viewer, address};
use super::{Answer, both, history};
use crate::idempotency::Once;
use crate::links::{InPath, Link, LinkState, qr, read, together};
use crate::{App, Problem, stats};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/links", both(list))
        .route("/link/{code}", get(show))
        .route("/link/{code}/qr", get(picture))
        .route("/link/{code}/edit", both(edit::edit))
        .route("/link/{code}/delete", both(edit::delete))
        .route("/link/{code}/restore", both(edit::restore))
        .route("/link/{code}/block", both(edit::block))
        .route("/link/{code}/unblock", both(edit::unblock))
}

#[derive(Template)]
#[template(path = "links.html")]
struct Links<'a> {
    viewer: &'a Viewer,
    links: Vec<Link>,
    pager: Pager,
    empty: &'static str,
}

#[derive(Template)]
#[template(path = "link.html")]
struct Details<'a> {
    link: &'a Link,
    facts: Facts,
}

/// `step` is empty, or such as `/edit`.
pub(super) fn href(code: &str, domain: Option<&str>, step: &str) -> String {
    address(&format!("/link/{}{step}", segment(code)), [("domain", domain)])
}

/// A short URL as people write it.
pub(super) fn name(short_url: &str) -> String {
    let rest = short_url.split_once("://").map_or(short_url, |(_, rest)| rest);
    percent_encoding::percent_decode_str(rest).decode_utf8_lossy().into_owned()
}

impl Link {
    fn href(&self, step: &str) -> String {
        href(&self.code, self.domain.as_deref(), step)
    }

    fn picture(&self, format: &str) -> String {
        address(
            &href(&self.code, None, "/qr"),
            [("domain", self.domain.as_deref()), ("format", Some(format))],
        )
    }
}

impl Links<'_> {
    fn tagged(&self, path: &str, tag: &str) -> String {
        address(path, [("tag", Some(tag)), ("account", self.viewer.asked("account"))])
    }
}

async fn list(viewer: Viewer) -> Answer {
    let mut form = fields::creation(&viewer).await?;
    if let Some(wish) = form.wish()
        && let Some(created) =
            form.accept(together::create(&viewer.api, &viewer.scoped()?, Once::default(), wish.0).await)
    {
        return viewer.done_live("The link is ready.", created.link.live, &created.link.href(""));
    }
    let query = viewer.query(&["q", "tag", "deleted", "account", "cursor"], &[PAGE])?;
    let found = read::list_links(viewer.state(), viewer.scoped()?, query).await;
    let (links, next_cursor, empty) = match found {
        Ok(found) => {
            let empty = match () {
                () if found.next_cursor.is_some() => {
                    "No match so far. The next page searches the older links."
                }
                () if viewer.asked("q").or(viewer.asked("tag")).is_some() => "No link matches.",
                () if viewer.asked("deleted").is_some() => "No link has been deleted.",
                () if viewer.may_write() && viewer.asked("account").is_none() => {
                    "No links yet. Paste a long address above to make the first, or import them from another shortener."
                }
                () => "No links yet.",
            };
            (found.0.items, found.0.next_cursor, empty)
        }
        Err(problem) if problem.field.as_deref() == Some("q") => {
            (Vec::new(), None, "Search for fewer words.")
        }
        Err(problem) => return Err(problem),
    };
    let links = Links { viewer: &viewer, links, pager: Pager::new(&viewer, next_cursor), empty };
    let may_create = viewer.may_write() && viewer.asked("account").is_none();
    viewer
        .page(viewer.asked("account").map_or("Links".to_owned(), |id| format!("Links of account {id}")))
        .button(may_create, Button::new("Import", "/links/import"))
        .button(true, Button::new("Export", address("/links/export", [("account", viewer.asked("account"))])))
        .form_if(may_create, "New link", &form)
        .part("", &links)
        .answer()
}

async fn find(viewer: &Viewer, code: &InPath) -> Result<Link, Problem> {
    let query = viewer.query(&["domain"], &[])?;
    Ok(read::show_link(viewer.state(), viewer.scoped()?, code.clone(), query).await?.0)
}

async fn show(viewer: Viewer, code: InPath) -> Answer {
    let link = find(&viewer, &code).await?;
    let fetch = |query| async {
        Ok(stats::show_link_stats(viewer.state(), viewer.scoped()?, code.clone(), query).await?.0)
    };
    let subject = [("code", Some(&*link.code)), ("domain", link.domain.as_deref())];
    let figures = Figures::load(&viewer, link.created_at.0, &["domain"], &subject, fetch).await?;
    let query = viewer.query(&["domain", "cursor"], &[("limit", "20")])?;
    let events = read::show_link_history(viewer.state(), viewer.scoped()?, code.clone(), query).await?.0;

    let mut facts = fields::facts(&viewer, &link.target);
    facts.extend([
        ("Recipient", link.reference.clone().unwrap_or_default()),
        ("Tags", link.tags.join(", ")),
        (
            "Redirect",
            Some(link.redirect_status)
                .filter(|status| *status != 302)
                .map(|status| status.to_string())
                .unwrap_or_default(),
        ),
        ("Blocked for", link.blocked_reason.clone().unwrap_or_default()),
        (
            "Account",
            if link.account == viewer.account.id.0 { String::new() } else { link.account.to_string() },
        ),
        ("Created", viewer.time(link.created_at.0)),
        ("In all", count(link.clicks, "click")),
    ]);
    let (is_deleted, is_blocked) = (link.deleted_at.is_some(), link.blocked_reason.is_some());
    let may_change = viewer.may_write() && !is_deleted;
    let page = viewer.page(name(&link.short_url));
    link.campaign
        .into_iter()
        .fold(page.back("Links", "/links"), |page, id| page.back("Campaign", format!("/campaign/{id}")))
        .badge(word(link.state))
        .intro(link.title.clone().unwrap_or_default())
        .copy(&link.short_url)
        .button(may_change && link.campaign.is_none(), Button::new("Edit", link.href("/edit")))
        .button(may_change, Button::new("Delete", link.href("/delete")).danger())
        .button(viewer.may_write() && is_deleted, Button::new("Restore", link.href("/restore")))
        .button(viewer.is_operator() && !is_blocked, Button::new("Block", link.href("/block")).danger())
        .button(viewer.is_operator() && is_blocked, Button::new("Unblock", link.href("/unblock")))
        .part("", &Details { link: &link, facts: Facts(facts) })
        .part("Clicks", &figures)
        .part("History", &history::table(&viewer, events))
        .answer()
}

async fn picture(viewer: Viewer, code: InPath) -> Answer {
    let query = viewer.query(&["domain", "format"], &[("size", "1024")])?;
    qr::show_qr_code(viewer.state(), viewer.scoped()?, code, query).await
}

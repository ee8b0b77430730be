//! An account's page: its usage, domains and keys.

use askama::Template;
use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use onehop_store::KeyScope;

use super::form::{Field, Kind};
use super::page::{Button, Facts};
use super::table::{Cell, PAGE, Table};
use super::text::{lifetime, number, word};
use super::viewer::Viewer;
use super::{Answer, both, operator};
use crate::accounts::{self, Account};
use crate::domains::{self, Domain};
use crate::extract::Named;
use crate::{App, Problem, keys};

pub(super) fn routes() -> Router<App> {
    let own = async |viewer: Viewer| Redirect::to(&format!("/account/{}", viewer.account.id.0));
    Router::new()
        .route("/account", get(own))
        .route("/account/{id}", both(show))
        .route("/key/{id}/revoke", both(revoke))
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Usage {
    today: i64,
    quota: Option<i32>,
    month: accounts::Usage,
}

/// The default domain, and those that an account owns.
pub(super) async fn domains_of(viewer: &Viewer, account: i32) -> Result<Vec<Domain>, Problem> {
    let list = |query| async { domains::list_domains(viewer.state(), viewer.scoped()?, query).await };
    let mut all = viewer.all_pages(list).await?;
    all.retain(|domain| domain.account.is_none_or(|owner| owner == account));
    Ok(all)
}

pub(super) async fn find(viewer: &Viewer, id: i32) -> Result<Account, Problem> {
    Ok(accounts::show_account(viewer.state(), viewer.scoped()?, Named(id)).await?.0)
}

async fn show(viewer: Viewer, Named(id): Named<i32>) -> Answer {
    let account = find(&viewer, id).await?;
    let scopes = [
        ("write", "Write: changes links and campaigns"),
        ("read", "Read: only sees links and figures"),
        ("admin", "Admin: also manages keys"),
        ("operator", "Operator: may do everything"),
    ];
    let scopes = &scopes[..if viewer.is_operator() && id == viewer.account.id.0 { 4 } else { 3 }];
    let name =
        Field::new("name", "Name", Kind::Text).hint("Who or what uses it. A link's history shows this.");
    let mut form = viewer
        .form("Create key", [name, Field::new("scope", "Scope", Kind::Text).choices(scopes.iter().copied())]);
    if let Some(wish) = form.wish()
        && let Some((_, made)) =
            form.accept(keys::create_key(viewer.state(), viewer.scoped()?, Named(id), wish).await)
    {
        let key = made.0.key.unwrap_or_default();
        let page = viewer.page("Your new key").back(account.name, &viewer.path).narrow().copy(&key);
        return page
            .intro("Copy it now. It is shown only this once.")
            .part("", &Facts(vec![("Key", key)]))
            .answer();
    }

    let month =
        accounts::show_usage(viewer.state(), viewer.scoped()?, Named(id), viewer.query(&[], &[])?).await?.0;
    let days = month.days.iter().rev().filter(|day| day.links + day.clicks > 0).map(|day| {
        let name = Cell::text(day.day.strftime("%-d %b %Y").to_string());
        [name, Cell::number(day.links), Cell::number(day.clicks), Cell::number(day.human)]
    });
    let days = Table::new(["Day", "Links created", "Clicks", "By people"], days)
        .empty("Nothing was used this month.");
    let date = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let today = month.days.iter().find(|day| day.day == date).map_or(0, |day| day.links);
    let limits = Facts(vec![
        ("Links a day", account.links_per_day.map_or("no limit".to_owned(), number)),
        ("Requests a minute", account.requests_per_minute.map_or("no limit".to_owned(), number)),
        ("Links last", account.default_ttl.map(lifetime).unwrap_or_default()),
        ("Own prefix", account.prefix.clone().unwrap_or_default()),
    ]);
    let domains = domains_of(&viewer, id).await?.into_iter().map(|domain| {
        let href = if viewer.is_operator() { operator::domain_href(&domain, "") } else { String::new() };
        [
            Cell::text(&domain.host).to(href),
            operator::domain_state(&domain),
            Cell::maybe(domain.root_url),
            Cell::maybe(domain.fallback_url),
        ]
    });
    let domains =
        Table::new(["Domain", "State", "Home page", "Fallback"], domains).note("The operator adds domains.");

    let (is_operator, is_admin) = (viewer.is_operator(), viewer.key.scope >= KeyScope::Admin);
    let keys = if is_admin {
        key_table(&viewer, id).await?
    } else {
        Table::default().empty("Sign in with an admin key to manage keys.")
    };
    let of_account = |label, path| Button::new(label, format!("{path}?account={id}"));
    let step = |label, step| Button::new(label, format!("/accounts/{id}/{step}"));
    let is_other = id != viewer.account.id.0;
    viewer
        .page(&account.name)
        .badge(if account.suspended { "suspended" } else { "" })
        .button(is_other, of_account("Links", "/links"))
        .button(is_other, of_account("Campaigns", "/campaigns"))
        .button(is_other, of_account("Clicks", "/clicks"))
        .button(is_operator, step("Edit", "edit"))
        .button(is_operator && !account.suspended, step("Suspend", "suspend").danger())
        .button(is_operator && account.suspended, step("Reinstate", "reinstate"))
        .part("", &limits)
        .part("Usage", &Usage { today, quota: account.links_per_day, month })
        .part("", &days)
        .part("Domains", &domains)
        .part("Keys", &keys)
        .form_if(is_admin, "New key", &form)
        .answer()
}

async fn key_table(viewer: &Viewer, id: i32) -> Result<Table, Problem> {
    let keys =
        keys::list_keys(viewer.state(), viewer.scoped()?, Named(id), viewer.query(&["cursor"], &[PAGE])?)
            .await?
            .0;
    let rows = keys.items.into_iter().map(|key| {
        let own = if key.id == viewer.key.id.0 { " (this sign-in)" } else { "" };
        [
            Cell::text(format!("…{}{own}", key.hint)),
            Cell::maybe(key.name),
            Cell::text(word(key.scope)),
            Cell::text(viewer.time(key.created_at.0)).class("time"),
            Cell::action("Revoke", format!("/key/{}/revoke", key.id)),
        ]
    });
    let table =
        Table::new(["Key", "Name", "Scope", "Created", "Action"], rows).paged(viewer, keys.next_cursor);
    Ok(table.empty("No keys yet. Create an admin key below, and give it to the account's owner."))
}

async fn revoke(viewer: Viewer, Named(id): Named<i32>) -> Answer {
    let (caller, mut form) = (viewer.scoped()?, viewer.confirmation("Revoke the key"));
    let key = keys::find(&viewer.api, &caller, id).await?;
    let back = format!("/account/{}", key.account.0);
    if form.is_sent() && form.accept(keys::revoke_key(viewer.state(), caller, Named(id)).await).is_some() {
        return viewer.done("The key is revoked.", &back);
    }
    let name = key.name.map(|name| format!(" ({name})")).unwrap_or_default();
    let intro = "Programs that use it stop working, and everyone who signed in with it is signed out. This cannot be undone.";
    viewer.ask(format!("Revoke the key …{}{name}?", key.hint), intro, form, &back)
}

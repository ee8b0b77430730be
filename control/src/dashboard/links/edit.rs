//! The pages that change a link.

use super::{fields, find, name};
use crate::auth::{Operator, Writer};
use crate::dashboard::Answer;
use crate::dashboard::form::{Field, Kind};
use crate::dashboard::viewer::Viewer;
use crate::links::{InPath, edit};

pub(super) async fn edit(viewer: Viewer, code: InPath) -> Answer {
    let (caller, link, on): (Writer, _, _) =
        (viewer.scoped()?, find(&viewer, &code).await?, viewer.query(&["domain"], &[])?);
    let mut form = fields::edit(&viewer).editing(&link);
    if let Some(patch) = form.wish()
        && let Some(link) = form.accept(edit::edit_link(viewer.state(), caller, code, on, patch).await)
    {
        return viewer.done_live("The link is saved.", link.live, &link.href(""));
    }
    viewer.ask(format!("Edit {}", name(&link.short_url)), "", form, &link.href(""))
}

pub(super) async fn delete(viewer: Viewer, code: InPath) -> Answer {
    let (caller, form) = (viewer.scoped()?, viewer.confirmation("Delete the link"));
    if form.is_sent() {
        let link = edit::delete_link(viewer.state(), caller, code, viewer.query(&["domain"], &[])?).await?;
        return viewer.done_live("The link is deleted.", link.live, &link.href(""));
    }
    let link = find(&viewer, &code).await?;
    let intro = "Visitors will be told that it is gone. Its figures stay, nobody else can take its code, and you can restore it.";
    viewer.ask(format!("Delete {}?", name(&link.short_url)), intro, form, &link.href(""))
}

pub(super) async fn restore(viewer: Viewer, code: InPath) -> Answer {
    let (caller, form) = (viewer.scoped()?, viewer.form("Restore the link", []));
    if form.is_sent() {
        let link = edit::restore_link(viewer.state(), caller, code, viewer.query(&["domain"], &[])?).await?;
        return viewer.done_live("The link is restored.", link.live, &link.href(""));
    }
    let link = find(&viewer, &code).await?;
    let intro = format!("It will lead to {} again.", link.target.original_url);
    viewer.ask(format!("Restore {}?", name(&link.short_url)), &intro, form, &link.href(""))
}

pub(super) async fn block(viewer: Viewer, code: InPath) -> Answer {
    let (caller, link, on): (Operator, _, _) =
        (viewer.scoped()?, find(&viewer, &code).await?, viewer.query(&["domain"], &[])?);
    let reason = Field::new("reason", "Reason", Kind::Text).required().hint("The link's owner sees it.");
    let mut form = viewer.form("Block the link", [reason]).dangerous();
    if let Some(wish) = form.wish()
        && let Some(link) = form.accept(edit::block_link(viewer.state(), caller, code, on, wish).await)
    {
        return viewer.done_live("The link is blocked.", link.live, &link.href(""));
    }
    let intro = "Visitors will be told that it is gone, and its owner cannot turn it on again.";
    viewer.ask(format!("Block {}?", name(&link.short_url)), intro, form, &link.href(""))
}

pub(super) async fn unblock(viewer: Viewer, code: InPath) -> Answer {
    let (caller, form) = (viewer.scoped()?, viewer.form("Unblock the link", []));
    if form.is_sent() {
        let link = edit::unblock_link(viewer.state(), caller, code, viewer.query(&["domain"], &[])?).await?;
        return viewer.done_live("The block is lifted.", link.live, &link.href(""));
    }
    let link = find(&viewer, &code).await?;
    let intro = format!("It will lead to {} again.", link.target.original_url);
    viewer.ask(format!("Unblock {}?", name(&link.short_url)), &intro, form, &link.href(""))
}

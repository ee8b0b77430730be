//! Changing, deleting, restoring and blocking a link.

use axum::Json;
use axum::extract::State;
use onehop_store::{Db, LinkRow};
use serde::Deserialize;
use utoipa::ToSchema;

use super::wish::LinkPatch;
use super::{InPath, Link, OnDomain};
use crate::auth::{Caller, Operator, Writer};
use crate::extract::{Body, Query};
use crate::{Api, App, Problem, target, values};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(crate) struct BlockWish {
    /// The link's owner sees it.
    #[schema(min_length = 1, max_length = 200)]
    reason: String,
}

/// Change a link
#[utoipa::path(patch, path = "/urls/{code}", tag = "links", security(("key" = ["write"])),
    params(InPath, OnDomain), request_body = LinkPatch,
    responses((status = 200, body = Link), (status = 409, description = "It is deleted, or a recipient's.")))]
pub(crate) async fn edit_link(
    State(api): State<App>,
    caller: Writer,
    code: InPath,
    Query(on): Query<OnDomain>,
    Body(patch): Body<LinkPatch>,
) -> Result<Json<Link>, Problem> {
    let edit = async |db: Db<'_>, row: LinkRow| {
        check_editable(&row)?;
        let mut fields = row.fields.clone();
        patch.apply(&api, &mut fields)?;
        api.admit(db, target::changed_urls(&row.fields.target, &fields.target)).await?;
        Ok(db.update_links(&[(row.id, &fields)]).await?.pop().unwrap_or(row))
    };
    change(&api, &caller, &code, &on, edit).await
}

/// Delete a link
///
/// It answers 410, its code stays taken, and its figures stay readable.
#[utoipa::path(delete, path = "/urls/{code}", tag = "links", security(("key" = ["write"])),
    params(InPath, OnDomain), responses((status = 200, body = Link)))]
pub(crate) async fn delete_link(
    State(api): State<App>,
    caller: Writer,
    code: InPath,
    Query(on): Query<OnDomain>,
) -> Result<Json<Link>, Problem> {
    change(&api, &caller, &code, &on, async |db, row| Ok(db.set_deleted(row.id, true).await?)).await
}

/// Restore a deleted link
#[utoipa::path(post, path = "/urls/{code}/restore", tag = "links", security(("key" = ["write"])),
    params(InPath, OnDomain),
    responses((status = 200, body = Link), (status = 409, description = "Its recipient was erased.")))]
pub(crate) async fn restore_link(
    State(api): State<App>,
    caller: Writer,
    code: InPath,
    Query(on): Query<OnDomain>,
) -> Result<Json<Link>, Problem> {
    let restore = async |db: Db<'_>, row: LinkRow| {
        if row.account != caller.account.id {
            return Err(Problem::forbidden("only its owner may restore a link"));
        }
        if row.campaign.is_some() && row.recipient.is_none() {
            return Err(Problem::conflict("the link's recipient was erased"));
        }
        Ok(db.set_deleted(row.id, false).await?)
    };
    change(&api, &caller, &code, &on, restore).await
}

/// Block a link of any account
///
/// It answers 410, and its owner cannot turn it on again.
#[utoipa::path(post, path = "/urls/{code}/block", tag = "blocklist", security(("key" = ["operator"])),
    params(InPath, OnDomain), request_body = BlockWish, responses((status = 200, body = Link)))]
pub(crate) async fn block_link(
    State(api): State<App>,
    caller: Operator,
    code: InPath,
    Query(on): Query<OnDomain>,
    Body(wish): Body<BlockWish>,
) -> Result<Json<Link>, Problem> {
    let reason = values::name("reason", Some(&wish.reason))?;
    change(&api, &caller, &code, &on, async |db, row| Ok(db.set_blocked(row.id, Some(&reason)).await?)).await
}

/// Lift the block of a link
#[utoipa::path(delete, path = "/urls/{code}/block", tag = "blocklist", security(("key" = ["operator"])),
    params(InPath, OnDomain), responses((status = 200, body = Link)))]
pub(crate) async fn unblock_link(
    State(api): State<App>,
    caller: Operator,
    code: InPath,
    Query(on): Query<OnDomain>,
) -> Result<Json<Link>, Problem> {
    change(&api, &caller, &code, &on, async |db, row| Ok(db.set_blocked(row.id, None).await?)).await
}

pub(crate) fn check_editable(row: &LinkRow) -> Result<(), Problem> {
    match row.campaign {
        Some(id) => {
            Err(Problem::conflict(format!("the link is a recipient's; change campaign {} instead", id.0)))
        }
        None if row.deleted_at.is_some() => Err(Problem::conflict("the link is deleted; restore it first")),
        None => Ok(()),
    }
}

async fn change(
    api: &Api,
    caller: &Caller,
    code: &InPath,
    on: &OnDomain,
    change: impl AsyncFnOnce(Db<'_>, LinkRow) -> Result<LinkRow, Problem>,
) -> Result<Json<Link>, Problem> {
    let write = async |db: Db<'_>| {
        let row = code.find(api, db, caller, on.domain.as_deref(), true).await?;
        Link::of(api, db, change(db, row).await?).await
    };
    let (link, live) = api.live.write(caller.key.id, write).await?;
    Ok(Json(Link { live: Some(live), ..link }))
}

//! Creating links, singly and in batches.

use std::fmt;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use onehop_model::{Code, DomainId};
use onehop_store::{LinkFields, LinkRow, NewLink};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Link, Rules};
use crate::auth::Caller;
use crate::extract::{self, Body, Time};
use crate::{Api, App, Problem};

const MAX_BATCH_LINKS: usize = 10_000;
/// A full batch of links of 3 KB each.
const MAX_BATCH_BYTES: usize = 32 * 1024 * 1024;
/// A generated code is taken at most once in 10,000 draws, so this many failures mean a fault.
const MAX_DRAWS: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Wish {
    original_url: String,
    alias: Option<String>,
    expires_at: Option<Time>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Item {
    Created(Link),
    Failed { error: Problem },
}

pub(super) async fn one(
    State(api): State<App>,
    caller: Caller,
    Body(wish): Body<Wish>,
) -> Result<(StatusCode, Json<Link>), Problem> {
    let link = create(&api, &caller, vec![Ok(wish)]).await?.swap_remove(0)?;
    Ok((StatusCode::CREATED, Json(link)))
}

pub(super) async fn many(
    State(api): State<App>,
    caller: Caller,
    request: Request,
) -> Result<Json<Vec<Item>>, Problem> {
    let body = extract::read_body(request, MAX_BATCH_BYTES).await?;
    let Batch(items) = extract::parse(&body)?;
    let wishes = items.iter().map(|item| extract::parse_object(item.get().as_bytes())).collect();
    let results = create(&api, &caller, wishes).await?.into_iter();
    Ok(Json(
        results.map(|result| result.map_or_else(|error| Item::Failed { error }, Item::Created)).collect(),
    ))
}

/// Creates all that can be, in one transaction, and answers for each wish in its place.
async fn create(
    api: &Api,
    caller: &Caller,
    wishes: Vec<Result<Wish, Problem>>,
) -> Result<Vec<Result<Link, Problem>>, Problem> {
    let mut connection = api.store.connection().await?;
    let transaction = connection.transaction().await?;
    let db = transaction.db();
    let (rules, links) = (Rules::load(api, db).await?, db.links_at_most().await?);

    let mut results: Vec<Result<LinkRow, Problem>> = Vec::with_capacity(wishes.len());
    let mut waiting = Vec::new();
    for wish in wishes {
        let is_alias = wish.as_ref().is_ok_and(|wish| wish.alias.is_some());
        // A link keeps this problem unless it is inserted.
        results.push(Err(match wish.and_then(|wish| check(wish, &rules, links)) {
            Ok(link) => {
                let taken = match is_alias {
                    true => Problem::of_field(
                        StatusCode::CONFLICT,
                        "alias",
                        format!("{:?} is taken", link.code.as_str()),
                    ),
                    false => {
                        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "no free code was found; try again")
                    }
                };
                waiting.push((results.len(), is_alias, link));
                taken
            }
            Err(problem) => problem,
        }));
    }
    for _ in 0..MAX_DRAWS {
        if waiting.is_empty() {
            break;
        }
        let new: Vec<_> = waiting.iter().map(|(.., link)| link).collect();
        let mut rows = db.insert_links(caller.account, &new).await?.into_iter();
        waiting.retain_mut(|(place, is_alias, link)| {
            let Some(row) = rows.next().flatten() else {
                link.code = Code::generate(onehop_model::CodeStyle::DEFAULT, links);
                return !*is_alias;
            };
            results[*place] = Ok(row);
            false
        });
    }
    transaction.commit().await?;

    let live = results.iter().any(Result::is_ok) && api.live.wait(connection).await;
    Ok(results.into_iter().map(|result| result.map(|row| Link::new(api, row, Some(live)))).collect())
}

fn check(wish: Wish, rules: &Rules<'_>, links: u64) -> Result<NewLink, Problem> {
    let destination = rules.destination("original_url", &wish.original_url)?;
    let code = match wish.alias {
        Some(alias) => Code::alias(&alias).map_err(|fault| Problem::invalid("alias", fault))?,
        None => Code::generate(onehop_model::CodeStyle::DEFAULT, links),
    };
    let expires_at = wish.expires_at.map(|time| time.0);
    if expires_at.is_some_and(|time| time <= Timestamp::now()) {
        return Err(Problem::invalid("expires_at", "is in the past, so the link would never work"));
    }
    Ok(NewLink { domain: DomainId::DEFAULT, code, fields: LinkFields { destination, expires_at } })
}

/// The items of a batch, still unread, so that a bad one spoils no other.
struct Batch<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for Batch<'de> {
    fn deserialize<D: Deserializer<'de>>(body: D) -> Result<Self, D::Error> {
        body.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Batch<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of links")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_BATCH_LINKS {
                return Err(A::Error::custom(format!("a batch holds at most {MAX_BATCH_LINKS} links")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

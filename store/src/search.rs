//! Listing and searching an account's links, newest first, in a time that does not grow with their number.
//!
//! No one plan suits every search, and the planner cannot tell how common a word is. So three are tried in turn:
//!
//! 1. Read the next few thousand links. That fills a page if matches are common there.
//! 2. Fetch all matches from the index, with a short timeout. That works if matches are few.
//! 3. There are many, further back. Ask the index for one window of ids after another, until
//!    the page is full or the time is up. The page may then be short, and has a cursor.
//!
//! The index knows words only by their trigrams. A search for shorter ones repeats the first plan until its time is up.

use std::time::{Duration, Instant};

use onehop_model::{AccountId, DomainId};
use tokio_postgres::error::SqlState;

use crate::links::{self, COLUMNS};
use crate::query::{Page, Param, containing, typed};
use crate::{Connection, Db, Error, LinkRow};

pub struct Search<'a> {
    pub account: AccountId,
    /// Each is found in the code, title or destination, in any case.
    pub words: Vec<&'a str>,
    pub tag: Option<&'a str>,
    pub domain: Option<DomainId>,
    pub is_deleted: bool,
}

pub struct Found {
    pub links: Vec<LinkRow>,
    /// Where the next page starts, if there may be one.
    pub next: Option<i64>,
}

/// The account's links below an id, in a form that only `links_by_account` can serve.
const NEXT: &str = "FROM links WHERE (account_id, id) < ($1, $2) AND account_id >= $1 AND campaign_id IS NULL
                    ORDER BY account_id DESC, id DESC";
const READ_DIRECTLY: i64 = 4096;
const ALL_MATCHES_WITHIN: &str = "60ms";
/// As in the index `links_search`.
const WINDOW_BITS: u32 = 15;
const TEXT: &str = r#"(code COLLATE "default" || ' ' || coalesce(title, '') || ' ' || destination)"#;
/// No further read or window is started after this.
const STEPS_UNTIL: Duration = Duration::from_millis(130);

impl Connection {
    pub async fn search_links(&mut self, search: &Search<'_>, page: Page) -> Result<Found, Error> {
        let mut walk = Walk::new(search, page);
        let mut is_over = walk.read_directly(self.db()).await?;
        while !search.suits_index() && !is_over && !walk.is_full() && walk.has_time() {
            is_over = walk.read_directly(self.db()).await?;
        }
        for by_window in [false, true] {
            if !search.suits_index() || is_over || walk.is_full() {
                break;
            }
            let transaction = self.transaction().await?;
            let timeout = if by_window { "0" } else { ALL_MATCHES_WITHIN };
            let settings = format!(
                "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
                 SET LOCAL statement_timeout = '{timeout}'"
            );
            transaction.db().0.batch_execute(&settings).await?;
            is_over = match by_window {
                false => walk.ask_index(transaction.db(), "").await?,
                true => walk.ask_by_window(transaction.db()).await?,
            };
        }
        let next = match walk.is_full() {
            true => walk.ids.pop().and(walk.ids.last().copied()),
            false => (!is_over).then_some(walk.below),
        };
        let sql = format!("SELECT {COLUMNS} FROM links WHERE id = ANY ($1) ORDER BY id DESC");
        Ok(Found { links: self.db().all(&sql, &[&walk.ids]).await?.iter().map(links::read).collect(), next })
    }
}

impl Db<'_> {
    /// Moves new links from the search index's pending list, which every search reads whole, into its tree.
    pub async fn tidy_search_index(self) -> Result<(), Error> {
        let sql = "SELECT gin_clean_pending_list(oid) FROM pg_class
                   WHERE oid = to_regclass('links_search') AND pg_has_role(relowner, 'USAGE')";
        self.all(sql, &[]).await.map(drop)
    }
}

impl Search<'_> {
    fn suits_index(&self) -> bool {
        self.tag.is_some()
            || self.is_deleted
            || self.words.is_empty()
            || self.words.iter().any(|word| has_trigram(word))
    }
}

fn has_trigram(word: &str) -> bool {
    word.split(|letter: char| !letter.is_alphanumeric()).any(|run| run.chars().count() >= 3)
}

/// One page in the making.
struct Walk<'a> {
    search: &'a Search<'a>,
    patterns: Vec<String>,
    started_at: Instant,
    /// One more than the page holds, to learn whether another follows.
    wanted: usize,
    ids: Vec<i64>,
    /// Every link from this id up has been looked at.
    below: i64,
}

impl<'a> Walk<'a> {
    fn new(search: &'a Search<'a>, page: Page) -> Self {
        Self {
            search,
            patterns: search.words.iter().map(|word| containing(word)).collect(),
            started_at: Instant::now(),
            wanted: page.limit as usize + 1,
            ids: Vec::new(),
            below: page.after.unwrap_or(i64::MAX),
        }
    }

    fn is_full(&self) -> bool {
        self.ids.len() >= self.wanted
    }

    fn has_time(&self) -> bool {
        self.started_at.elapsed() < STEPS_UNTIL
    }

    /// Returns whether it reached the account's oldest link.
    async fn read_directly(&mut self, db: Db<'_>) -> Result<bool, Error> {
        let sql = format!(
            "SELECT ARRAY(SELECT id FROM (SELECT * {NEXT} LIMIT {READ_DIRECTLY}) AS links WHERE {} LIMIT $3),
                    (SELECT id {NEXT} OFFSET {READ_DIRECTLY} LIMIT 1)",
            self.conditions()
        );
        let row = self.query(db, &sql).await?;
        self.ids.extend(row.get::<_, Vec<i64>>(0));
        let first_unread: Option<i64> = row.get(1);
        self.below = first_unread.map_or(0, |id| id + 1);
        Ok(first_unread.is_none())
    }

    /// Returns whether it finished in time.
    async fn ask_index(&mut self, db: Db<'_>, window: &str) -> Result<bool, Error> {
        let sql = format!(
            "SELECT ARRAY(SELECT id FROM links WHERE account_id + 0 = $1 AND campaign_id IS NULL AND id + 0 < $2
                          AND {} {window} ORDER BY id + 0 DESC LIMIT $3)",
            self.conditions()
        );
        match self.query(db, &sql).await {
            Ok(row) => self.ids.extend(row.get::<_, Vec<i64>>(0)),
            Err(error) if error.code() == Some(&SqlState::QUERY_CANCELED) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Returns whether it reached the account's oldest link.
    async fn ask_by_window(&mut self, db: Db<'_>) -> Result<bool, Error> {
        loop {
            // Windows in which the account has no link are passed over.
            let sql = format!("SELECT id {NEXT} LIMIT 1");
            let Some(newest) = db.maybe(&sql, &[&self.search.account.0, &self.below]).await? else {
                return Ok(true);
            };
            let window = newest.get::<_, i64>(0) >> WINDOW_BITS;
            if !self.ask_index(db, &format!("AND id >> {WINDOW_BITS} = {window}::bigint")).await? {
                return Ok(false);
            }
            self.below = window << WINDOW_BITS;
            if self.is_full() || !self.has_time() {
                return Ok(false);
            }
        }
    }

    fn conditions(&self) -> String {
        let Search { tag, domain, is_deleted, .. } = self.search;
        let deleted = match is_deleted {
            // Written so that it is not folded into a test that the index cannot serve.
            true => "(deleted_at IS NOT NULL) > false",
            false => "deleted_at IS NULL",
        };
        let mut conditions = vec![deleted.to_owned()];
        conditions.extend(tag.map(|_| "tags @> ARRAY[$4]".to_owned()));
        conditions.extend(domain.map(|domain| format!("domain_id + 0 = {}", domain.0)));
        for (number, word) in (1..).zip(&self.search.words) {
            // For a word with no trigram, Postgres would read the whole index, deaf to any timeout.
            let hidden = if has_trigram(word) { "" } else { " || ''" };
            conditions.push(format!("{TEXT}{hidden} ILIKE $5[{number}]"));
        }
        conditions.join(" AND ")
    }

    async fn query(&self, db: Db<'_>, sql: &str) -> Result<tokio_postgres::Row, tokio_postgres::Error> {
        let missing = (self.wanted - self.ids.len()) as i64;
        let values: &[&dyn Param] =
            &[&self.search.account.0, &self.below, &missing, &self.search.tag, &self.patterns];
        db.0.query_typed_one(sql, &typed(values)).await
    }
}

//! The all-time totals of links and campaigns.

use fxhash::FxHashMap;
use onehop_model::LinkId;

use super::ClickCounts;
use super::quiet::QuietLink;
use super::sums::{LinkSum, groups};
use crate::query::{Param, column};
use crate::{Db, Error};

/// A link's row after a shipment has been added to it.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub(super) account: i32,
    /// 0 for none.
    pub(super) campaign: i32,
    pub(super) standing: Standing,
    /// 0 outside a campaign.
    reached: i64,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Standing {
    Quiet,
    /// Quiet still, but with so many clicks that it should become busy.
    Due(i64),
    Busy,
    Erased,
}

/// Reading this many single clicks takes some tens of milliseconds.
const BUSY_FROM_CLICKS: i64 = 5000;

/// Both statements match the code too, because after a restore an id can be another link's.
const ADD_TO_KNOWN: &str = "
    UPDATE link_totals SET
        total = total + more_total,
        human = human + more_human,
        preview = preview + more_preview,
        bot = bot + more_bot,
        reached = reached + more_reached,
        first_click_at = CASE WHEN NOT erased THEN least(first_click_at, first) END,
        last_click_at = CASE WHEN NOT erased THEN greatest(last_click_at, first, later) END
    FROM given WHERE link_id BETWEEN id AND id AND (domain_id, code) = (domain, clicked_code)";

/// It meets no conflict, since every writer of the table holds the lock on clicks.
const ADD_FIRST: &str = "
    INSERT INTO link_totals (
        link_id, domain_id, account_id, campaign_id, code, erased,
        total, human, preview, bot, reached, first_click_at, last_click_at
    )
    SELECT given.id, domain_id, account_id, coalesce(campaign_id, 0), code, erased_at IS NOT NULL,
        more_total, more_human, more_preview, more_bot, more_reached,
        CASE WHEN erased_at IS NULL THEN first END, CASE WHEN erased_at IS NULL THEN greatest(first, later) END
    FROM given, LATERAL (SELECT * FROM links WHERE id = given.id LIMIT 1) AS link
    WHERE (domain_id, code) = (domain, clicked_code)";

impl Db<'_> {
    /// Sets how many clicks each link brought from another shortener. They count
    /// in its all-time total as unclassified, and in no period, campaign or account.
    pub async fn set_imported_clicks(self, links: &[(LinkId, i64)]) -> Result<(), Error> {
        if links.is_empty() {
            return Ok(());
        }
        self.lock_clicks().await?;
        let sql = "
            INSERT INTO link_totals AS totals (link_id, domain_id, account_id, campaign_id, code, erased, total, imported)
            SELECT given.id, domain_id, account_id, coalesce(campaign_id, 0), code, erased_at IS NOT NULL, clicks, clicks
            FROM (
                SELECT id, max(clicks) AS clicks FROM unnest($1, $2) AS given (id, clicks)
                WHERE clicks > 0 OR EXISTS (SELECT FROM link_totals WHERE link_id = id) GROUP BY id
            ) AS given, LATERAL (SELECT * FROM links WHERE id = given.id LIMIT 1) AS link
            ON CONFLICT (link_id) DO UPDATE
            SET total = totals.total - totals.imported + excluded.imported, imported = excluded.imported
            WHERE totals.imported <> excluded.imported";
        self.run(sql, &[&column(links, |link| link.0.0), &column(links, |link| link.1.max(0))]).await?;
        Ok(())
    }

    pub(super) async fn humans_ever(self, links: &[LinkId]) -> Result<Vec<(i64, i64)>, Error> {
        let sql = "SELECT link_id, human FROM link_totals WHERE link_id = ANY($1)";
        let rows = self.all(sql, &[&column(links, |link| link.0)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    /// With how many of the unclassified clicks were imported.
    pub(super) async fn link_totals(self, link: LinkId) -> Result<(ClickCounts, i64), Error> {
        let sql = "SELECT human, preview, bot, total - human - preview - bot, imported FROM link_totals WHERE link_id = $1";
        let row = self.maybe(sql, &[&link.0]).await?;
        let [human, preview, bot, unclassified, imported] =
            std::array::from_fn(|n| row.as_ref().map_or(0, |row| row.get(n)));
        Ok((ClickCounts { human, preview, bot, unclassified, unique: 0 }, imported))
    }

    /// Takes the sums in the order of their links. Gives `None` for each whose link the database does not have.
    pub(super) async fn add_to_totals(self, sums: &[LinkSum<'_>]) -> Result<Vec<Option<Totals>>, Error> {
        // With the statements' `BETWEEN` and `LIMIT`, this leaves one probe by id for each link, whatever the statistics say.
        let sql =
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL work_mem = '32MB'";
        self.0.batch_execute(sql).await?;
        let mut totals = vec![None; sums.len()];
        for mut places in groups(sums) {
            for change in [ADD_TO_KNOWN, ADD_FIRST] {
                self.add_some(change, sums, &places, &mut totals).await?;
                places.retain(|&place| totals[place].is_none());
            }
        }

        let mut newly_reached = FxHashMap::<i32, i64>::default();
        for (sum, totals) in sums.iter().zip(&totals).filter_map(|(sum, totals)| Some((sum, (*totals)?))) {
            if totals.reached > 0 && totals.reached == sum.amounts.reached {
                *newly_reached.entry(totals.campaign).or_default() += 1;
            }
        }
        if !newly_reached.is_empty() {
            let sql = "
                INSERT INTO campaign_totals AS totals (campaign_id, clicked) SELECT * FROM unnest($1, $2)
                ON CONFLICT (campaign_id) DO UPDATE SET clicked = totals.clicked + excluded.clicked";
            let (campaigns, counts): (Vec<_>, Vec<_>) = newly_reached.into_iter().unzip();
            self.run(sql, &[&campaigns, &counts]).await?;
        }
        Ok(totals)
    }

    /// Runs `change` on the sums at `places`, and fills in the `totals` of those that it stored.
    async fn add_some(
        self,
        change: &str,
        sums: &[LinkSum<'_>],
        places: &[usize],
        totals: &mut [Option<Totals>],
    ) -> Result<(), Error> {
        if places.is_empty() {
            return Ok(());
        }
        let given = column(places, |&place| &sums[place]);
        let (ids, codes) = (column(&given, |sum| sum.link.0), column(&given, |sum| sum.code));
        let numbers: [fn(&LinkSum<'_>) -> Option<i64>; 8] = [
            |sum| Some(sum.domain.0.into()),
            |sum| Some(sum.amounts.total),
            |sum| Some(sum.amounts.human),
            |sum| Some(sum.amounts.preview),
            |sum| Some(sum.amounts.bot),
            |sum| Some(sum.amounts.reached),
            |sum| sum.human_times.map(|(first, _)| first.0.cast_signed()),
            |sum| sum.human_times.filter(|(first, last)| first < last).map(|(_, last)| last.0.cast_signed()),
        ];
        // Each value that goes either way costs a hundredth of the update. So a number
        // that all links share is sent once, and links with the same answer get it once.
        let numbers = numbers.map(|number| {
            let is_shared = given.iter().all(|sum| number(sum) == number(given[0]));
            column(if is_shared { &given[..1] } else { &given }, |sum| number(sum))
        });
        let [domain, total, human, preview, bot, reached, first, later] =
            std::array::from_fn(|n| match numbers[n].len() {
                1 => format!("${}[1]", n + 3),
                _ => format!("unnest(${})", n + 3),
            });
        let sql = format!(
            "WITH given AS (
                 SELECT unnest($1) AS id, unnest($2) AS clicked_code, {domain} AS domain, {total} AS more_total,
                     {human} AS more_human, {preview} AS more_preview, {bot} AS more_bot, {reached} AS more_reached,
                     to_timestamp({first} / 1000::float8) AS first, to_timestamp({later} / 1000::float8) AS later
             ), stored AS (
                 {change}
                 RETURNING link_id, account_id, campaign_id, CASE WHEN campaign_id = 0 THEN 0 ELSE reached END AS reached,
                     CASE WHEN erased THEN -2 WHEN busy THEN -1 WHEN total - imported < {BUSY_FROM_CLICKS} THEN 0
                          ELSE total - imported END AS standing
             )
             SELECT account_id, campaign_id, standing, reached, array_agg(link_id) FROM stored GROUP BY 1, 2, 3, 4"
        );
        let mut values: Vec<&dyn Param> = vec![&ids, &codes];
        values.extend(numbers.iter().map(|numbers| numbers as &dyn Param));
        for row in self.all(&sql, &values).await? {
            let standing = match row.get(2) {
                -2 => Standing::Erased,
                -1 => Standing::Busy,
                0 => Standing::Quiet,
                clicks => Standing::Due(clicks),
            };
            let stored = Totals { account: row.get(0), campaign: row.get(1), standing, reached: row.get(3) };
            for id in row.get::<_, Vec<i64>>(4) {
                totals[places[ids.binary_search(&id).expect("only given links are stored")]] = Some(stored);
            }
        }
        Ok(())
    }

    pub(super) async fn set_busy(self, links: &[LinkId]) -> Result<(), Error> {
        let sql = "UPDATE link_totals SET busy = true WHERE link_id = ANY($1)";
        self.run(sql, &[&column(links, |link| link.0)]).await?;
        Ok(())
    }

    /// Sorts those of `links` that have clicks to read into the busy and the quiet ones.
    pub(super) async fn busy_and_quiet(
        self,
        links: &[LinkId],
    ) -> Result<(Vec<LinkId>, Vec<QuietLink>), Error> {
        let sql = "
            SELECT link_id, busy, total - imported FROM link_totals AS totals
            WHERE link_id = ANY($1) AND NOT EXISTS (SELECT FROM erased_clicks WHERE link_id = totals.link_id) ORDER BY link_id";
        let (mut busy, mut quiet) = (Vec::new(), Vec::new());
        for row in self.all(sql, &[&column(links, |link| link.0)]).await? {
            let id = LinkId(row.get(0));
            if row.get(1) { busy.push(id) } else { quiet.push(QuietLink { id, clicks: row.get(2) }) }
        }
        Ok((busy, quiet))
    }
}

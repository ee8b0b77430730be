//! The all-time totals of links and campaigns.

use fxhash::FxHashMap;
use onehop_model::{Class, ClassifiedClick, DomainId, LinkId, UnixMillis};

use super::ClickCounts;
use super::quiet::QuietLink;
use crate::query::{Param, column};
use crate::{Db, Error};

/// One link's part of a shipment.
pub(super) struct LinkSum<'a> {
    pub(super) link: LinkId,
    pub(super) domain: DomainId,
    pub(super) code: &'a str,
    /// The first and the last.
    human_times: Option<(UnixMillis, UnixMillis)>,
    counts: ClickCounts,
    reached: i64,
}

/// A link's row after a shipment has been added to it.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub(super) account: i32,
    /// 0 for none.
    pub(super) campaign: i32,
    pub(super) is_erased: bool,
    pub(super) is_busy: bool,
    /// Without the imported ones.
    pub(super) clicks: i64,
    reached: i64,
}

/// Both statements match the code too, because after a restore an id can be another link's.
const ADD_TO_KNOWN: &str = "
    UPDATE link_totals SET
        total = total + more_total,
        human = human + more_human,
        preview = preview + more_preview,
        bot = bot + more_bot,
        reached = reached + more_reached,
        first_click_at = CASE WHEN NOT erased THEN least(first_click_at, first) END,
        last_click_at = CASE WHEN NOT erased THEN greatest(last_click_at, last) END
    FROM given WHERE link_id BETWEEN id AND id AND (domain_id, code) = (domain, clicked_code)";

/// It meets no conflict, since every writer of the table holds the lock on clicks.
const ADD_FIRST: &str = "
    INSERT INTO link_totals (
        link_id, domain_id, account_id, campaign_id, code, erased,
        total, human, preview, bot, reached, first_click_at, last_click_at
    )
    SELECT given.id, domain_id, account_id, coalesce(campaign_id, 0), code, erased_at IS NOT NULL,
        more_total, more_human, more_preview, more_bot, more_reached,
        CASE WHEN erased_at IS NULL THEN first END, CASE WHEN erased_at IS NULL THEN last END
    FROM given, LATERAL (SELECT * FROM links WHERE id = given.id LIMIT 1) AS link
    WHERE (domain_id, code) = (domain, clicked_code)";

impl<'a> LinkSum<'a> {
    pub(super) fn new(click: &ClassifiedClick<'a>) -> Self {
        let ClassifiedClick { link, domain, code, .. } = *click;
        Self { link, domain, code, human_times: None, counts: ClickCounts::default(), reached: 0 }
    }

    #[inline]
    pub(super) fn add(&mut self, click: &ClassifiedClick<'_>) {
        self.counts.add(click.traits.agent.class, click.count.into());
        if click.traits.agent.class == Class::Human {
            self.reached += i64::from(!click.traits.is_fallback);
            let at = click.at.min(UnixMillis::LATEST);
            let (first, last) = self.human_times.unwrap_or((at, at));
            self.human_times = Some((first.min(at), last.max(at)));
        }
    }
}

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
        for change in [ADD_TO_KNOWN, ADD_FIRST] {
            self.add_missing(change, sums, &mut totals).await?;
        }

        let mut newly_reached = FxHashMap::<i32, i64>::default();
        for (sum, totals) in sums.iter().zip(&totals).filter_map(|(sum, totals)| Some((sum, (*totals)?))) {
            if totals.campaign != 0 && sum.reached > 0 && sum.reached == totals.reached {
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

    /// Runs `change` on the sums that have no `totals` yet, and fills in those that it stored.
    async fn add_missing(
        self,
        change: &str,
        sums: &[LinkSum<'_>],
        totals: &mut [Option<Totals>],
    ) -> Result<(), Error> {
        let given: Vec<_> = sums.iter().zip(&*totals).filter(|(_, totals)| totals.is_none()).collect();
        if given.is_empty() {
            return Ok(());
        }
        // Arrays come back at a fraction of the cost of rows.
        let sql = format!(
            "WITH given AS (
                 SELECT unnest($1) AS id, unnest($2) AS domain, unnest($3) AS clicked_code,
                     unnest($4) AS more_total, unnest($5) AS more_human, unnest($6) AS more_preview,
                     unnest($7) AS more_bot, unnest($8) AS more_reached,
                     to_timestamp(unnest($9) / 1000::float8) AS first, to_timestamp(unnest($10) / 1000::float8) AS last
             ), stored AS (
                 {change}
                 RETURNING link_id, domain_id, code, account_id, campaign_id, erased, busy, total - imported AS clicks, reached
             )
             SELECT array_agg(link_id), array_agg(domain_id), array_agg(code), array_agg(account_id), array_agg(campaign_id),
                 array_agg(erased), array_agg(busy), array_agg(clicks), array_agg(reached)
             FROM stored HAVING count(*) > 0"
        );
        let values: &[&dyn Param] = &[
            &column(&given, |(sum, _)| sum.link.0),
            &column(&given, |(sum, _)| sum.domain.0),
            &column(&given, |(sum, _)| sum.code),
            &column(&given, |(sum, _)| sum.counts.total()),
            &column(&given, |(sum, _)| sum.counts.human),
            &column(&given, |(sum, _)| sum.counts.preview),
            &column(&given, |(sum, _)| sum.counts.bot),
            &column(&given, |(sum, _)| sum.reached),
            &column(&given, |(sum, _)| sum.human_times.map(|(first, _)| first.0.cast_signed())),
            &column(&given, |(sum, _)| sum.human_times.map(|(_, last)| last.0.cast_signed())),
        ];
        let Some(row) = self.maybe(&sql, values).await? else { return Ok(()) };
        let [ids, clicks, reached]: [Vec<i64>; 3] = [row.get(0), row.get(7), row.get(8)];
        let [domains, accounts, campaigns]: [Vec<i32>; 3] = [row.get(1), row.get(3), row.get(4)];
        let [erased, busy]: [Vec<bool>; 2] = [row.get(5), row.get(6)];
        for (n, code) in row.get::<_, Vec<&str>>(2).into_iter().enumerate() {
            let place = (sums.partition_point(|sum| sum.link.0 < ids[n])..sums.len())
                .find(|&place| (sums[place].domain.0, sums[place].code) == (domains[n], code))
                .expect("only given links are stored");
            totals[place] = Some(Totals {
                account: accounts[n],
                campaign: campaigns[n],
                is_erased: erased[n],
                is_busy: busy[n],
                clicks: clicks[n],
                reached: reached[n],
            });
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

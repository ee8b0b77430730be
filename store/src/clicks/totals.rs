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
    pub(super) human_times: Option<(UnixMillis, UnixMillis)>,
    counts: ClickCounts,
    reached: i64,
}

/// A link that is busy, or has enough clicks to become so.
pub(super) struct Activity {
    pub(super) link: LinkId,
    pub(super) is_busy: bool,
}

/// Reading this many single clicks takes some tens of milliseconds.
const BUSY_FROM_CLICKS: i64 = 5000;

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
        // In the order in which a shipment locks the rows.
        let sql = "
            INSERT INTO link_totals AS totals (link_id, total, imported)
            SELECT id, max(clicks), max(clicks) FROM unnest($1, $2) AS given (id, clicks)
            WHERE clicks > 0 OR EXISTS (SELECT FROM link_totals WHERE link_id = id) GROUP BY id ORDER BY id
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

    /// Takes each sum with its link's campaign, in the order of the links. Returns the busiest first.
    pub(super) async fn add_to_totals(self, sums: &[(&LinkSum<'_>, i32)]) -> Result<Vec<Activity>, Error> {
        let sql = "
            WITH stored AS (
                INSERT INTO link_totals AS totals (link_id, total, human, preview, bot, reached, first_click_at, last_click_at)
                SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6),
                       to_timestamp(unnest($7) / 1000::float8), to_timestamp(unnest($8) / 1000::float8)
                ON CONFLICT (link_id) DO UPDATE SET
                    total = totals.total + excluded.total,
                    human = totals.human + excluded.human,
                    preview = totals.preview + excluded.preview,
                    bot = totals.bot + excluded.bot,
                    reached = totals.reached + excluded.reached,
                    first_click_at = least(totals.first_click_at, excluded.first_click_at),
                    last_click_at = greatest(totals.last_click_at, excluded.last_click_at)
                RETURNING link_id, total - imported AS clicks, reached, busy
            )
            SELECT array_agg(link_id), array_agg(clicks), array_agg(reached), array_agg(busy) FROM stored HAVING count(*) > 0";
        let values: &[&dyn Param] = &[
            &column(sums, |(sum, _)| sum.link.0),
            &column(sums, |(sum, _)| sum.counts.total()),
            &column(sums, |(sum, _)| sum.counts.human),
            &column(sums, |(sum, _)| sum.counts.preview),
            &column(sums, |(sum, _)| sum.counts.bot),
            &column(sums, |(sum, _)| sum.reached),
            &column(sums, |(sum, _)| sum.human_times.map(|(first, _)| first.0.cast_signed())),
            &column(sums, |(sum, _)| sum.human_times.map(|(_, last)| last.0.cast_signed())),
        ];
        let Some(row) = self.maybe(sql, values).await? else { return Ok(Vec::new()) };
        let [ids, clicks, reached]: [Vec<i64>; 3] = [row.get(0), row.get(1), row.get(2)];
        let busy: Vec<bool> = row.get(3);

        let (mut newly_reached, mut active) = (FxHashMap::<i32, i64>::default(), Vec::new());
        let mut order: Vec<usize> = (0..ids.len()).collect();
        order.sort_by_key(|&n| ids[n]);
        for (n, (sum, campaign)) in order.into_iter().zip(sums) {
            if *campaign != 0 && sum.reached > 0 && sum.reached == reached[n] {
                *newly_reached.entry(*campaign).or_default() += 1;
            }
            if busy[n] || clicks[n] >= BUSY_FROM_CLICKS {
                active.push(n);
            }
        }
        if !newly_reached.is_empty() {
            let sql = "
                INSERT INTO campaign_totals AS totals (campaign_id, clicked) SELECT * FROM unnest($1, $2)
                ON CONFLICT (campaign_id) DO UPDATE SET clicked = totals.clicked + excluded.clicked";
            let (campaigns, counts): (Vec<_>, Vec<_>) = newly_reached.into_iter().unzip();
            self.run(sql, &[&campaigns, &counts]).await?;
        }
        active.sort_by_key(|&n| -clicks[n]);
        Ok(active.into_iter().map(|n| Activity { link: LinkId(ids[n]), is_busy: busy[n] }).collect())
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

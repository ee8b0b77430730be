-- Clicks: totals for each link, roll-ups over time, and the single clicks.
--
-- Days and minutes are counted from 1970-01-01 UTC. Whoever writes here holds
-- one advisory lock until the commit, so click ids are in commit order.

CREATE TABLE click_state (
    last_id bigint NOT NULL DEFAULT 0,
    -- Of the days before this one, stats know only whole days.
    retired_before integer NOT NULL DEFAULT 0,
    -- Detail before this day and link is in the links' roll-ups, and is no longer read.
    folded_day integer NOT NULL DEFAULT 0,
    folded_link bigint NOT NULL DEFAULT -9223372036854775808,
    -- Whether the single clicks are there, and not in the table `clicks`.
    in_clickhouse boolean NOT NULL DEFAULT false,
    -- Every row of ClickHouse up to this id counts.
    settled_id bigint NOT NULL DEFAULT 0,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
) WITH (fillfactor = 10);
INSERT INTO click_state DEFAULT VALUES;

-- The last batch of clicks that was stored from each process. It commits with that batch's counts.
CREATE TABLE click_sources (
    process uuid PRIMARY KEY,
    sequence bigint NOT NULL
) WITH (fillfactor = 50);

-- The free room lets an update stay in its page, where it touches no index.
CREATE TABLE link_totals (
    link_id bigint PRIMARY KEY,
    -- What is not human, preview or bot is unclassified: imported, or without detail.
    total bigint NOT NULL,
    human bigint NOT NULL DEFAULT 0,
    preview bigint NOT NULL DEFAULT 0,
    bot bigint NOT NULL DEFAULT 0,
    -- Humans who were sent to the destination, and not to a fallback.
    reached bigint NOT NULL DEFAULT 0,
    -- Brought from another shortener.
    imported bigint NOT NULL DEFAULT 0,
    -- Of humans.
    first_click_at timestamptz,
    last_click_at timestamptz,
    -- The next five repeat the link's row, so that only its first click has to read that. Only `erased` can change.
    domain_id integer NOT NULL,
    account_id integer NOT NULL,
    -- 0 for none.
    campaign_id integer NOT NULL,
    code text COLLATE "C" NOT NULL,
    erased boolean NOT NULL,
    -- A busy link has roll-ups of all its clicks. The stats of any other are read from its detail.
    busy boolean NOT NULL DEFAULT false
) WITH (fillfactor = 70);

CREATE TABLE campaign_totals (
    campaign_id integer PRIMARY KEY,
    -- Its links that a human has reached.
    clicked bigint NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE click_rollups (
    subject_id bigint NOT NULL,
    -- 1 is an account, 2 a campaign and 3 a link.
    subject smallint NOT NULL,
    -- The length of the period: 1, 60 or 1440.
    minutes smallint NOT NULL,
    start integer NOT NULL,
    human bigint NOT NULL,
    preview bigint NOT NULL,
    bot bigint NOT NULL,
    unclassified bigint NOT NULL,
    -- People whose first click of the day was in the period.
    visitors bigint NOT NULL,
    -- Human clicks, as {"country": {"GB": 3}, …}.
    breakdowns json NOT NULL,
    PRIMARY KEY (subject, subject_id, minutes, start)
) WITH (fillfactor = 80);
CREATE INDEX click_rollups_to_retire ON click_rollups (start) WHERE minutes < 1440;

-- One partition for each day, named like clicks_20260301 and made when its first click comes.
CREATE TABLE clicks (
    id bigint NOT NULL,
    at timestamptz NOT NULL,
    link_id bigint NOT NULL,
    -- A hash of address and user agent under the day's key. 0 for all but humans.
    visitor bigint NOT NULL,
    account_id integer NOT NULL,
    -- 0 for none.
    campaign_id integer NOT NULL,
    -- More than 1 only where detail was lost.
    count integer NOT NULL,
    -- The numbers of these four are in model/src/traits.rs.
    class smallint NOT NULL,
    device smallint NOT NULL,
    os smallint NOT NULL,
    browser smallint NOT NULL,
    fallback boolean NOT NULL,
    -- These two are empty for none.
    country text COLLATE "C" NOT NULL,
    referrer text COLLATE "C" NOT NULL
) PARTITION BY RANGE (at);
CREATE INDEX clicks_of_link ON clicks (link_id);
CREATE INDEX clicks_in_order ON clicks (account_id, id);

-- A later row of ClickHouse counts only if its writer is here, with that id or a later one.
CREATE TABLE click_writers (
    id bigint PRIMARY KEY,
    last_id bigint NOT NULL
) WITH (fillfactor = 50);

-- Links whose clicks ClickHouse must not keep, until it is known to have none.
CREATE TABLE erased_clicks (
    link_id bigint PRIMARY KEY
);

-- Deleted when their day is over. After that, nobody can test an address against a visitor's hash.
CREATE TABLE visitor_keys (
    day integer PRIMARY KEY,
    key uuid NOT NULL DEFAULT gen_random_uuid()
);

-- Who has been counted on recent days: a hash of the visitor and the account, campaign or link.
CREATE TABLE seen_visitors (
    hash bigint NOT NULL,
    day integer NOT NULL,
    PRIMARY KEY (day, hash)
);

-- The commonest of each recent day.
CREATE TABLE unknown_codes (
    day integer NOT NULL,
    domain_id integer NOT NULL,
    code text COLLATE "C" NOT NULL,
    requests bigint NOT NULL,
    PRIMARY KEY (day, domain_id, code)
) WITH (fillfactor = 70);

//! Comparing a file's rows with the links that exist, and storing what is new, a chunk at a time.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use onehop_model::{DomainId, LinkId};
use onehop_store::{Db, DomainRow, LinkFields, LinkRow};

use super::columns::{Columns, Given};
use super::import::{OnConflict, Options, Report, Sample};
use crate::auth::Caller;
use crate::campaigns::Compiled;
use crate::domains::{Domains, host_name, short_url, stored_code};
use crate::files::Row;
use crate::links::create;
use crate::links::edit::check_editable;
use crate::links::wish::{Planned, Rules};
use crate::screen::Screen;
use crate::values::quoted;
use crate::{Api, Problem, limits, target};

/// Where the links of each host in the file go.
pub(super) struct Hosts {
    /// `None` skips them.
    moved: HashMap<String, Option<String>>,
    others: Option<String>,
}

pub(super) struct Importer<'a> {
    api: &'a Api,
    caller: &'a Caller,
    options: &'a Options,
    hosts: Hosts,
    columns: &'a Columns<'a>,
    /// By the hash of each link's place: its first line, and a hash of what that said.
    seen: HashMap<u64, (u32, u32)>,
    hasher: RandomState,
    pub(super) report: Report,
}

/// One link of one row.
struct Item<'a> {
    line: u64,
    given: &'a Given,
    domain: &'a DomainRow,
    code: Option<&'a str>,
    /// What a new link would hold.
    fields: LinkFields,
    /// A row's clicks go to its first link only, so that sums stay true.
    clicks: Option<i64>,
}

const SAMPLE_LINKS: usize = 10;

impl Hosts {
    pub(super) async fn new(api: &Api, caller: &Caller, options: &Options) -> Result<Self, Problem> {
        let host = |field, text: &str| {
            host_name(text).ok_or_else(|| Problem::invalid(field, "must name a host, such as bit.ly"))
        };
        let mut moved = HashMap::new();
        for pair in &options.map_host {
            let (from, to) = pair
                .split_once(':')
                .ok_or_else(|| Problem::invalid("map_host", "must be like bit.ly:go.example"))?;
            moved.insert(host("map_host", from)?, Some(host("map_host", to)?));
        }
        for text in &options.skip_host {
            moved.insert(host("skip_host", text)?, None);
        }
        let hosts = Self { moved, others: options.domain.clone().filter(|host| !host.is_empty()) };
        let domains =
            Domains::load(api, api.store.connection().await?.db(), caller, &hosts.targets()).await?;
        hosts.targets().into_iter().try_for_each(|host| domains.usable(Some(host)).map(drop))?;
        Ok(hosts)
    }

    fn targets(&self) -> Vec<&str> {
        self.moved.values().flatten().chain(&self.others).map(String::as_str).collect()
    }

    /// `None` if the host is skipped.
    fn domain<'a>(
        &self,
        domains: &'a Domains<'_>,
        host: Option<&str>,
    ) -> Result<Option<&'a DomainRow>, String> {
        let named = match host.and_then(|host| self.moved.get(&host_name(host)?)) {
            Some(None) => return Ok(None),
            Some(moved) => moved.as_deref(),
            None if host.is_some_and(|host| host != "default") && domains.get(host).is_some() => host,
            None if self.others.is_some() || host.is_none_or(|host| host == "default") => {
                self.others.as_deref()
            }
            None => {
                return Err(format!(
                    "the host {} is not one of this account's domains; register it, put its links on another \
                     with the option domain or map_host, or leave them out with skip_host",
                    quoted(host.unwrap_or_default())
                ));
            }
        };
        domains.usable(named).map(Some).map_err(|problem| problem.detail)
    }
}

impl<'a> Importer<'a> {
    pub(super) fn new(
        api: &'a Api,
        caller: &'a Caller,
        options: &'a Options,
        hosts: Hosts,
        columns: &'a Columns<'a>,
    ) -> Self {
        Self {
            api,
            caller,
            options,
            hosts,
            columns,
            seen: HashMap::new(),
            hasher: RandomState::new(),
            report: Report::default(),
        }
    }

    pub(super) async fn import(&mut self, rows: &[Row]) -> Result<(), Problem> {
        let (api, caller, mut errors) = (self.api, self.caller, Vec::new());
        let read = |row: &Row| {
            self.columns
                .read(row)
                .map(|given| (row.line, given))
                .map_err(|fault| errors.push((row.line, fault)))
                .ok()
        };
        let givens: Vec<_> = rows.iter().filter_map(read).collect();

        let _turn = api.uploads.turn_to_write().await;
        let mut connection = api.store.connection().await?;
        let transaction = connection.transaction().await?;
        let db = transaction.db();
        db.act_as(caller.key.id).await?;
        let named =
            givens.iter().flat_map(|(_, given)| &given.places).filter_map(|(host, _)| host.as_deref());
        let domains =
            Domains::load(api, db, caller, &Vec::from_iter(named.chain(self.hosts.targets()))).await?;
        let rules =
            Rules { api, domains, others_prefixes: db.others_prefixes(Some(caller.account.id)).await? };

        let mut items = Vec::new();
        for (line, given) in &givens {
            self.add_items(&rules.domains, *line, given, &mut items, &mut errors);
        }
        let codes =
            Vec::from_iter(items.iter().map(|item| stored_code(item.domain, item.code.unwrap_or_default())));
        let keys: Vec<(DomainId, &str)> =
            items.iter().zip(&codes).map(|(item, code)| (item.domain.id, &**code)).collect();
        let found = db.links_at(&keys, self.updates() && !self.options.dry_run).await?;
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (item, found) in items.into_iter().zip(found) {
            match found {
                Some(link) => old.push((item, link)),
                None => new.push(item),
            }
        }
        let mut clicks = self.compare(db, old, &mut errors).await?;
        clicks.extend(self.create(db, &rules, new, &mut errors).await?);
        if !self.options.dry_run {
            db.set_imported_clicks(&clicks).await?;
            transaction.commit().await?;
        }
        errors.sort_by_key(|(line, _)| *line);
        errors.into_iter().for_each(|(line, fault)| self.report.errors.add(line, fault));
        Ok(())
    }

    fn updates(&self) -> bool {
        self.options.on_conflict == OnConflict::Update
    }

    fn add_items<'b>(
        &mut self,
        domains: &'b Domains<'_>,
        line: u64,
        given: &'b Given,
        items: &mut Vec<Item<'b>>,
        errors: &mut Errors,
    ) {
        let (mut clicks, fields) = (given.clicks, self.applied(given, LinkFields::default()));
        for (host, code) in &given.places {
            let (domain, fields) = match (self.hosts.domain(domains, host.as_deref()), &fields) {
                (Ok(None), _) => {
                    self.report.skipped += 1;
                    continue;
                }
                (_, Err(problem)) => return errors.push((line, problem.detail.clone())),
                (Err(fault), _) => {
                    errors.push((line, fault));
                    continue;
                }
                (Ok(Some(domain)), Ok(fields)) => (domain, fields.clone()),
            };
            let said =
                self.hasher.hash_one((&fields.target, fields.status as u16, &fields.title, &fields.tags));
            // A link with no code is known by what it says.
            let place = self
                .hasher
                .hash_one((domain.id, code.as_ref().map(|code| stored_code(domain, code)).ok_or(said)));
            match self.seen.get(&place) {
                Some((first, _)) if *first == line as u32 => {}
                Some((_, earlier)) if *earlier == said as u32 => self.report.unchanged += 1,
                Some((first, _)) => {
                    errors.push((line, format!("line {first} has the same code, with other values")))
                }
                None => {
                    self.seen.insert(place, (line as u32, said as u32));
                    items.push(Item {
                        line,
                        given,
                        domain,
                        code: code.as_deref(),
                        fields,
                        clicks: clicks.take(),
                    });
                }
            }
            if self.report.warnings.is_empty() && !domain.case_insensitive && self.columns.is_dubs() {
                let warning = "Dub's codes work in any case; for the same here, import into a domain that is case_insensitive";
                self.report.warnings.push(warning.to_owned());
            }
        }
    }

    fn applied(&self, given: &Given, mut fields: LinkFields) -> Result<LinkFields, Problem> {
        let mut patch = given.patch.clone();
        // An export can hold a link that was called off before its start, which a request could not create.
        let expiry = self.columns.is_own_export().then(|| patch.expires_at.replace(None)).flatten();
        patch.apply(self.api, &mut fields)?;
        crate::values::set(&mut fields.target.expires_at, expiry.map(|time| time.map(|time| time.0)));
        Ok(fields)
    }

    /// Handles the items whose code exists. Returns the clicks to set.
    async fn compare(
        &mut self,
        db: Db<'_>,
        old: Vec<(Item<'_>, LinkRow)>,
        errors: &mut Errors,
    ) -> Result<Clicks, Problem> {
        let campaigns = Compiled::of_links(db, &Vec::from_iter(old.iter().map(|(_, link)| link))).await?;
        let urls = old.iter().flat_map(|(item, _)| target::urls(&item.fields.target)).map(|(_, url)| url);
        let screen = Screen::load(db, &Vec::from_iter(urls)).await?;
        let (mut changed, mut clicks) = (Vec::new(), Vec::new());
        for (item, mut link) in old {
            link.campaign.and_then(|id| campaigns.get(&id)).inspect(|campaign| campaign.flatten(&mut link));
            match self.change(&item, &link, &screen) {
                Err(problem) => {
                    errors.push((item.line, format!("the code {} {}", quoted(&link.code), problem)));
                    continue;
                }
                Ok(None) => self.report.unchanged += 1,
                Ok(Some(fields)) => {
                    self.report.updated += 1;
                    self.sample(&item, Some(&link.code));
                    changed.push((link.id, fields));
                }
            }
            // An export's totals include the clicks that were counted here.
            clicks.extend(
                item.clicks
                    .filter(|_| self.updates() && !self.columns.is_own_export())
                    .map(|total| (link.id, total)),
            );
        }
        if !self.options.dry_run && !changed.is_empty() {
            db.update_links(&Vec::from_iter(changed.iter().map(|(id, fields)| (*id, fields)))).await?;
            let urls = changed.iter().flat_map(|(_, fields)| target::urls(&fields.target));
            self.api.queue_checks(db, urls.map(|(_, url)| url).collect()).await?;
        }
        Ok(clicks)
    }

    /// The link's new fields, if they differ. The fault continues a sentence that starts with the code.
    fn change(&self, item: &Item<'_>, link: &LinkRow, screen: &Screen) -> Result<Option<LinkFields>, String> {
        let refused = |problem: Problem| format!("cannot be updated: {}", problem.detail);
        if link.account != self.caller.account.id {
            return Err("is taken".to_owned());
        }
        if link.deleted_at.is_some() && item.given.deleted_at.is_none() {
            return Err("is that of a deleted link; restore it first".to_owned());
        }
        let fields = self.applied(item.given, link.fields.clone()).map_err(refused)?;
        if fields == link.fields {
            return Ok(None);
        }
        if !self.updates() {
            let what = if fields.target.destination == link.fields.target.destination {
                "other values"
            } else {
                "another destination"
            };
            return Err(format!("exists with {what}; to replace it, set on_conflict to update"));
        }
        check_editable(link).map_err(refused)?;
        screen.check(&target::changed_urls(&link.fields.target, &fields.target)).map_err(refused)?;
        Ok(Some(fields))
    }

    /// Handles the items whose code is new or missing. Returns the clicks to set.
    async fn create(
        &mut self,
        db: Db<'_>,
        rules: &Rules<'_>,
        mut items: Vec<Item<'_>>,
        errors: &mut Errors,
    ) -> Result<Clicks, Problem> {
        let plan = |item: &Item<'_>| {
            let mut plan = rules.place(item.domain, item.code.map(str::to_owned), item.fields.clone())?;
            plan.link.created_at = item.given.created_at.map(|time| time.0);
            plan.link.deleted_at = item.given.deleted_at.map(|time| time.0);
            plan.link.blocked_reason.clone_from(&item.given.blocked_reason);
            Ok(Planned { reuse: item.code.is_none().then_some(false), ..plan })
        };
        let mut plans: Vec<_> = items.iter().map(plan).collect();
        create::screen(db, &mut plans).await?;
        let mut twins = create::find_reusable(db, self.caller, &plans).await?.into_iter();
        let (mut plans, mut fit) = (plans.into_iter(), Vec::new());
        items.retain(|item| {
            let is_there = |twin: LinkRow| {
                self.applied(item.given, twin.fields.clone()).is_ok_and(|fields| fields == twin.fields)
            };
            match plans.next().expect("there is one for each item") {
                Err(problem) => errors.push((item.line, problem.detail)),
                Ok(plan) if plan.reuse.is_some() && twins.next().flatten().is_some_and(is_there) => {
                    self.report.unchanged += 1
                }
                Ok(plan) => {
                    fit.push(plan);
                    return true;
                }
            }
            false
        });

        let results: Vec<_> = if self.options.dry_run {
            let left =
                limits::links_left(db, self.caller).await?.saturating_sub(self.report.created as usize);
            (0..fit.len())
                .map(|place| if place < left { Ok(None) } else { Err(limits::over_quota(self.caller, 1, 0)) })
                .collect()
        } else {
            create::insert(self.api, db, self.caller, fit)
                .await?
                .into_iter()
                .map(|row| row.map(Some))
                .collect()
        };
        let mut clicks = Vec::new();
        for (item, result) in items.iter().zip(results) {
            match result {
                Err(problem) => errors.push((item.line, problem.detail)),
                Ok(link) => {
                    self.report.created += 1;
                    self.sample(item, link.as_ref().map(|link| &*link.code).or(item.code));
                    clicks.extend(link.map(|link| link.id).zip(item.clicks));
                }
            }
        }
        Ok(clicks)
    }

    fn sample(&mut self, item: &Item<'_>, code: Option<&str>) {
        if self.report.sample.len() < SAMPLE_LINKS {
            self.report.sample.push(Sample {
                line: item.line,
                short_url: code.map(|code| short_url(&self.api.origin(item.domain), code)),
                original_url: item.fields.target.original_url.clone(),
                title: item.fields.title.clone(),
            });
        }
    }
}

/// Each with its line.
type Errors = Vec<(u64, String)>;
type Clicks = Vec<(LinkId, i64)>;

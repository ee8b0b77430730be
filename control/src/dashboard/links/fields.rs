//! The fields of a link, many of which a campaign shares.

use crate::Problem;
use crate::dashboard::account;
use crate::dashboard::form::{Field, Form, Kind};
use crate::dashboard::viewer::Viewer;
use crate::target::{ShownTarget, UTM_NAMES};
use crate::values::Time;

pub(super) async fn creation(viewer: &Viewer) -> Result<Form, Problem> {
    let alias = Field::new("alias", "Alias", Kind::Text).example("random if empty");
    let fields = [destination(), alias].into_iter().chain(domain(viewer).await?);
    Ok(viewer.form_with_more("Create link", fields, labels().into_iter().chain(options())))
}

pub(super) fn edit(viewer: &Viewer) -> Form {
    viewer.form_with_more("Save", [destination()].into_iter().chain(labels()), options())
}

/// There is none while the account has only the default domain.
pub(in crate::dashboard) async fn domain(viewer: &Viewer) -> Result<Option<Field>, Problem> {
    let mut domains = account::domains_of(viewer, viewer.account.id.0).await?;
    domains.retain(|domain| !domain.retired);
    let hosts = domains.iter().map(|domain| (&domain.host, &domain.host));
    Ok(domains
        .iter()
        .any(|domain| !domain.default)
        .then(|| Field::new("domain", "Domain", Kind::Text).choices(hosts)))
}

/// When visitors are sent on, and with what.
pub(in crate::dashboard) fn target(fallback_hint: &str) -> [Field; 9] {
    [
        Field::new("starts_at", "Starts", Kind::Time),
        Field::new("expires_at", "Expires", Kind::Time),
        Field::new("fallback_url", "Fallback", Kind::Url).hint(fallback_hint),
        Field::new("utm.source", "UTM source", Kind::Text).example("newsletter"),
        Field::new("utm.medium", "UTM medium", Kind::Text).example("sms"),
        Field::new("utm.campaign", "UTM campaign", Kind::Text),
        Field::new("utm.term", "UTM term", Kind::Text),
        Field::new("utm.content", "UTM content", Kind::Text),
        Field::new("forward_query", "Pass on what visitors add after “?”", Kind::Check),
    ]
}

pub(in crate::dashboard) fn facts(viewer: &Viewer, target: &ShownTarget) -> Vec<(&'static str, String)> {
    let time = |time: Option<Time>| time.map(|time| viewer.time(time.0)).unwrap_or_default();
    let utm = target.utm.clone().unwrap_or_default();
    let values = UTM_NAMES.iter().zip([utm.source, utm.medium, utm.campaign, utm.term, utm.content]);
    let utm = values.filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    vec![
        ("Destination", target.original_url.clone()),
        ("UTM", Vec::from_iter(utm).join(", ")),
        ("Starts", time(target.starts_at)),
        ("Expires", time(target.expires_at)),
        ("Fallback", target.fallback_url.clone().unwrap_or_default()),
        ("Visitor's query", if target.forward_query { "is passed on" } else { "" }.to_owned()),
    ]
}

fn destination() -> Field {
    Field::new("original_url", "Destination", Kind::Url)
        .required()
        .example("https://example.com/a/long/address")
}

fn labels() -> [Field; 2] {
    [
        Field::new("title", "Title", Kind::Text),
        Field::new("tags", "Tags", Kind::List).hint("With commas between them."),
    ]
}

fn options() -> impl Iterator<Item = Field> {
    let statuses = [
        ("302", "302 Temporary"),
        ("301", "301 Permanent"),
        ("307", "307 Temporary"),
        ("308", "308 Permanent"),
    ];
    let status = Field::new("redirect_status", "Redirect", Kind::Number).choices(statuses);
    let status =
        status.hint("Browsers remember a permanent one for 90 seconds, so repeated clicks are missed.");
    [status].into_iter().chain(target("Where visitors go once it has expired."))
}

//! The fields that links and campaigns share: where and when visitors are sent on.

use jiff::Timestamp;
use onehop_model::{Destination, Schedule, Template, UnixMillis};
use onehop_store::Target;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::screen::FieldUrl;
use crate::values::{self, Time, set};
use crate::{Api, Problem};

/// Added to the destination as `utm_source` and so on, in place of any that it has.
#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(crate) struct Utm {
    #[serde(alias = "utm_source", skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<String>,
    #[serde(alias = "utm_medium", skip_serializing_if = "Option::is_none")]
    pub(crate) medium: Option<String>,
    #[serde(alias = "utm_campaign", skip_serializing_if = "Option::is_none")]
    pub(crate) campaign: Option<String>,
    #[serde(alias = "utm_term", skip_serializing_if = "Option::is_none")]
    pub(crate) term: Option<String>,
    #[serde(alias = "utm_content", skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<String>,
}

/// What a request says of a target. An outer `None` is an absent field, and an inner one a null.
#[derive(Default)]
pub(crate) struct TargetPatch {
    pub(crate) original_url: Option<String>,
    pub(crate) utm: Option<Option<Utm>>,
    pub(crate) fallback_url: Option<Option<String>>,
    pub(crate) starts_at: Option<Option<Time>>,
    pub(crate) expires_at: Option<Option<Time>>,
    pub(crate) forward_query: Option<Option<bool>>,
}

/// What a target's `original_url` is.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Url,
    Template,
}

/// A target in an answer.
#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct ShownTarget {
    /// The destination, without `utm`.
    pub(crate) original_url: String,
    pub(crate) utm: Option<Utm>,
    pub(crate) fallback_url: Option<String>,
    pub(crate) starts_at: Option<Time>,
    pub(crate) expires_at: Option<Time>,
    pub(crate) forward_query: bool,
}

/// Declares a request body that has a target's fields beside its own. `#[serde(flatten)]` would let unknown fields pass.
macro_rules! with_target {
    ($(#[$outer:meta])* struct $name:ident { $(#[$url:meta])* original_url, $($own:tt)* }) => {
        $(#[$outer])*
        #[derive(Clone, Default, serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields, expecting = "an object")]
        pub(crate) struct $name {
            $(#[$url])*
            #[serde(default, deserialize_with = "crate::values::present")]
            #[schema(nullable = false, max_length = 32768)]
            pub(crate) original_url: Option<String>,
            #[serde(default, deserialize_with = "crate::values::present")]
            pub(crate) utm: Option<Option<Utm>>,
            /// Where visitors go once it has expired.
            #[serde(default, deserialize_with = "crate::values::present")]
            pub(crate) fallback_url: Option<Option<String>>,
            #[serde(default, deserialize_with = "crate::values::present")]
            pub(crate) starts_at: Option<Option<Time>>,
            /// Null is never. At creation, absence gives the account's or the server's default lifetime.
            #[serde(default, deserialize_with = "crate::values::present")]
            pub(crate) expires_at: Option<Option<Time>>,
            /// Append the visitor's query to the destination's.
            #[serde(default, deserialize_with = "crate::values::present")]
            pub(crate) forward_query: Option<Option<bool>>,
            $($own)*
        }

        impl $name {
            fn take_target(&mut self) -> crate::target::TargetPatch {
                crate::target::TargetPatch {
                    original_url: self.original_url.take(),
                    utm: self.utm.take(),
                    fallback_url: self.fallback_url.take(),
                    starts_at: self.starts_at,
                    expires_at: self.expires_at,
                    forward_query: self.forward_query,
                }
            }
        }
    };
}
pub(crate) use with_target;

pub(crate) const UTM_NAMES: [&str; 5] =
    ["utm_source", "utm_medium", "utm_campaign", "utm_term", "utm_content"];
const MAX_UTM_CHARS: usize = 500;

impl TargetPatch {
    /// Gives a new target the default lifetime, which runs from its start, and refuses one that is born dead.
    pub(crate) fn for_creation(mut self, lifetime: Option<crate::Lifetime>) -> Result<Self, Problem> {
        if self.expires_at.flatten().is_some_and(|time| time.0 <= Timestamp::now()) {
            return Err(Problem::invalid("expires_at", "is in the past, so it would never work"));
        }
        let start = self.starts_at.flatten().map(|time| time.0);
        self.expires_at.get_or_insert_with(|| lifetime.and_then(|lifetime| lifetime.ends_at(start)));
        Ok(self)
    }

    pub(crate) fn apply(self, api: &Api, target: &mut Target, kind: Kind) -> Result<(), Problem> {
        let normalise = |text| match kind {
            Kind::Url => api.normalise("original_url", text),
            Kind::Template => Template::normalise(text, &api.settings.schemes)
                .map_err(|fault| Problem::invalid("original_url", fault)),
        };
        let moves = self.original_url.is_some() || self.utm.is_some();
        set(&mut target.original_url, self.original_url.as_deref().map(normalise).transpose()?);
        if target.original_url.is_empty() {
            return Err(Problem::invalid("original_url", "is required"));
        }
        if let Some(Utm { source, medium, campaign, term, content }) = self.utm.map(Option::unwrap_or_default)
        {
            for (place, given) in [source, medium, campaign, term, content].into_iter().enumerate() {
                let field = UTM_NAMES[place].replace('_', ".");
                target.utm[place] = values::line(&field, given.as_deref(), MAX_UTM_CHARS)?;
            }
        }
        if moves {
            let named = UTM_NAMES.into_iter().zip(&target.utm);
            let parameters: Vec<_> =
                named.filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
            target.destination = match kind {
                Kind::Url => {
                    Destination::with_parameters(&target.original_url, &parameters).map_err(Into::into)
                }
                Kind::Template => Template::with_parameters(&target.original_url, &parameters),
            }
            .map_err(|fault| Problem::invalid("original_url", format!("with utm {fault}")))?;
        }
        api.set_url("fallback_url", &mut target.fallback_url, self.fallback_url)?;
        set(&mut target.starts_at, self.starts_at.map(|time| time.map(|time| time.0)));
        set(&mut target.expires_at, self.expires_at.map(|time| time.map(|time| time.0)));
        set(&mut target.forward_query, self.forward_query.map(Option::unwrap_or_default));
        // Ending it before its start is how a scheduled one is called off, so only a new start is judged.
        if self.starts_at.flatten().zip(target.expires_at).is_some_and(|(start, end)| start.0 >= end) {
            return Err(Problem::invalid("starts_at", "is not before expires_at, so it would never work"));
        }
        Ok(())
    }
}

impl From<Target> for ShownTarget {
    fn from(target: Target) -> Self {
        let has_utm = target.utm.iter().any(Option::is_some);
        let [source, medium, campaign, term, content] = target.utm;
        Self {
            original_url: target.original_url,
            utm: has_utm.then_some(Utm { source, medium, campaign, term, content }),
            fallback_url: target.fallback_url,
            starts_at: target.starts_at.map(Time::from),
            expires_at: target.expires_at.map(Time::from),
            forward_query: target.forward_query,
        }
    }
}

pub(crate) fn urls(target: &Target) -> Vec<FieldUrl<'_>> {
    let fallback = target.fallback_url.as_deref().map(|url| ("fallback_url", url));
    [("original_url", &*target.destination)].into_iter().chain(fallback).collect()
}

/// Only these are screened after an edit, so that the owner of a blocked link can still mend it.
pub(crate) fn changed_urls<'a>(old: &Target, new: &'a Target) -> Vec<FieldUrl<'a>> {
    let old = urls(old);
    urls(new).into_iter().filter(|url| !old.contains(url)).collect()
}

pub(crate) fn schedule(target: &Target) -> Schedule {
    Schedule {
        starts_at: target.starts_at.map(UnixMillis::from),
        expires_at: target.expires_at.map(UnixMillis::from),
    }
}

//! The country of an address, from a file in MaxMind's format.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fxhash::FxHashMap;
use maxminddb::{MaxMindDbError, PathElement::Key, Reader};
use onehop_model::Country;

pub struct Geo {
    path: PathBuf,
    modified: Option<SystemTime>,
    /// Read, not mapped, because an update may write over the file.
    reader: Reader<Vec<u8>>,
    /// By the place of a record in the file, which many networks share.
    countries: FxHashMap<usize, Country>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {} as a MaxMind database: {cause}", path.display())]
pub struct GeoError {
    path: PathBuf,
    cause: Box<MaxMindDbError>,
}

/// A country file has a few thousand records. A city file has millions.
const MOST_CACHED: usize = 100_000;

impl Geo {
    pub fn open(path: &Path) -> Result<Self, GeoError> {
        let modified = modified(path);
        let reader = Reader::open_readfile(path)
            .map_err(|cause| GeoError { path: path.into(), cause: cause.into() })?;
        Ok(Self { path: path.into(), modified, reader, countries: FxHashMap::default() })
    }

    /// Where the address is in use, which need not be where it is registered.
    pub fn country(&mut self, address: IpAddr) -> Country {
        let Some((place, found)) =
            self.reader.lookup(address).ok().and_then(|found| Some((found.offset()?, found)))
        else {
            return Country::default();
        };
        if self.countries.len() >= MOST_CACHED {
            self.countries.clear();
        }
        *self.countries.entry(place).or_insert_with(|| {
            // MaxMind and DB-IP, then IPinfo's two layouts.
            let paths = [&[Key("country"), Key("iso_code")][..], &[Key("country_code")], &[Key("country")]];
            let code = paths.iter().find_map(|path| found.decode_path::<&str>(path).ok()?);
            Country::new(code.unwrap_or_default().as_bytes())
        })
    }

    /// Reads the file again if it has changed. One that cannot be read leaves the old one in use.
    pub(crate) fn refresh(&mut self) {
        let modified = modified(&self.path);
        if modified.is_some() && std::mem::replace(&mut self.modified, modified) != modified {
            match Self::open(&self.path) {
                Ok(newer) => *self = newer,
                Err(error) => tracing::warn!("countries still come from the earlier file: {error}"),
            }
        }
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

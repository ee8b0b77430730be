//! Running a query in one round trip. Its parameters know their SQL types, so it needs no prepared statement.

use jiff::Timestamp;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use crate::{Db, Error};

pub(crate) trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl Db<'_> {
    pub(crate) async fn all(self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, Error> {
        Ok(self.0.query_typed(sql, &typed(params)).await?)
    }

    pub(crate) async fn one(self, sql: &str, params: &[&dyn Param]) -> Result<Row, Error> {
        Ok(self.0.query_typed_one(sql, &typed(params)).await?)
    }

    pub(crate) async fn maybe(self, sql: &str, params: &[&dyn Param]) -> Result<Option<Row>, Error> {
        Ok(self.0.query_typed_opt(sql, &typed(params)).await?)
    }

    /// Returns how many rows it changed.
    pub(crate) async fn run(self, sql: &str, params: &[&dyn Param]) -> Result<u64, Error> {
        Ok(self.0.execute_typed(sql, &typed(params)).await?)
    }
}

/// One field of each row, as an array for `unnest`.
pub(crate) fn column<'a, R, T>(rows: &'a [R], field: impl FnMut(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

trait Typed: ToSql + Sync {
    const TYPE: Type;
    const ARRAY: Type;
}

macro_rules! typed {
    ($($rust:ty => $one:ident, $array:ident;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$one;
            const ARRAY: Type = Type::$array;
        }
    )*};
}

typed! {
    bool => BOOL, BOOL_ARRAY;
    i16 => INT2, INT2_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
    Uuid => UUID, UUID_ARRAY;
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: Typed> Typed for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

impl<T: Typed> Param for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

fn typed<'a>(params: &[&'a dyn Param]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|param| param.typed()).collect()
}

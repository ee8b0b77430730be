//! Whose turn it is to run a background job.

use std::time::Duration;

use crate::{Db, Error};

impl Db<'_> {
    /// Returns whether the job was due. Nobody else then gets it until `lease` is over.
    pub async fn take_job(self, name: &str, lease: Duration) -> Result<bool, Error> {
        // The first condition spares a transaction id when the job is not due.
        let sql = "
            INSERT INTO jobs (name, due_at) SELECT $1, now() + $2 * interval '1 second'
            WHERE NOT EXISTS (SELECT FROM jobs WHERE name = $1 AND due_at > now())
            ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at, runs = jobs.runs + 1 WHERE jobs.due_at <= now()";
        Ok(self.run(sql, &[&name, &lease.as_secs().cast_signed()]).await? > 0)
    }

    pub async fn put_off_job(self, name: &str, wait: Duration) -> Result<(), Error> {
        let sql = "UPDATE jobs SET due_at = now() + $2 * interval '1 second' WHERE name = $1";
        self.run(sql, &[&name, &wait.as_secs().cast_signed()]).await.map(drop)
    }
}

//! A file of rows under a header, in CSV, NDJSON or xlsx.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use csv::ByteRecord;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::rows::NO_SEPARATOR;
use super::{Form, Layout, Row, Upload, Wanted, cannot_keep, unreadable, xlsx};
use crate::Problem;

pub(crate) struct Table {
    pub(crate) layout: Layout,
    pub(crate) rows: u64,
    /// It came from a program that needs a byte order mark to read UTF-8.
    pub(crate) has_mark: bool,
    upload: Upload,
}

/// However wide its rows, a chunk holds about this much.
const MAX_CHUNK_BYTES: usize = 8 << 20;

impl Table {
    /// Reads the whole file once, so that one which is broken is refused before anything is written.
    pub(crate) async fn open(mut upload: Upload, wanted: Wanted) -> Result<Arc<Self>, Problem> {
        let open = move || {
            let mut start = [0; 4];
            upload.file.read_at(&mut start, 0).map_err(cannot_keep)?;
            let has_mark = encoding_rs::Encoding::for_bom(&start).is_some();
            match &start {
                b"PK\x03\x04" => xlsx::to_csv(&mut upload, &wanted)?,
                b"\xD0\xCF\x11\xE0" => {
                    return Err(unreadable(
                        "this is an old or a locked Excel file; save it as xlsx with no password, or as CSV",
                    ));
                }
                [0x1F, 0x8B, ..] => return Err(unreadable("the file is compressed; unpack it first")),
                _ => {}
            }
            let layout = wanted.find(&upload)?.ok_or_else(|| wanted.not_found(&upload))?;
            let (table, mut rows) = (Self { layout, rows: 0, has_mark, upload }, 0);
            table.each_row(|_, _| {
                rows += 1;
                true
            })?;
            Ok(Arc::new(Self { rows, ..table }))
        };
        spawn_blocking(open).await.map_err(|_| unreadable("the file is damaged"))?
    }

    /// The rows in order, up to `most` at a time. Take all of them, or drop this table too.
    pub(crate) fn chunks(self: &Arc<Self>, most: usize) -> mpsc::Receiver<Result<Vec<Row>, Problem>> {
        let (table, (sender, receiver)) = (self.clone(), mpsc::channel(1));
        spawn_blocking(move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            let read = table.each_row(|line, cells| {
                // A copy of the reader's record would be as large as the largest row so far.
                let mut row =
                    Row { line, cells: ByteRecord::with_capacity(cells.as_slice().len(), cells.len()) };
                row.cells.extend(cells);
                if table.layout.form == Form::Ndjson {
                    table.layout.spread(&mut row);
                }
                bytes += row.cells.as_slice().len() + row.cells.len() * size_of::<usize>();
                chunk.push(row);
                if chunk.len() < most && bytes < MAX_CHUNK_BYTES {
                    return true;
                }
                bytes = 0;
                sender.blocking_send(Ok(std::mem::take(&mut chunk))).is_ok()
            });
            drop(sender.blocking_send(read.map(|()| chunk)));
        });
        receiver
    }

    /// Goes on for as long as `take` returns true.
    fn each_row(&self, mut take: impl FnMut(u64, &ByteRecord) -> bool) -> Result<(), Problem> {
        let Layout { form, header, .. } = &self.layout;
        let separator = if let Form::Separated(separator) = form { *separator } else { NO_SEPARATOR };
        let mut rows = self.upload.rows(separator, *form != Form::Ndjson)?;
        while let Some((line, cells)) = rows.advance()? {
            // Files that were joined repeat their header.
            if line > header.line && *cells != header.cells && !take(line, cells) {
                break;
            }
        }
        Ok(())
    }
}

//! Turning a workbook into CSV, row for line, so that one reader serves both.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::{Upload, Wanted, cannot_keep, unreadable};
use crate::Problem;

/// All of a workbook's texts are held in memory. This is about a million rows of three cells.
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
/// Excel's own limits.
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;

type Workbook = Xlsx<BufReader<File>>;

/// Puts the one sheet that has the header in place of the workbook. If none has, the first.
pub(super) fn to_csv(upload: &mut Upload, wanted: &Wanted) -> Result<(), Problem> {
    check_size(&upload.file)?;
    let mut book =
        Workbook::new(BufReader::new(upload.file.try_clone().map_err(cannot_keep)?)).map_err(damaged)?;
    let is_shown = |sheet: &&calamine::Sheet| {
        sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible
    };
    let names: Vec<_> =
        book.sheets_metadata().iter().filter(is_shown).map(|sheet| sheet.name.clone()).collect();
    let (mut chosen, mut budget) = (None::<(File, Option<&str>)>, MAX_UNPACKED_BYTES);
    upload.charset = None;
    for name in &names {
        upload.file = tempfile::tempfile_in(&upload.folder).map_err(cannot_keep)?;
        write_sheet(&mut book, name, &upload.file, &mut budget)?;
        let has_header = wanted.find(upload)?.is_some();
        if let Some((_, Some(other))) = chosen.as_ref().filter(|_| has_header) {
            return Err(unreadable(format!(
                "the sheets {other:?} and {name:?} both hold a list; send one at a time"
            )));
        }
        if has_header || chosen.is_none() {
            chosen = Some((upload.file.try_clone().map_err(cannot_keep)?, has_header.then_some(name)));
        }
    }
    upload.file = chosen.ok_or_else(|| unreadable("the workbook has no sheet"))?.0;
    Ok(())
}

/// By unpacking, since the sizes that an archive states can be false.
fn check_size(file: &File) -> Result<(), Problem> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let mut left = MAX_UNPACKED_BYTES;
    for place in 0..archive.len() {
        left -= io::copy(&mut archive.by_index(place).map_err(damaged)?.take(left), &mut io::sink())
            .map_err(damaged)?;
        if left == 0 {
            return Err(too_large());
        }
    }
    Ok(())
}

/// Cells can share one long text, so what is written has a `budget` too.
fn write_sheet(book: &mut Workbook, name: &str, file: &File, budget: &mut u64) -> Result<(), Problem> {
    let (mut cells, mut out) = (book.worksheet_cells_reader(name).map_err(damaged)?, BufWriter::new(file));
    let (mut line, mut column) = (0, 0);
    while let Some(cell) = cells.next_cell().map_err(damaged)? {
        let (at, text) = (cell.get_position(), text(cell.get_value()));
        if text.is_empty() {
            continue;
        }
        if at < (line, column) || at.0 >= MAX_ROWS || at.1 >= MAX_COLUMNS {
            return Err(damaged("its cells are out of order"));
        }
        let gap = "\n".repeat((at.0 - line) as usize)
            + &",".repeat((at.1 - if at.0 == line { column } else { 0 }) as usize);
        write!(out, "{gap}\"{}\"", text.replace('"', "\"\"").replace(['\r', '\n'], " "))
            .map_err(cannot_keep)?;
        *budget = budget.checked_sub((gap.len() + text.len()) as u64).ok_or_else(too_large)?;
        (line, column) = at;
    }
    out.flush().map_err(cannot_keep)
}

fn text(value: &DataRef<'_>) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        // A spreadsheet keeps 15 digits. A longer number is written as the rounded one that it is.
        DataRef::Float(number) if number.abs() >= 1e15 => format!("{number:E}").replace('E', "E+"),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
    }
}

fn damaged(cause: impl Display) -> Problem {
    unreadable(format!(
        "the file is a zip archive, but cannot be read as xlsx ({cause}); save it as xlsx or CSV"
    ))
}

fn too_large() -> Problem {
    unreadable(format!("the workbook holds more than {} MiB; save it as CSV", MAX_UNPACKED_BYTES >> 20))
}

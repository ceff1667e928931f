//! Results and workloads, laid out for a terminal.

use comfy_table::{CellAlignment, Table, presets};

use crate::entry::Entry;
use crate::remarks;
use crate::sheet::{self, Sheet};

pub fn catalogue() -> String {
    let rows = crate::catalogue::workloads().into_iter().map(|named| vec![named.name.clone(), named.to_string()]);
    draw(Sheet { header: vec!["workload".into(), "shape".into()], names: 2, rows: rows.collect() })
}

pub fn results(entries: &[Entry]) -> String {
    let mut notes = Vec::new();
    for entry in entries {
        let name = entry.workload.name_on(entry.broker);
        notes.extend(remarks::about(entry).iter().map(|remark| format!(" {name}: {remark}")));
    }
    let mut sections: Vec<_> = sheet::sheets(entries).into_iter().map(draw).collect();
    sections.extend((!notes.is_empty()).then(|| notes.join("\n")));
    sections.join("\n\n")
}

fn draw(sheet: Sheet) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(sheet.header).add_rows(sheet.rows);
    table.column_iter_mut().skip(sheet.names).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

//! The chart of CPU per request, as SVG: a bar for each median, and a line over the range of the rounds.

use crate::field::Server;
use crate::figures::{Figures, Measure};
use crate::workloads::{RIVALS, Workload};

const WIDTH: f64 = 760.0;
const BARS_START: f64 = 96.0;
const LONGEST_BAR: f64 = 580.0;
const ROW: f64 = 20.0;

pub(crate) fn draw(figures: &Figures, caption: &str) -> String {
    let value = |workload, server, share| figures.quantile(Measure::Cpu(workload), server, share);
    let all =
        Workload::ALL.into_iter().flat_map(|workload| RIVALS.map(|server| value(workload, server, 1.0)));
    let scale = LONGEST_BAR / all.flatten().fold(f64::MIN_POSITIVE, f64::max);

    let mut parts = vec![
        text(
            16.0,
            26.0,
            r#"font-size="16" font-weight="bold""#,
            "Server CPU per request, in µs. Shorter is better.",
        ),
        text(16.0, 46.0, r##"fill="#57606a""##, caption),
    ];
    let mut y = 52.0;
    for workload in
        Workload::ALL.into_iter().filter(|workload| value(*workload, Server::Onehop, 0.5).is_some())
    {
        y += ROW * 1.4;
        parts.push(text(16.0, y, r#"font-weight="bold""#, workload.name()));
        for server in RIVALS {
            let [least, median, most] =
                [0.0, 0.5, 1.0].map(|share| value(workload, server, share).unwrap_or(0.0));
            let colour = match server {
                Server::Onehop => "#0969da",
                Server::Floor => "#d0d7de",
                _ => "#8c959f",
            };
            let (from, to) = (BARS_START + least * scale, BARS_START + most * scale);
            y += ROW;
            parts.extend([
                text(BARS_START - 8.0, y, r#"text-anchor="end""#, server.name()),
                format!(
                    r#"<rect x="{BARS_START}" y="{:.0}" width="{:.1}" height="15" fill="{colour}"/>"#,
                    y - 12.0,
                    median * scale
                ),
                format!(r##"<path d="M{from:.1} {:.1}H{to:.1}" stroke="#1f2328"/>"##, y - 4.5),
                text(to + 6.0, y, "", &format!("{median:.2}")),
            ]);
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {:.0}\" width=\"{WIDTH}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        y + ROW,
        parts.join("\n")
    )
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.0}" y="{y:.0}" {attributes}>{words}</text>"#)
}
